"""Times `shardwise search`, and holds its pruning against estimating every candidate.

    python -m benchmarks.search [PART ...]

A timed search is the whole command in a new process, after a first run has cached the graph.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from math import inf
from pathlib import Path
from typing import NamedTuple

from benchmarks.enumeration import enumerated
from shardwise.cost import Cluster, Device, Estimator, Job
from shardwise.frontend import SymbolicModel
from shardwise.search import search

LLAMA_70B = {
    "model_type": "llama",
    "num_hidden_layers": 80,
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
}
LLAMA_8B = LLAMA_70B | {
    "num_hidden_layers": 32,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
}
DEEPSEEK_V3 = {"model_type": "deepseek_v3"}  # the defaults of its config are the published model
GPT_175B = {"model_type": "gpt2", "n_layer": 96, "n_embd": 12288, "n_head": 96, "n_positions": 2048}
# The config, the devices, the batch and the sequence.
ENUMERATED = {
    "Llama-8B": (LLAMA_8B | {"num_hidden_layers": 8}, 16, 32, 4096),
    "Mixtral": ({"model_type": "mixtral", "num_hidden_layers": 4}, 16, 32, 2048),
    "T5": ({"model_type": "t5", "d_model": 2048, "d_ff": 8192, "num_heads": 32}, 8, 32, 512),
    "ViT": ({"model_type": "vit", "hidden_size": 1536, "intermediate_size": 6144}, 8, 64, None),
}
SHARES = 1, 0.5, 0.3, 0.2, 0.1, 0.05, 0.01  # of the candidates, that each memory cap admits


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    bytes: int
    estimated: int

    def __str__(self):
        return (
            f"{self.seconds:6.1f} s, {self.cpu_seconds:5.1f} s of CPU, {self.bytes / 1e9:4.2f} GB, "
            f"{self.estimated:5,} estimates"
        )


def saved(folder, config):
    path = Path(tempfile.mkdtemp(dir=folder)) / "config.json"
    path.write_text(json.dumps(config), encoding="utf-8")
    return path


def timed(folder, config, devices, batch, seq, *options):
    model, found = saved(folder, config), folder / "found.json"
    sizes = f"--devices={devices}", f"--batch={batch}", f"--seq={seq}"
    command = [sys.executable, "-m", "shardwise", "search", model, "--train", "--device=h100-sxm"]
    command += [*sizes, *options, "--json", found]
    subprocess.run(command, capture_output=True, check=True)
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    usage, seconds = os.wait4(process.pid, 0)[2], time.perf_counter() - start
    document = json.loads(found.read_text(encoding="utf-8"))
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    cpu = usage.ru_utime + usage.ru_stime
    return Run(seconds, cpu, peak, document["searches"][0]["estimated"])


def times(folder):
    for name, target, *job in [
        ("Llama-70B on 64", "10 s", LLAMA_70B, 64, 512, 8192),
        ("DeepSeek-V3 on 2,048", "60 s and 2 GB", DEEPSEEK_V3, 2048, 16384, 4096),
        ("GPT-175B on 1,024, for megatron", "", GPT_175B, 1024, 1536, 2048, "--trainer=megatron"),
    ]:
        print(f"{name:32}{timed(folder, *job)}{f'  (target: {target})' * bool(target)}", flush=True)


def scaling(folder):
    print("Ten times as much, with the ratio of CPU time (target: at most 3)")
    base, shallow = (LLAMA_70B, 64, 512, 8192), LLAMA_70B | {"num_hidden_layers": 8}
    deep = LLAMA_8B | {"num_hidden_layers": 320}
    for name, *jobs in [
        ("Llama-70B, 8 to 80 layers", (shallow, *base[1:]), base),
        ("Llama-8B, 32 to 320 layers", (LLAMA_8B, *base[1:]), (deep, *base[1:])),
        ("Llama-70B, 64 to 640 devices", base, (LLAMA_70B, 640, 5120, 8192)),
        ("the same, with one batch", (LLAMA_70B, 64, 640, 8192), (LLAMA_70B, 640, 640, 8192)),
    ]:
        small, large = (timed(folder, *job).cpu_seconds for job in jobs)
        print(f"  {name:30}{small:5.1f} s to {large:5.1f} s, {large / small:.2f} x", flush=True)


def enumerated_jobs(folder):
    from benchmarks.search_models import graph_of

    for name, (config, devices, batch, seq) in ENUMERATED.items():
        model = SymbolicModel(saved(folder, config), dtype="bfloat16", train=True)
        yield name, Estimator(model), devices, Job(batch=batch, seq=seq)
    for name in "DiT", "U-Net":
        yield name, Estimator(graph_of(name.lower().replace("-", ""))), 8, Job(batch=32)


def pruning(folder):
    print("The step over the best of all shipped layouts, meshes and settings, as memory shrinks")
    device = Device.load("h100-sxm")
    for name, estimator, devices, job in enumerated_jobs(folder):
        everything = enumerated(estimator, Cluster(device), devices, job)
        rivals = sorted((each.reserved_bytes, each.step_seconds) for each in everything)
        ratios, most = [], 0
        for cap, _ in [rivals[int(share * (len(rivals) - 1))] for share in SHARES]:
            best = min(seconds for size, seconds in rivals if size <= cap)
            cluster = Cluster(replace(device, memory=cap))
            found = search(estimator, cluster, devices, batch=job.batch, seq=job.seq, margin=0)
            ratios.append(found.best.estimate.step_seconds / best if found.best else inf)
            most = max(most, len(found.tried))
        cells = "".join(f"{ratio:7.3f}" for ratio in ratios)
        print(f"  {name:10}{cells}, in {most:,} estimates against {len(rivals):,}", flush=True)


def main():
    parts = {part.__name__: part for part in (times, scaling, pruning)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}")
    with tempfile.TemporaryDirectory() as folder:
        for name in parser.parse_args().parts or parts:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
