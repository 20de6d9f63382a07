"""The arguments of Megatron-LM's pretrain_gpt.py."""

import re
import shlex
from collections.abc import Sequence
from typing import Any

from shardwise.emit.handover import Handover
from shardwise.emit.reading.tensor_parallel import tensor_parallelism
from shardwise.emit.targets.megatron_model import model_flags
from shardwise.emit.targets.text import Written

__all__: list[str] = []

_VALUE = re.compile(r"[\w\[][\w.,+|*\]-]*", re.ASCII)
_PRECISIONS: dict[str, dict[str, Any]] = {
    "fp32": {},
    "bf16-mixed": {"bf16": True},
    "fp16-mixed": {"fp16": True},
    "fp8-mixed": {"bf16": True, "fp8-format": "hybrid"},
}
_OPTIMIZERS: dict[str, dict[str, Any]] = {
    "adamw": {"optimizer": "adam"},
    "adam": {"optimizer": "adam", "weight-decay": 0.0},  # its decay is AdamW's
    "momentum": {"optimizer": "sgd"},
    "sgd": {"optimizer": "sgd", "sgd-momentum": 0.0},
}
_RECOMPUTATIONS: dict[str, dict[str, Any]] = {
    "none": {},
    "selective": {"recompute-granularity": "selective"},
    "full": {
        "recompute-granularity": "full",
        "recompute-method": "uniform",
        "recompute-num-layers": 1,
    },
}


def write(job: Handover) -> Written:
    job.refuse_irregular()
    job.refuse_unless_all_train()
    job.refuse(
        f"the precision {job.precision}: it keeps fp32 weights, so take {job.precision}-mixed",
        job.train and job.precision not in _PRECISIONS,
    )
    flags = {
        **model_flags(job),
        **_parallelism(job),
        **_pipeline(job),
        **_zero(job),
        "seq-length": job.seq,
        "micro-batch-size": job.micro_batch,
        "global-batch-size": job.batch,
        **_PRECISIONS.get(job.precision, {}),
        **_OPTIMIZERS[job.usage.plan.optimizer],
        **_RECOMPUTATIONS[job.recompute],
    }
    usage = job.usage
    usual = job.order(usage.pipeline)
    replicas = tuple([axis for axis in usual if axis in usage.batch])
    other = job.order(replicas, usage.pipeline)
    # It has the other order only without context and expert parallelism.
    has_other = not (usage.context or usage.experts or usage.within_experts)
    if has_other and not job.lies_as(usual) and job.lies_as(other):
        flags["use-tp-pp-dp-mapping"] = True
    else:
        job.check_order(usual)
    job.note(
        "Before Blackwell, set CUDA_DEVICE_MAX_CONNECTIONS=1.",
        (usage.tensor or usage.context) and job.zero < 2,
    )
    job.note("Add your data, tokenizer, learning rate and number of steps.")
    settings = {f"--{k}": v for k, v in flags.items() if v is not None and v is not False}
    for flag, value in settings.items():  # a saved graph's config may hold anything
        job.refuse(f"{value!r} as {flag}", not _VALUE.fullmatch(str(value)))
    lines = [k if v is True else f"{k} {shlex.quote(str(v))}" for k, v in settings.items()]
    return Written(settings, "\n".join(lines))


def _parallelism(job: Handover) -> dict[str, Any]:
    usage, style = job.usage, job.usage.read(tensor_parallelism)
    job.obstacles += style.obstacles
    job.note("It keeps the logits sharded, where the plan gathers them.", style.gathers_logits)
    flags: dict[str, Any] = {
        "tensor-model-parallel-size": job.size(usage.tensor),
        "sequence-parallel": style.shards_sequence,
        "pipeline-model-parallel-size": job.stages,
        "context-parallel-size": (context := job.size(usage.context)),
    }
    pieces = context * max(2 if context > 1 else 1, job.size(usage.tensor) * style.shards_sequence)
    job.refuse(f"a sequence of {job.seq} in {pieces} equal pieces", (job.seq or 0) % pieces)
    if usage.context:
        flags["cp-comm-type"] = "all_gather"
        job.refuse(
            f"a sequence of {job.seq} in {2 * context} stripes", (job.seq or 0) % (2 * context)
        )
        job.note(
            "It deals each sequence out in stripes, where the plan cuts it into runs.",
            not usage.is_striped,
        )
    if usage.experts_steps:
        job.refuse(
            "experts under tensor parallelism without sequence parallelism: take the layout "
            "sequence-expert-parallel",
            usage.tensor and not style.shards_sequence and not style.obstacles,
        )
        flags["expert-model-parallel-size"] = job.size(usage.experts)
        flags["expert-tensor-parallel-size"] = job.size(usage.within_experts)
        flags["moe-token-dispatcher-type"] = "alltoall"
        sharing = {*usage.experts, *usage.within_experts}
        job.note(
            "It spreads the experts over neighbouring ranks, where the plan spreads them over "
            f"{' and '.join(usage.experts)}.",
            usage.experts and sharing != {*job.order()[-len(sharing) :]},
        )
    return flags


def _pipeline(job: Handover) -> dict[str, Any]:
    if job.stages == 1:
        return {}
    job.refuse(
        f"an interleaved pipeline of {job.stages} stages with {job.micro_batches} micro-batches: "
        "change the batch so that each replica has a multiple of the stages",
        job.virtual_stages > 1 and job.micro_batches % job.stages,
    )
    chunks = job.chunks()
    if len(set(chunks)) > 1:
        return {"pipeline-model-parallel-layout": _layout(chunks)}
    is_interleaved = job.virtual_stages > 1
    return {"num-virtual-stages-per-pipeline-rank": job.virtual_stages} if is_interleaved else {}


def _layout(chunks: Sequence[int]) -> str:
    """E is the embedding, t a layer, and L the loss."""
    return "E" + "|".join([f"t*{count}" if count else "" for count in chunks]) + "L"


def _zero(job: Handover) -> dict[str, Any]:
    if not job.zero:
        return {}
    flags: dict[str, Any] = {"use-distributed-optimizer": True}
    if (instances := job.copies // job.shard_group) > 1:
        flags["num-distributed-optimizer-instances"] = instances
        holders = job.copies * job.size(job.usage.tensor)
        holders //= job.size(job.usage.experts + job.usage.within_experts)
        job.refuse(
            f"{instances} shard groups among the {holders} copies of each expert",
            job.usage.experts_steps and holders % instances,
        )
    if job.zero > 1:
        job.refuse(f"ZeRO stage {job.zero} in a pipeline: take stage 1", job.stages > 1)
        flags["use-megatron-fsdp"] = True
        flags["data-parallel-sharding-strategy"] = "optim_grads" + "_params" * (job.zero == 3)
        flags["ckpt-format"] = "fsdp_dtensor"
    return flags
