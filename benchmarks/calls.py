"""Time per call beside Paddle and DTensor, start-up, and memory: `python -m benchmarks.calls`."""

import argparse
import compileall
import gc
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from random import Random
from statistics import geometric_mean, median
from time import perf_counter
from typing import Any

from benchmarks.mix import (
    MESH_SHAPE,
    DTensorCalls,
    Prepared,
    for_paddle_api,
    for_shardwise,
    mix,
    paddle_api,
    shuffled,
)
from shardwise import Mesh, registry
from shardwise.compat import paddle as drop_in
from shardwise.engine import Policy, clear_caches

ROOT = Path(__file__).resolve().parent.parent
Prepare = Callable[[str, Any], Prepared]
Timer = Callable[[str], float]  # microseconds per call of an op

# Ours, the peer's, and the most that their ratio should be.
TARGETS = [
    ("repeated", "Paddle", 1 / 20),
    ("repeated", "DTensor, cached", 1),
    ("new sizes", "Paddle", 1 / 2),
    ("new layout", "Paddle", 1.5),
    ("new layout, random", "Paddle, random", 1.5),
    ("caches empty", "Paddle", 3),
    ("caches empty", "DTensor, uncached", 1 / 25),
    ("repeated, mesh and policy", "Paddle", 1 / 5),
    ("drop-in", "Paddle", 1),
    ("100,000 devices", "repeated", 1),
    ("100,000 devices, caches empty", "caches empty", 1),
]


def in_a_row(calls: Sequence[Prepared]) -> float:
    start = perf_counter()
    for function, args in calls:
        function(*args)
    return (perf_counter() - start) / len(calls) * 1e6


