"""Times the planning of Llama-8B's training step, beside DTensor counting its collectives.

    python benchmarks/plan.py [--baseline REVISION] [--repeats N] [--graphs FOLDER]

Each measurement is CPU time in a new process, after its imports, so every cache on all sides starts
empty. The cases take turns. No side's model building is timed.
"""

import argparse
import io
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
import warnings
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LAYERS, BATCH, SEQ = 32, 8, 2048
MESHES = ("dp=4,tp=2", "dp=2,tp=4", "dp=4,tp=4", "dp=2,tp=8")
# The two cases of each ratio, and its target.
RATIOS = [
    ("plan", "DTensor", "at most 0.20"),
    ("plan", "baseline plan", "at most 0.33"),
    ("plan, 100,000 devices", "plan", "about 1"),
    ("plan, 10 x the layers", "plan", "at most 12"),
    ("candidate", "baseline candidate", "at most 0.033"),
    ("candidate", "baseline plan", "at most 0.033"),
    ("candidate, 10 x the layers", "candidate", "at most 2"),
]


def llama_8b(layers):
    import transformers

    return transformers.LlamaConfig(
        hidden_size=4096,
        intermediate_size=14336,
        num_hidden_layers=layers,
        num_attention_heads=32,
        num_key_value_heads=8,
        vocab_size=128256,
        max_position_embeddings=8192,
        dtype="bfloat16",
        use_cache=False,
    )


def save_llama(path, layers):
    from shardwise.plan.frontend import from_config

    from_config(llama_8b(int(layers)), batch=BATCH, seq=SEQ, train=True).save(path)
    return ()


def time_plan(path, mesh):
    from shardwise import Mesh
    from shardwise.plan import Graph, Layout, make_plan

    graph, layout = Graph.load(path), Layout.load("tensor-parallel")
    start = time.process_time()
    plan = make_plan(graph, Mesh.from_string(mesh), layout, train=True)
    seconds = time.process_time() - start
    return seconds, sum(each.mesh_axes == ("tp",) for each in plan.collectives)


def time_candidates(path, how):
    """The mean over the dense layouts on each of `MESHES`. No timed candidate was seen before.

    Once per model and layout, a planner builds the training graph and matches names. That is done
    beforehand, on another mesh. The baseline can only plan in full, and has the same start.
    """
    from shardwise import Mesh, plan

    dense = [f"{s}{k}-parallel" for s in ("", "fully-sharded-") for k in ("tensor", "sequence")]
    dense += ["data-parallel", "fully-sharded"]
    graph, layouts = plan.Graph.load(path), [plan.Layout.load(name) for name in dense]
    planner = plan.Planner(plan.TrainingGraph(graph)) if how == "evaluate" else None

    def on_tp(mesh, layout):
        if planner:
            totals = planner.evaluate(mesh, layout).collectives
            return sum(total.calls for total in totals if total.mesh_axes == ("tp",))
        collectives = plan.make_plan(graph, mesh, layout, train=True).collectives
        return sum(each.mesh_axes == ("tp",) for each in collectives)

    for layout in layouts:
        on_tp(Mesh(dp=2, tp=2), layout)
    start = time.process_time()
    counts = [on_tp(Mesh.from_string(mesh), layout) for mesh in MESHES for layout in layouts]
    return (time.process_time() - start) / len(counts), sum(counts)


