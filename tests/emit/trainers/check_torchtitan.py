"""torchtitan's Trainer.Config validates a recipe made of the emitted parts."""

from importlib import import_module

import pytest
from torch.distributed import pipelining

from tests.emit.trainers.candidates import candidates

# It imports these two of PyTorch 2.15, and uses them only while it trains.
for missing in "analyze_pipeline_activation_liveness", "PipelineStageInfo":
    vars(pipelining).setdefault(missing, object)

from torchtitan.distributed.parallelism_context import ParallelismContext  # noqa: E402
from torchtitan.trainer import Trainer  # noqa: E402

# Its own small models. Their shapes are not ours, so only the pipeline's ends are compared.
MODELS = {
    "llama": ("llama3", "debugmodel"),
    "llama-7-layers": ("llama3", "debugmodel"),
    "qwen3_moe": ("qwen3", "debugmodel_moe"),
    "deepseek_v3": ("deepseek_v3", "debugmodel"),
}


@pytest.mark.parametrize("name", MODELS)
def test_recipes_are_accepted(name):
    package, flavor = MODELS[name]
    build = import_module(f"torchtitan.models.{package}").build_model_config
    for emitted, plan, estimate in candidates("torchtitan", name, "torchtitan"):
        exec(emitted.text, parts := {})
        degrees, training = parts["parallelism"], parts["training"]
        seq = training.max_context_length
        model = build(flavor, parallelism=degrees, seq_len=seq, attn_backend="flex")
        for transform in parts.get("transforms", ()):
            model = transform.transform(model)
        remat = parts["activation_remat"]
        Trainer.Config(model=model, parallelism=degrees, training=training, activation_remat=remat)
        context = ParallelismContext(
            dp_replicate=degrees.data_parallel_replicate_degree,
            dp_shard=degrees.data_parallel_shard_degree,
            cp=degrees.context_parallel_degree,
            tp=degrees.tensor_parallel_degree,
            pp=degrees.pipeline_parallel_degree,
            ep=degrees.expert_parallel_degree,
            world_size=plan.mesh.size,
            enable_sequence_parallel=degrees.enable_sequence_parallel,
        )
        at_once = training.num_tokens_per_microbatch_per_dp_rank
        at_once *= context.dp_replicate * context.dp_shard
        assert training.num_tokens_per_train_step == at_once * estimate.micro_batches
        if stages := degrees.pipeline_parallel_module_fqns_per_model_part:
            assert len(stages) == context.pp * estimate.job.virtual_stages
            assert all(hasattr(model, end) for end in (stages[0][0], *stages[-1][-2:]))
