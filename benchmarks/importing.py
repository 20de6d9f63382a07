"""Times whole `shardwise plan` commands on a config: `python -m benchmarks.importing`.

Each is a new process, with a cache folder of this run's own. The cases take turns.
"""

import argparse
import compileall
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from time import perf_counter

ROOT = Path(__file__).parents[1]
LLAMA_70B = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
    "dtype": "bfloat16",
}
SHALLOW, DEEP = "first plan, 8 layers", "first plan, 80 layers"
AGAIN, UNCACHED, TORCH = "second plan, 80 layers", "--no-cache, 80 layers", "import torch"

Seconds = tuple[float, float]  # on the clock, and of CPU time


def timed(arguments: list[str], folder: Path) -> Seconds:
    environment = os.environ | {"SHARDWISE_CACHE_DIR": str(folder / "cache")}
    start, before = perf_counter(), os.times()
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return perf_counter() - start, sum(os.times()[2:4]) - sum(before[2:4])


def plan(folder: Path, layers: int, *options: str) -> Seconds:
    config = folder / f"{layers}.json"
    config.write_text(json.dumps(LLAMA_70B | {"num_hidden_layers": layers}))
    common = ["--train", "--mesh=dp=2,tp=8", "--layout=tensor-parallel"]
    return timed(["-m", "shardwise", "plan", str(config), *common, *options], folder)


def one_round() -> dict[str, Seconds]:
    first, second = ("--batch=8", "--seq=2048"), ("--batch=16", "--seq=4096")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        return {
            TORCH: timed(["-c", "import torch"], folder),
            SHALLOW: plan(folder, 8, *first),
            DEEP: plan(folder, 80, *first),
            AGAIN: plan(folder, 80, *second),
            UNCACHED: plan(folder, 80, *first, "--no-cache"),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    for package in "shardwise", "generated":  # as pip does
        compileall.compile_dir(ROOT / package, quiet=1)
    rounds = [one_round() for _ in range(repeats)]

    print(f"{'median seconds':40}{'clock':>8}{'CPU':>8}")
    for case in rounds[0]:
        clock, cpu = (median(each[case][kind] for each in rounds) for kind in (0, 1))
        print(f"{case:40}{clock:8.2f}{cpu:8.2f}")
    print()
    for title, top, bottom, target in (
        ("first plan, 80 layers / 8", DEEP, SHALLOW, "at most 1.3"),
        ("second plan / import torch", AGAIN, TORCH, "below 0.8"),
    ):
        clock, cpu = (median(r[top][kind] / r[bottom][kind] for r in rounds) for kind in (0, 1))
        print(f"{title:40}{clock:8.2f}{cpu:8.2f}   target: {target}")


if __name__ == "__main__":
    main()
