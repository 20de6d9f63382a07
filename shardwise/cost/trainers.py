"""What differs between the programs that train a model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from os import PathLike

from shardwise.cost.settings_file import (
    SettingsFiles,
    one_of,
    positive,
    read_count,
    read_flag,
    read_number,
    read_share,
)
from shardwise.plan.report.units import read_size, read_time

__all__ = ["Trainer"]

_FLAGS = (
    "fused_attention",
    "tuned_attention",
    "fused_norms",
    "fused_elementwise",
    "fused_loss",
    "regathers_activations",
    "repeats_keys",
    "splits_sends",
    "dispatches_by_node",
    "recomputes_whole_layers",
    "master_weights",
    "fp32_gradients",
    "fp32_reduction",
    "keeps_gradients",
    "copies_gradients",
    "reshards_in_pipeline",
)
_TRAFFIC = ("tensor", "context", "expert", "pipeline", "data")
_FILES = SettingsFiles(
    "trainer",
    {
        **dict.fromkeys(_FLAGS, read_flag),
        "loss_chunks": read_count,
        "selective": one_of("attention", "elementwise", "per-op", "per-layer"),
        "optimizer_kernel": one_of("fused", "foreach", "loop"),
        **{f"{traffic}_overlap": read_share for traffic in _TRAFFIC},
        "kernel_speed": positive(read_share),
        "attention_gradient_speed": positive(read_share),
        "launch_time": partial(read_time, example="10us"),
        "workspace": read_size,
        "allocator_slack": read_share,
        "spare_blocks": read_number,
        "stream_slack": read_share,
    },
)


@dataclass(frozen=True, repr=False)
class Trainer:
    """A trainer's habits. The defaults are those of a model's own code in eager PyTorch."""

    name: str
    # Fused ops read and write memory once, and keep only their inputs for the backward phase.
    fused_attention: bool = True
    tuned_attention: bool = False  # its kernel is written for the device, as cuDNN's is
    fused_norms: bool = False
    fused_elementwise: bool = False
    fused_loss: bool = False
    loss_chunks: int = 1  # the loss's temporaries are made for one chunk of the tokens at a time
    regathers_activations: bool = False  # it keeps a shard, and gathers it again for the gradient
    repeats_keys: bool = False  # attention keeps keys and values for each query head
    splits_sends: bool = False  # tensor-parallel devices each send a part to the next stage
    dispatches_by_node: bool = False  # a token goes once to a node, for all its experts there
    # What selective recomputation runs again: attention; norms and activation functions; all but
    # attention and every other matrix product; or every other layer.
    selective: str = "per-op"
    recomputes_whole_layers: bool = False  # even the last ops, which no gradient reads
    # In mixed precision:
    master_weights: bool = False  # fp32 weights are optimizer state, beside the 16-bit ones
    fp32_gradients: bool = True
    fp32_reduction: bool = True
    keeps_gradients: bool = False  # their buffers stay from step to step
    copies_gradients: bool = True  # into buckets of their own, to be all-reduced
    reshards_in_pipeline: bool = False  # ZeRO 2 and 3 exchange for each micro-batch even there
    optimizer_kernel: str = "foreach"
    # The share of each kind of communication that compute hides, where there is enough of it.
    tensor_overlap: float = 0.0
    context_overlap: float = 0.0
    expert_overlap: float = 0.0
    pipeline_overlap: float = 0.0
    data_overlap: float = 0.8
    kernel_speed: float = 1.0  # as a share of what the device's best kernels reach
    attention_gradient_speed: float = 0.9  # as a share of the forward kernel's
    launch_time: float = 10e-6  # what the host needs for each kernel
    workspace: int = 0  # bytes that libraries allocate
    # Reserved and unused: a share of short-lived memory, and some blocks like the largest tensor.
    allocator_slack: float = 0.1
    spare_blocks: float = 1.0
    stream_slack: float = 0.0  # a further share, where activations wait on collectives' streams
    sources: Mapping[str, str] = field(default_factory=dict, compare=False)  # by setting

    @staticmethod
    def load(source: str | PathLike[str]) -> Trainer:
        """Read a trainer file, or take a shipped trainer by name, such as "megatron"."""
        return Trainer(**_FILES.load(source, Trainer))

    @staticmethod
    def shipped() -> tuple[str, ...]:
        """The names that `load` takes in place of a file."""
        return _FILES.shipped()

    def __repr__(self) -> str:
        return f"<Trainer {self.name}>"