def time_dtensor():
    import torch
    import transformers
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import Replicate
    from torch.distributed.tensor.debug import CommDebugMode
    from torch.distributed.tensor.parallel import (
        ColwiseParallel,
        RowwiseParallel,
        parallelize_module,
    )
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", rank=0, world_size=8, store=FakeStore())
    mesh = init_device_mesh("cpu", (2, 4), mesh_dim_names=("dp", "tp"))
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM._from_config(llama_8b(LAYERS))
        tokens = torch.zeros(BATCH // 2, SEQ, dtype=torch.int64)
        mask = torch.ones(BATCH // 2, 1, SEQ, SEQ, dtype=torch.bool)
        positions = torch.arange(SEQ)[None]
    styles = {
        "model.embed_tokens": RowwiseParallel(input_layouts=Replicate()),
        "model.layers.*.self_attn.[qkv]_proj": ColwiseParallel(),
        "model.layers.*.self_attn.o_proj": RowwiseParallel(),
        "model.layers.*.mlp.gate_proj": ColwiseParallel(),
        "model.layers.*.mlp.up_proj": ColwiseParallel(),
        "model.layers.*.mlp.down_proj": RowwiseParallel(),
        "lm_head": ColwiseParallel(output_layouts=Replicate()),
    }
    counter = CommDebugMode()
    # This hook only names modules, and fails on one that is called twice, as the rotary one is.
    counter.advanced_module_tracker._fw_set_module_hook = lambda *_: None
    warnings.simplefilter("ignore")
    start = time.process_time()
    parallelize_module(model, mesh["tp"], styles)
    with counter:
        model(tokens, attention_mask=mask, position_ids=positions, labels=tokens).loss.backward()
    return time.process_time() - start, counter.get_total_counts()


def in_new_process(tree, function, *arguments):
    """What one of the functions above returns, with the shardwise of this source tree."""
    command = [sys.executable, __file__, "--case", function.__name__, *map(str, arguments)]
    output = subprocess.check_output(command, text=True, env=os.environ | {"PYTHONPATH": str(tree)})
    return [float(word) for word in output.splitlines()[-1].split()]


def imported(tree, path, layers):
    if not path.exists():
        print(f"importing {path.stem}...", file=sys.stderr)
        in_new_process(tree, save_llama, path, layers)
    return path


def cases_of(folder, baseline):
    usual, deep = (imported(ROOT, folder / f"llama-{n}.json", n) for n in (LAYERS, 10 * LAYERS))
    cases = {
        "plan": (ROOT, time_plan, usual, "dp=2,tp=4"),
        "plan, 100,000 devices": (ROOT, time_plan, usual, "dp=25000,tp=4"),
        "plan, 10 x the layers": (ROOT, time_plan, deep, "dp=2,tp=4"),
        "candidate": (ROOT, time_candidates, usual, "evaluate"),
        "candidate, 10 x the layers": (ROOT, time_candidates, deep, "evaluate"),
        "DTensor": (ROOT, time_dtensor),
    }
    if baseline:
        tree = folder / baseline
        archive = subprocess.check_output(["git", "archive", baseline], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(tree, filter="data")
        own = imported(tree, tree / f"llama-{LAYERS}-baseline.json", LAYERS)
        cases["baseline plan"] = tree, time_plan, own, "dp=2,tp=4"
        cases["baseline candidate"] = tree, time_candidates, own, "plan"
    return cases


def compare(cases, repeats):
    rounds = [[in_new_process(*case) for case in cases.values()] for _ in range(repeats)]
    medians = {}
    print(f"{'':28}{'median ms':>10}{'range':>20}{'collectives on tp':>19}")
    for name, runs in zip(cases, zip(*rounds)):
        times = [1000 * seconds for seconds, _ in runs]
        medians[name], spread = statistics.median(times), f"{min(times):.1f} - {max(times):.1f}"
        print(f"{name:28}{medians[name]:10.1f}{spread:>20}{runs[0][1]:19.0f}")
    print()
    for ours, other, target in RATIOS:
        if other in medians:
            print(
                f"{ours + ' / ' + other:40}{medians[ours] / medians[other]:7.3f}   target: {target}"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--baseline", help="a git revision to compare with, such as a release")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--graphs", type=Path, help="keep the imported graphs in this folder")
    parser.add_argument("--case", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.case:
        print(*globals()[options.case[0]](*options.case[1:]))
        return
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.graphs or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        compare(cases_of(folder, options.baseline), options.repeats)


if __name__ == "__main__":
    main()
