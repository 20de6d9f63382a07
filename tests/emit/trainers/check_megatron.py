"""Megatron-LM parses and validates the flags, and builds a model with the plan's shards."""

import argparse
import contextlib
import io
import shlex
import sys
import typing
import warnings
from itertools import product
from math import prod

import pytest
import torch
import typing_extensions
from torch.nn import Module
from torch.testing._internal.distributed.fake_pg import FakeStore

from tests.emit.trainers.candidates import candidates

typing.override = typing_extensions.override  # new in Python 3.12

from megatron.core import parallel_state  # noqa: E402
from megatron.core.models.gpt import GPTModel  # noqa: E402
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_decoder_block_spec  # noqa: E402
from megatron.core.transformer import transformer_config  # noqa: E402
from megatron.core.transformer.dot_product_attention import DotProductAttention  # noqa: E402
from megatron.core.transformer.transformer_block import get_num_layers_to_build  # noqa: E402
from megatron.training import arguments  # noqa: E402
from megatron.training.argument_utils import core_transformer_config_from_args  # noqa: E402

MODELS = "llama llama-3.2 mistral qwen2 qwen3 gpt2 mixtral qwen3_moe deepseek_v3"
# What a user adds, and the kernels that need a GPU.
OTHERS = "--mock-data --tokenizer-type NullTokenizer --lr 1e-4 --train-iters 1 --no-rope-fusion"


@pytest.fixture(autouse=True)
def hopper(monkeypatch):
    """Stands in for an H100 and Transformer Engine."""
    monkeypatch.setattr(transformer_config, "is_te_min_version", lambda *_: True)
    # It has no weights, and Megatron's own lacks latent attention's arguments.
    monkeypatch.setattr(DotProductAttention, "__init__", lambda own, *_, **__: Module.__init__(own))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: (9, 0))
    monkeypatch.setattr(torch.cuda, "current_device", lambda: "cpu")
    monkeypatch.setattr(torch.cuda, "Stream", object)
    monkeypatch.setattr(warnings, "warn", lambda *_, **__: None)  # with a keyword of Python 3.12
    monkeypatch.setattr(arguments, "get_device_arch_version", lambda: 9)


@pytest.mark.parametrize("name", MODELS.split())
def test_flags_are_accepted(name, monkeypatch):
    for emitted, plan, estimate in candidates("megatron", name, "megatron-core"):
        words = shlex.split(emitted.text, comments=True)
        monkeypatch.setattr(sys, "argv", ["pretrain_gpt.py", *words, *OTHERS.split()])
        monkeypatch.setenv("WORLD_SIZE", str(plan.mesh.size))
        connections = "1" if "CUDA_DEVICE_MAX_CONNECTIONS=1" in emitted.text else "8"
        monkeypatch.setenv("CUDA_DEVICE_MAX_CONNECTIONS", connections)
        with contextlib.redirect_stdout(io.StringIO()):
            args = arguments.validate_args(arguments.parse_args())
        config = core_transformer_config_from_args(args)

        at_once = args.micro_batch_size * args.data_parallel_size
        assert args.global_batch_size == at_once * estimate.micro_batches
        layers, virtual = [], args.virtual_pipeline_model_parallel_size
        monkeypatch.setattr(parallel_state, "_VIRTUAL_PIPELINE_MODEL_PARALLEL_WORLD_SIZE", virtual)
        for chunk, stage in product(range(virtual or 1), range(args.pipeline_model_parallel_size)):
            parallel_state.set_pipeline_model_parallel_rank(stage)
            layers.append(get_num_layers_to_build(config, virtual and chunk, stage))
        parallel_state.set_pipeline_model_parallel_rank(None)
        assert layers == estimate.chunk_layers()
        job = estimate.job
        if len(layers) == 1 and not job.zero:
            specs = [plan.specs[n] for n, v in plan.graph.values.items() if v.role == "parameter"]
            assert weights_of_a_rank(args) == sum(prod(spec.local_shape()) for spec in specs)


def weights_of_a_rank(args):
    """Of the first, in a model of its own layers, as Transformer Engine's need a GPU."""
    args = argparse.Namespace(**vars(args))
    args.use_cpu_initialization, args.transformer_impl = True, "local"
    args.gradient_accumulation_fusion = args.moe_grouped_gemm = args.sequence_parallel = False
    args.no_persist_layer_norm, args.masked_softmax_fusion = True, False
    args.context_parallel_size, args.tensor_parallel_num_sequence_shards = 1, None
    args.rope_type = "rope"
    config = core_transformer_config_from_args(args)
    torch.distributed.init_process_group(
        "fake", store=FakeStore(), rank=0, world_size=args.world_size
    )
    try:
        parallel_state.initialize_model_parallel(
            args.tensor_model_parallel_size,
            expert_model_parallel_size=args.expert_model_parallel_size,
            expert_tensor_parallel_size=args.expert_tensor_parallel_size,
            create_gloo_process_groups=False,
        )
        model = GPTModel(
            config,
            get_gpt_decoder_block_spec(config, False, normalization=args.normalization),
            args.padded_vocab_size,
            args.max_position_embeddings,
            share_embeddings_and_output_weights=not args.untie_embeddings_and_output_weights,
            position_embedding_type=args.position_embedding_type,
        )
        # These layers shard latent attention's first projections; Transformer Engine's do not.
        return sum(
            weight.numel() * (args.tensor_model_parallel_size if "_down_proj" in key else 1)
            for key, weight in model.named_parameters()
        )
    finally:
        parallel_state.destroy_model_parallel()
        torch.distributed.destroy_process_group()
