"""Times the planning of Llama-8B's training step, beside DTensor counting its collectives.

    python benchmarks/plan.py [--repeats N] [--graphs FOLDER]

Each measurement is the CPU time of a first call in a new process, after its imports, so every
cache on both sides starts empty. The cases take turns. Neither side's model building is timed.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

LAYERS, BATCH, SEQ = 32, 8, 2048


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


def time_shardwise(path, mesh):
    from shardwise import Mesh
    from shardwise.plan import Graph, Layout, make_plan

    graph, layout = Graph.load(path), Layout.load("tensor-parallel")
    start = time.process_time()
    plan = make_plan(graph, Mesh.from_string(mesh), layout, train=True)
    seconds = time.process_time() - start
    return seconds, sum(each.mesh_axes == ("tp",) for each in plan.collectives)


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


def imported(folder, layers):
    path = folder / f"llama-{layers}.json"
    if not path.exists():
        from shardwise.frontend import from_config

        print(f"importing Llama with {layers} layers...", file=sys.stderr)
        from_config(llama_8b(layers), batch=BATCH, seq=SEQ, train=True).save(path)
    return str(path)


def measure(case):
    command = [sys.executable, __file__, "--case", *case]
    seconds, count = subprocess.check_output(command, text=True).split()[-2:]
    return float(seconds), int(count)


def compare(folder, repeats):
    usual, deep = imported(folder, LAYERS), imported(folder, 10 * LAYERS)
    cases = {
        "shardwise, 8 devices": (usual, "dp=2,tp=4"),
        "shardwise, 100,000 devices": (usual, "dp=25000,tp=4"),
        "shardwise, 10 x the layers": (deep, "dp=2,tp=4"),
        "DTensor, 8 devices": ("dtensor",),
    }
    rounds = [[measure(case) for case in cases.values()] for _ in range(repeats)]
    medians = []
    print(f"{'':28}{'median s':>9}{'range':>15}{'collectives on tp':>19}")
    for name, runs in zip(cases, zip(*rounds)):
        seconds = [run[0] for run in runs]
        medians.append(statistics.median(seconds))
        spread = f"{min(seconds):.2f} - {max(seconds):.2f}"
        print(f"{name:28}{medians[-1]:9.3f}{spread:>15}{runs[0][1]:19}")
    ours, wide, tall, theirs = medians
    print(f"\nshardwise / DTensor           {ours / theirs:5.2f}   target: at most 0.20")
    print(f"100,000 devices / 8           {wide / ours:5.2f}   target: about 1")
    print(f"10 x the layers / 1 x         {tall / ours:5.2f}   target: at most 12")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--graphs", type=Path, help="keep the imported graphs in this folder")
    parser.add_argument("--case", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.case:
        print(*(time_dtensor() if options.case == ["dtensor"] else time_shardwise(*options.case)))
        return
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.graphs or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        compare(folder, options.repeats)


if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))  # to run in a bare checkout
    main()
