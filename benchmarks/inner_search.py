"""Holds `find_layout` against layouts written by hand, the shipped ones, and all that there are.

    python -m benchmarks.inner_search [PART ...] [--graphs FOLDER]

Times of steps are estimates for H100s. Times of searches are CPU time, with the graph imported.
"""

import argparse
import tempfile
import time
from contextlib import redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path

from benchmarks.search_graphs import (
    H100,
    SHIPPED,
    SLOW,
    TRAINERS,
    every_layout,
    shipped_estimates,
    small_graph,
)
from shardwise import Mesh, cli
from shardwise.cost import Estimator, Job
from shardwise.plan import Graph, Layout
from shardwise.search import find_layout

MODELS = ("llama", "mixtral", "t5", "vit", "dit", "unet")
# Each mesh with its ZeRO stage and its trainer.
SETTINGS = [
    ("dp=8", 0, "pytorch"),
    ("dp=8", 3, "pytorch"),
    ("tp=8", 0, "pytorch"),
    ("tp=8", 0, "megatron"),
    ("dp=2,tp=4", 0, "pytorch"),
    ("dp=4,tp=8", 3, "megatron"),
    ("dp=8,tp=2", 3, "pytorch"),
]
ANY_MEMORY = 1e18
MEGATRON = """
version: 1
parameters:
  "{a,c}.weight": [tp, null]
  "b.*.{m1,m2,m3,m6}.weight": [tp, null]
  "b.*.{m4,m7}.weight": [null, tp]
"""
SEQUENCE_PARALLEL = MEGATRON + 'modules:\n  "{a,b.*.m4}": {output: [null, tp, null]}\n'


def cached(folder, name):
    if not (path := folder / f"{name}.json").exists():
        from benchmarks.search_models import graph_of

        graph_of(name).save(path)
    return Graph.load(path)


def timed(*arguments, **keywords):
    start = time.process_time()
    return find_layout(*arguments, **keywords), time.process_time() - start


def nameless(graph_of):
    print("A GPT with numbered modules, on tp=8: the step as a share of Megatron's layout's")
    estimator, mesh = Estimator(graph_of("nameless")), Mesh(tp=8)
    for name, trainer in TRAINERS.items():
        found = find_layout(estimator, H100, mesh, trainer=trainer)
        plain, sequence = (
            found.estimate.step_seconds
            / estimator.estimate(H100, mesh, Layout.parse(text), trainer=trainer).step_seconds
            for text in (MEGATRON, SEQUENCE_PARALLEL)
        )
        print(f"  {name:10}{plain:7.4f}, and {sequence:.4f} with sequence parallelism")


def shipped(graph_of):
    print("The step as a share of the best shipped layout's, with any memory and with no more")
    print(f"  {'':38}{'any':>7}{'no more':>9}{'lines':>7}{'strays':>8}{'seconds':>9}  than")
    for name in MODELS:
        estimator = Estimator(graph_of(name))
        for text, zero, trainer in SETTINGS + [("ep=8", 0, "pytorch")] * (name == "mixtral"):
            mesh, how = Mesh.from_string(text), (Job(zero=zero), TRAINERS[trainer])
            rivals = shipped_estimates(estimator, H100, mesh, *how)
            rival, best = min(rivals.items(), key=lambda item: item[1].step_seconds)
            given = SHIPPED["data-parallel"] if mesh.names == ("dp", "tp") else None
            search = partial(timed, estimator, H100, mesh, given, *how)
            found, seconds = search(memory=ANY_MEMORY)
            is_larger = found.estimate.reserved_bytes > best.reserved_bytes
            capped = search(memory=best.reserved_bytes)[0] if is_larger else found
            free, tight = (f.estimate.step_seconds / best.step_seconds for f in (found, capped))
            print(
                f"  {name:9}{text:11}ZeRO {zero}  {trainer:10}{free:7.4f}{tight:8.4f}"
                f"{' *'[not capped.fits]}{len(found.text.splitlines()):7}"
                f"{len(found.strays):8}{seconds:9.2f}  {rival}",
                flush=True,
            )
    print("  * needs more memory all the same")


def optimum(_):
    print("The step as a share of the best of every layout")
    for mesh, calls, activations in (
        (Mesh(tp=4), 2, True),
        (Mesh(tp=4), 5, False),
        (Mesh(dp=2, tp=4), 2, False),
    ):
        ratios, count = [], 0
        for seed in range(10):
            graph = small_graph(seed, calls)
            estimator, layouts = Estimator(graph), [*every_layout(graph, mesh.names, activations)]
            best = min(estimator.estimate(H100, mesh, layout).step_seconds for layout in layouts)
            found = find_layout(estimator, H100, mesh, memory=ANY_MEMORY)
            ratios.append(found.estimate.step_seconds / best)
            count += len(layouts)
        slower = sum(ratio > 1 + 1e-6 for ratio in ratios)
        print(
            f"  {len(ratios)} graphs of {calls} calls on {mesh}, {count:,} layouts: "
            f"{min(ratios):.4f} to {max(ratios):.4f}; slower on {slower}",
            flush=True,
        )


def run(_):
    from benchmarks.search_models import graph_of, saved_small

    print("`shardwise run --train`, with the layouts found for small models")
    for name in MODELS:
        estimator = Estimator(graph_of(name, small=True))
        for text, given in ("tp=2", None), ("dp=2,tp=2", SHIPPED["data-parallel"]):
            found = find_layout(estimator, SLOW, Mesh.from_string(text), given)
            sharded = sum("tp" in line for line in found.text.splitlines())
            with tempfile.TemporaryDirectory() as scratch:
                (path := Path(scratch, "found.yaml")).write_text(found.text)
                model = saved_small(name, Path(scratch))
                command = ["run", *model, f"--mesh={text}", f"--layout={path}", "--train"]
                # Only a Hugging Face model, which is a folder, has Python for DTensor to run.
                engines = ["traced", *["dtensor"] * Path(model[0]).is_dir()]
                verdicts = [f"{engine} {verdict(command, engine)}" for engine in engines]
            print(f"  {name:9}{text:11}{sharded} lines name tp: {', '.join(verdicts)}", flush=True)


def verdict(command, engine):
    with redirect_stdout(StringIO()):
        return "FAILS" if cli.main([*command, f"--engine={engine}"]) else "passes"


def main():
    parts = {part.__name__: part for part in (nameless, shipped, optimum, run)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", choices=[[], *parts], metavar="|".join(parts))
    parser.add_argument("--graphs", type=Path, help="keep the imported graphs in this folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := options.graphs or Path(scratch)).mkdir(parents=True, exist_ok=True)
        for name in options.parts or parts:
            parts[name](partial(cached, folder))


if __name__ == "__main__":
    main()
