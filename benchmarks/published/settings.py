"""From a run's settings to the estimator's arguments. Nothing here reads what was measured."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path

from shardwise import Mesh
from shardwise.cost import Cluster, Device, Job, Trainer
from shardwise.plan import Layout

_SETTINGS = """
    id model config_overrides gpu gpus gpus_per_node node_gbit_per_s seq micro_batch global_batch
    dp zero tp sp cp ep pp virtual_stages checkpointing precision compiled attention framework
    selective shard_group fused_norm
"""
# By the start of a framework's name; the first match wins.
TRAINERS = {
    "megatron-core+": "megatron",
    "megatron-core": "nemo",  # its own benchmarks switch on what NeMo's recipes do
    "megatron-deepspeed": "megatron-deepspeed",
    "megatron": "megatron-2022",
    "nemo-automodel": "automodel",
    "nemo": "nemo",
    "torchtitan": "torchtitan",
    "fms": "fms",
    "torchtune": "torchtune",
    "composer": "composer",
    "aleph-alpha": "scaling",
    "nanotron": "nanotron",
    "deepspeed": "deepspeed",
    "": "pytorch",
}
UNMIXED = ("torchtune",)  # the trainers whose "bf16" has no fp32 weights
# Those whose fused kernels all come from torch.compile, which in most runs left out the loss.
COMPILED = ("torchtitan",)
GATHER_LOGITS = ("scaling",)  # those whose loss does not take a sharded vocabulary
OTHER_DEVICES = Path(__file__).with_name("devices")

# Every kind of parallelism at once. An axis of size 1 shards nothing.
LAYOUT = """
version: 1
extends: tensor-parallel
inputs:
  "*": [[dp, ep], {striped: cp}]
when:
  "*.experts.down_proj":
    parameters:
      "*.experts.{gate_up_proj,up_proj,down_proj}": [[ep, tp], ...]
  "*.kv_b_proj.weight":
    parameters:
      "*.{q_b_proj,kv_b_proj}.weight": [tp, null]
      "*.o_proj.weight": [null, tp]
"""
SEQUENCE_PARALLEL = """
  "*.{embed_tokens,wte,o_proj,attn.c_proj}": {output: [[dp, ep], {striped: [cp, tp]}, null]}
"""
WHOLE_LOGITS = """
  lm_head: {output: [[dp, ep], {striped: cp}, null]}
"""


def read_runs(path: str) -> list[dict]:
    lines = Path(path).read_text(encoding="utf-8-sig").splitlines()
    return [json.loads(line) for line in lines if line.strip()]


def settings_of(run: dict) -> dict:
    return {key: run.get(key) for key in _SETTINGS.split()}


def trainer_name(run: dict) -> str:
    framework = run["framework"] or ""
    return next(name for start, name in TRAINERS.items() if framework.startswith(start))


@cache
def device_of(name: str) -> Device:
    own = OTHER_DEVICES / f"{name}.yaml"
    return Device.load(own if own.exists() else name)


def arguments(run: dict, device: Device, trainer: Trainer) -> tuple:
    """Those of `Estimator.estimate`."""
    dp, tp, ep = run["dp"], run["tp"], run["ep"] or 1
    # Experts are spread over tp first, so their degree is that of ep and tp together.
    ep = min(max(ep // tp, 1), dp)
    mesh = Mesh(pp=run["pp"], dp=dp // ep, ep=ep, cp=run["cp"], tp=tp)
    rate = run["node_gbit_per_s"]
    cluster = Cluster(device, run["gpus_per_node"], rate and rate * 1e9 / 8)
    is_mixed = trainer_name(run) not in UNMIXED and run["precision"] != "fp32"
    dtype = "fp8" if "fp8" in run["precision"] else run["precision"]
    job = Job(
        batch=run["global_batch"],
        micro_batch=run["micro_batch"],
        seq=run["seq"],
        precision=f"{dtype}-mixed" if is_mixed else dtype,
        zero=run["zero"],
        shard_group=run["shard_group"],
        recompute=run["checkpointing"] or "none",
        virtual_stages=run["virtual_stages"] if run["pp"] > 1 else 1,
    )
    return (
        cluster,
        mesh,
        _layout(bool(run["sp"]), trainer_name(run) in GATHER_LOGITS),
        job,
        _as_run(trainer, run),
    )


@cache
def _layout(is_sequence_parallel: bool, gathers_logits: bool) -> Layout:
    modules = SEQUENCE_PARALLEL * is_sequence_parallel + WHOLE_LOGITS * gathers_logits
    return Layout.parse(LAYOUT + (modules and f"modules:{modules}"))


def _as_run(trainer: Trainer, run: dict) -> Trainer:
    changes = {"fused_attention": run["attention"] != "unfused"}
    if run["compiled"] or trainer_name(run) in COMPILED:
        fused = bool(run["compiled"])
        has_loss = fused and trainer_name(run) not in COMPILED
        changes |= {"fused_norms": fused, "fused_elementwise": fused, "fused_loss": has_loss}
    if run["fused_norm"] is not None:
        changes["fused_norms"] = run["fused_norm"]
    if run["selective"]:
        changes["selective"] = run["selective"]
    return replace(trainer, **changes)
