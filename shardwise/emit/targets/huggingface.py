"""A `tp_plan` for transformers, and the other arguments of its `DistributedConfig`."""

import json
import re
from typing import Any

from shardwise.emit.handover import Handover
from shardwise.emit.reading.styles import styles
from shardwise.emit.reading.usage import Usage
from shardwise.emit.targets.text import Written

__all__: list[str] = []

_NUMBER = re.compile(r"(?<=\.)\d+(?=\.|$)")
_WHOLE = "replicate"


def write(job: Handover) -> Written:
    usage = job.usage
    job.refuse_irregular()
    job.refuse("a pipeline, on pp: its own cannot train or take micro-batches", usage.pipeline)
    job.refuse(f"context parallelism, on {' and '.join(usage.context)}", usage.context)
    job.refuse(f"ZeRO stage {job.zero}: take 3, which is FSDP, or 0", job.zero in (1, 2))
    job.refuse("selective recomputation: take full or none", job.recompute == "selective")
    job.refuse("the precision fp8-mixed: take bf16-mixed", job.precision == "fp8-mixed")
    tp_plan, obstacles = usage.read(_tp_plan)
    job.obstacles += obstacles
    sizes = {
        "tp_size": job.size(usage.tensor),
        "fsdp_size": job.shard_group,
        "dp_replicate_size": job.copies // job.shard_group,
        "ep_size": job.size(usage.experts),
    }
    if usage.experts:
        job.refuse(
            "expert parallelism with tensor parallelism: it shards no sequence between blocks",
            usage.tensor,
        )
        job.refuse(
            f"experts spread over {sizes['ep_size']} devices, of which {job.shard_group} share the "
            "other parameters: take ZeRO stage 3, in groups that span the experts",
            not usage.tensor and job.shard_group % sizes["ep_size"],
        )
    job.check_order(job.order())
    # Beside a tp_plan, a tp_size that is left out means all the other devices.
    settings: dict[str, Any] = {k: size for k, size in sizes.items() if size > 1 or k == "tp_size"}
    is_mixed = job.precision.endswith("-mixed")
    casts = job.precision == "bf16-mixed" and job.copies > 1
    settings |= {"fsdp_mixed_precision": True} if casts else {}
    keywords = "".join(f"{name}={value}, " for name, value in settings.items())
    job.note(
        f"Load the model with dtype=torch.{'float32' if is_mixed else job.dtype} and "
        f"distributed_config=DistributedConfig({keywords}tp_plan=json.load(file))."
    )
    job.note(f"Run it under torch.autocast, in {job.dtype}.", is_mixed and not casts)
    job.note("Call model.gradient_checkpointing_enable().", job.recompute == "full")
    job.note(
        f"Give Trainer per_device_train_batch_size={job.micro_batch} and "
        f"gradient_accumulation_steps={job.micro_batches}.",
        job.train,
    )
    if gathered := dict.fromkeys(map(_pattern, usage.read(styles).gathered)):
        job.note(
            f"It gathers the output of {', '.join(gathered)} at once, where the plan goes on with "
            "it in shards, so it needs more memory."
        )
    job.note(
        "The model ships no tp_plan, so its code may count on having all its heads.",
        tp_plan and not usage.graph.metadata.get("tp_plan"),
    )
    return Written({**settings, "tp_plan": dict(tp_plan)}, json.dumps(tp_plan, indent=2))


def _tp_plan(usage: Usage) -> tuple[dict[str, str], list[str]]:
    by_module, _, obstacles = usage.read(styles)
    if obstacles or not by_module:
        return {}, obstacles
    if adapter := next((name for name in usage.parameters if ".lora_" in name), None):
        return {}, [f"the adapter {adapter}: it shards the model before PEFT wraps it"]
    plan: dict[str, str] = {}
    obstacles = []
    for name in [*usage.parameters, *usage.graph.aliases]:
        module = name.rpartition(".")[0]
        style = by_module.get(module, _WHOLE)
        if (other := plan.setdefault(_pattern(module), style)) != style:
            obstacles.append(f"{module} as {style}, and other layers as {other}: all are alike")
    # It lays the given plan over the model's own, whose other entries must so be undone.
    own = usage.graph.metadata.get("tp_plan") or {}
    plan = {k: style for k, style in plan.items() if style != _WHOLE or k in (*own, "lm_head")}
    return plan | {key: _WHOLE for key in own if key not in plan}, obstacles


def _pattern(module: str) -> str:
    return _NUMBER.sub("*", module)
