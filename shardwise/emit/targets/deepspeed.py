"""DeepSpeed's JSON, for ZeRO around a model's own code."""

import json
from typing import Any

from shardwise.emit.handover import Handover
from shardwise.emit.targets.text import Written

__all__: list[str] = []

_PRECISIONS: dict[str, dict[str, Any]] = {
    "fp32": {},
    "bf16-mixed": {"bf16": {"enabled": True}},
    "fp16-mixed": {"fp16": {"enabled": True}},
}
_OPTIMIZERS = {
    "adamw": {"type": "AdamW", "params": {}},
    "adam": {"type": "Adam", "params": {"adam_w_mode": False}},
}


def write(job: Handover) -> Written:
    usage, optimizer = job.usage, job.usage.plan.optimizer
    job.refuse_irregular()
    job.refuse("a forward pass alone: plan training, with --train", not job.train)
    kinds = {
        "tensor parallelism": usage.tensor,
        "context parallelism": usage.context,
        "expert parallelism": usage.experts,
        "a pipeline": usage.pipeline,
    }
    for kind, axes in kinds.items():
        job.refuse(f"{kind}, on {' and '.join(axes)}: only ZeRO is written for it", axes)
    job.refuse(
        f"shard groups of {job.shard_group} among {job.copies} replicas: it shards among all",
        job.zero and job.shard_group != job.copies,
    )
    job.refuse(
        f"the precision {job.precision}: take one of {', '.join(_PRECISIONS)}",
        job.train and job.precision not in _PRECISIONS,
    )
    job.refuse(f"the optimizer {optimizer}: take adamw", optimizer not in _OPTIMIZERS)
    job.refuse("selective recomputation: take full or none", job.recompute == "selective")
    job.note(
        "Call model.gradient_checkpointing_enable(): the plan recomputes every layer, which no "
        "setting of DeepSpeed turns on.",
        job.recompute == "full",
    )
    job.note("Add your learning rate to optimizer.params.")
    settings = {
        "train_batch_size": job.batch,
        "train_micro_batch_size_per_gpu": job.micro_batch,
        "gradient_accumulation_steps": job.micro_batches,
        **_PRECISIONS.get(job.precision, {}),
        "zero_optimization": {"stage": job.zero},
        "optimizer": _OPTIMIZERS.get(optimizer),
    }
    return Written(json.loads(text := json.dumps(settings, indent=2)), text)
