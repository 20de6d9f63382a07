"""The parts of a torchtitan recipe, which is Python."""

from itertools import accumulate, pairwise
from typing import Any

from shardwise.emit.handover import Handover
from shardwise.emit.reading.tensor_parallel import tensor_parallelism
from shardwise.emit.targets.text import Written, call

__all__: list[str] = []

# The dtypes of the stored parameters, of the computation and of the gradients' reduction.
_DTYPES = {
    "fp32": ("float32", "float32", "float32"),
    "bf16": ("bfloat16", "bfloat16", "bfloat16"),
    "bf16-mixed": ("float32", "bfloat16", "float32"),
}
_REMAT = {"selective": "DefaultActivationRematConfig", "full": "FullActivationRematConfig"}
_PARTS = "pipeline_parallel_module_fqns_per_model_part"
_CONTEXT_IMPORTS = [
    "config.transform import ContextParallelTransform",
    "models.common.attention import FlexInnerAttention",
    "models.common.attention.cp_attention import AllGatherKVFlexInnerAttention",
]
_CONTEXT_TRANSFORM = """[
    ContextParallelTransform(
        inner_attention_map={FlexInnerAttention: AllGatherKVFlexInnerAttention}
    )
]"""


def write(job: Handover) -> Written:
    usage = job.usage
    job.refuse_irregular()
    job.refuse_unless_all_train()
    job.refuse("a model whose examples are not sequences of tokens", job.seq is None)
    job.refuse(
        f"the precision {job.precision}: take one of {', '.join(_DTYPES)}",
        job.precision not in _DTYPES,
    )
    optimizer = usage.plan.optimizer
    job.refuse(f"the optimizer {optimizer}: take adamw", optimizer not in ("adamw", "adam"))
    job.note("Give the recipe the optimizer Adam.", optimizer == "adam")
    parallelism = _data(job) | _model(job) | _pipeline(job)
    job.check_order(job.order(usage.pipeline))
    seq = job.seq or 1
    dtypes = "dtype", "mixed_precision_param", "mixed_precision_reduce"
    training: dict[str, Any] = {
        "max_context_length": seq,
        "num_tokens_per_microbatch_per_dp_rank": job.micro_batch * seq,
        "num_tokens_per_train_step": job.batch * seq,
        **dict(zip(dtypes, _DTYPES.get(job.precision, ()))),
    }
    if usage.experts:
        training["disable_cuda_graphs"] = True  # its dispatch of tokens waits for the host
    job.note(
        "In your recipe, build a model of the planned shape, with this parallelism and with "
        "seq_len=training.max_context_length. Give Trainer.Config parallelism, training and "
        "activation_remat."
    )
    job.note(
        "For context parallelism, build the model with flex attention, and put it through each of "
        "transforms first, as in model = each.transform(model).",
        usage.context,
    )
    remat = _REMAT.get(job.recompute)
    settings = {"parallelism": parallelism, "training": training, "activation_remat": remat}
    return Written(settings, _source(job, parallelism, training, remat))


def _data(job: Handover) -> dict[str, Any]:
    usage, context = job.usage, job.size(job.usage.context)
    job.refuse(f"ZeRO stage {job.zero}: take 3, which is FSDP, or 0", job.zero in (1, 2))
    job.refuse(
        f"whole copies of parameters on {' and '.join(usage.context)}: it always shards them "
        "there, so take ZeRO stage 3, in groups that span that axis",
        job.shard_group % context,
    )
    sharing = job.shard_group * job.size(usage.tensor)
    job.refuse(
        f"experts spread over {job.size(usage.experts)} devices, of which {sharing} share the "
        "other parameters: take ZeRO stage 3, in groups that span the experts",
        sharing % job.size(usage.experts),
    )
    return {
        "data_parallel_replicate_degree": job.copies // job.shard_group,
        "data_parallel_shard_degree": job.shard_group // context,
        "context_parallel_degree": context,
    }


def _model(job: Handover) -> dict[str, Any]:
    usage, style = job.usage, job.usage.read(tensor_parallelism)
    job.obstacles += style.obstacles
    job.note("It keeps the logits sharded, where the plan gathers them.", style.gathers_logits)
    job.refuse(
        f"experts that are not spread over {' and '.join(usage.tensor)}: it neither copies nor "
        "splits an expert there, so take the layout sequence-expert-parallel",
        usage.experts_steps and not {*usage.tensor} <= {*usage.experts},
    )
    pieces = job.size(usage.context + usage.tensor * style.shards_sequence)
    tokens = job.micro_batch * (job.seq or 0)
    job.refuse(f"{tokens} tokens of a micro-batch in {pieces} equal pieces", tokens % pieces)
    shares = job.size(usage.experts)
    for count in {usage.plan.specs[str(s.inputs["up"])].shape[0] for s in usage.experts_steps}:
        job.refuse(f"{count} experts in {shares} equal shares", count % shares)
    return {
        "tensor_parallel_degree": job.size(usage.tensor),
        "enable_sequence_parallel": style.shards_sequence,
        "expert_parallel_degree": shares,
    }


def _pipeline(job: Handover) -> dict[str, Any]:
    if job.stages == 1:
        return {"pipeline_parallel_degree": 1}
    job.refuse("tied weights in a pipeline", job.usage.graph.aliases)
    is_interleaved = job.virtual_stages > 1
    rounds = max(job.micro_batches // job.stages, 1)
    job.refuse(
        f"{job.micro_batches} micro-batches in a pipeline of {job.stages} stages: change the batch "
        "so that each replica has a multiple of the stages",
        job.micro_batches % rounds if is_interleaved else job.micro_batches < job.stages,
    )
    ends = pairwise([0, *accumulate(job.chunks())])
    parts = [[f"layers.{at}" for at in range(start, end)] for start, end in ends]
    parts[0].insert(0, "tok_embeddings")
    parts[-1] += ["norm", "lm_head"]
    return {
        "pipeline_parallel_degree": job.stages,
        "pipeline_parallel_schedule": "Interleaved1F1B" if is_interleaved else "1F1B",
        "num_pp_microbatches": job.micro_batches,
        _PARTS: parts,
    }


def _source(
    job: Handover, parallelism: dict[str, Any], training: dict[str, Any], remat: str | None
) -> str:
    imports = ["config import TrainingConfig", "config.parallelism import ParallelismConfig"]
    keywords = {name: repr(value) for name, value in parallelism.items()}
    if _PARTS in keywords:
        rows = "".join([f"        {part!r},\n" for part in parallelism[_PARTS]])
        keywords[_PARTS] = f"[\n{rows}    ]"
    if job.usage.context and job.usage.is_striped:
        imports.append("distributed.context_parallel import HeadTailCPLoadBalancer")
        keywords["context_parallel_load_balancer"] = "HeadTailCPLoadBalancer.Config()"
    imports += [f"distributed.activation_remat import {remat}"] * bool(remat)
    imports += _CONTEXT_IMPORTS * bool(job.usage.context)
    lines = [
        *[f"from torchtitan.{line}" for line in sorted(imports)],
        "",
        f"parallelism = {call('ParallelismConfig', keywords)}",
        f"training = {call('TrainingConfig', {k: repr(v) for k, v in training.items()})}",
        f"activation_remat = {remat and remat + '()'}",
        *[f"transforms = {_CONTEXT_TRANSFORM}"] * bool(job.usage.context),
    ]
    return "\n".join(lines)