def repeated(prepare: Prepare, calls: int) -> Timer:
    """Cycles through equal arguments that were built separately."""

    def time(op: str) -> float:
        function, args = prepare(op, mix()[op])
        function(*args)
        copies = [prepare(op, mix()[op]) for _ in range(min(calls, 20))]
        return in_a_row(copies * (calls // len(copies)))

    return time


def new_sizes(calls: int) -> Timer:
    batches = count(16, 8)

    def time(op: str) -> float:
        prepared = [for_shardwise(op, mix(next(batches))[op]) for _ in range(calls + 20)]
        in_a_row(prepared[:20])  # makes the layout known
        gc.collect()  # or a collection that building the arguments has made due would be timed
        return in_a_row(prepared[20:])

    return time


def new_layouts(prepare: Prepare, arguments: Mapping[str, Sequence[Any]]) -> Timer:
    def time(op: str) -> float:
        prepared = [prepare(op, args) for args in arguments[op]]
        in_a_row(prepared[:1])  # makes the shapes known
        gc.collect()
        return in_a_row(prepared[1:])

    return time


def random_layouts(for_paddle: Prepare, op: str, calls: int) -> list[Any]:
    """Paddle refuses some conflicts, and those are left out on both sides."""
    found: list[Any] = []
    random = Random(op)
    while len(found) < calls:
        args = shuffled(mix()[op], random)
        with suppress(RuntimeError, ValueError):
            in_a_row([for_paddle(op, args)])
            found.append(args)
    return found


_names = count()


def on_a_new_mesh(op: str, args: Sequence[Any]) -> Prepared:
    """Its axes have new names, so no layout of the call or of its answer has been seen."""
    return for_shardwise(op, args, Mesh({f"axis{next(_names)}": size for size in MESH_SHAPE}))


def on_a_huge_mesh(op: str, args: Sequence[Any]) -> Prepared:
    return for_shardwise(op, args, Mesh(dp=25_000, tp=4))


def as_the_planner_does(op: str, args: Sequence[Any]) -> Prepared:
    mesh, entry = Mesh(dp=MESH_SHAPE[0], tp=MESH_SHAPE[1]), registry.get(op)
    return entry.infer, (entry.bind(*for_shardwise(op, args, mesh)[1]), mesh, Policy(strides=True))


def caches_empty(prepare: Prepare, calls: int) -> Timer:
    def time(op: str) -> float:
        total, call = 0.0, prepare(op, mix()[op])
        for _ in range(calls):
            clear_caches()
            total += in_a_row([call])
        return total / calls

    return time


def timers() -> dict[str, Timer]:
    for_paddle, dtensor = partial(for_paddle_api, paddle_api()), DTensorCalls()
    usual = {op: [args] * 500 for op, args in mix().items()}
    random = {op: random_layouts(for_paddle, op, 500) for op in mix()}
    # The collector stays on, but should not charge us for walking the peers' millions of objects.
    gc.freeze()
    return {
        "repeated": repeated(for_shardwise, 10_000),
        "new sizes": new_sizes(2_000),
        "new layout": new_layouts(on_a_new_mesh, usual),
        "new layout, random": new_layouts(on_a_new_mesh, random),
        "caches empty": caches_empty(for_shardwise, 200),
        "repeated, mesh and policy": repeated(as_the_planner_does, 10_000),
        "drop-in": repeated(partial(for_paddle_api, drop_in), 2_000),
        "100,000 devices": repeated(on_a_huge_mesh, 10_000),
        "100,000 devices, caches empty": caches_empty(on_a_huge_mesh, 200),
        "Paddle": repeated(for_paddle, 1_000),
        "Paddle, random": new_layouts(for_paddle, random),
        "DTensor, cached": repeated(dtensor.cached, 10_000),
        "DTensor, uncached": repeated(dtensor.uncached, 3),
    }


def spread(values: Sequence[float]) -> str:
    return f"{median(values):.3g} ({min(values):.3g} to {max(values):.3g})"


def per_call(repeats: int) -> Iterator[str]:
    systems, names = timers(), list(mix())
    times: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
    for _ in range(repeats):
        for op in names:
            for system, time in systems.items():
                times[system, op].append(time(op))
    means = {s: [*map(geometric_mean, zip(*[times[s, op] for op in names]))] for s in systems}
    yield f"Microseconds per call: medians of {repeats} interleaved repeats\n"
    yield f"{'':30}{''.join(f'{op:>11}' for op in names)}  geometric mean (range)"
    for system in systems:
        cells = "".join(f"{median(times[system, op]):11.2f}" for op in names)
        yield f"{system:30}{cells}  {spread(means[system])}"
    yield "\nRatios of the geometric means, repeat by repeat\n"
    for ours, peer, target in TARGETS:
        ratios = [mine / theirs for mine, theirs in zip(means[ours], means[peer])]
        yield f"{f'{ours} / {peer}':48}{spread(ratios):32}target {target:.3g}"


_PEAK = "int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]) / 1024"
_FIRST_ANSWER = (
    "from shardwise import Mesh, ops; x = Mesh(dp=2).tensor((8, 8), ('dp', None)); ops.matmul(x, x)"
)


def in_a_new_process(code: str) -> tuple[float, float]:
    """Seconds, and peak resident megabytes."""
    timed = f"import time; t = time.perf_counter()\n{code}\nprint(time.perf_counter() - t, {_PEAK})"
    run = subprocess.run([sys.executable, "-c", timed], cwd=ROOT, capture_output=True, check=True)
    seconds, megabytes = map(float, run.stdout.split()[-2:])
    return seconds, megabytes


def start_up(repeats: int) -> Iterator[str]:
    for package in "shardwise", "generated":  # as pip does when it installs
        compileall.compile_dir(ROOT / package, quiet=1)
    runs = [
        (in_a_new_process(_FIRST_ANSWER), in_a_new_process("import paddle")) for _ in range(repeats)
    ]
    yield "\nStart-up\n"
    for label, side in ("import and a first answer", 0), ("import paddle", 1):
        milliseconds = spread([run[side][0] * 1e3 for run in runs])
        yield f"{label:28}{milliseconds} ms, {max(run[side][1] for run in runs):.0f} MB"
    yield f"{'ratio':28}{spread([ours[0] / theirs[0] for ours, theirs in runs])}, target 0.05"


_DISTINCT_CALLS = """
from shardwise import Mesh, ops
for n in range({}):
    if n % 100 == 0:  # so that layouts are new as well as sizes
        mesh = Mesh(dp=2 + n // 100)
    ops.relu(mesh.tensor((n, 8), ('dp', None)))
"""


def memory(calls: int) -> Iterator[str]:
    yield "\nPeak resident memory over distinct calls\n"
    for made in calls // 5, calls:
        yield f"{made:>12,} calls: {in_a_new_process(_DISTINCT_CALLS.format(made))[1]:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--distinct-calls", type=int, default=10_000_000, help="0 skips them")
    options = parser.parse_args()
    reports = [per_call(options.repeats), start_up(options.repeats)]
    for report in reports + ([memory(options.distinct_calls)] if options.distinct_calls else []):
        for line in report:
            print(line, flush=True)


if __name__ == "__main__":
    main()
