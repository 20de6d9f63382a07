"""The figures that are fitted, and what each is taken to be where no run tells."""

from typing import NamedTuple

A100 = ("a100-80gb", "a100-40gb", "a100")
H100 = ("h100-sxm", "h200", "h100-96gb-500w")
B200 = ("b200",)
DEVICES = (*A100, *H100, *B200)
MEGATRON = ("megatron", "megatron-2022")
FSDP = ("pytorch", "torchtitan", "automodel", "torchtune", "composer", "fms")


class Prior(NamedTuple):
    holders: tuple[str, ...]  # the devices or trainers that share the figure
    figure: str
    value: float
    spread: float

    @property
    def is_share(self) -> bool:
        return self.figure.endswith(("efficiency", "speed", "overlap"))

    @property
    def is_about_memory(self) -> bool:
        return self.figure in ("workspace", "allocator_slack", "spare_blocks", "stream_slack")


PRIORS = (
    # From the best products, attention kernels and copies that have been measured on each.
    Prior(A100, "matmul_efficiency", 0.87, 0.4),
    Prior(H100, "matmul_efficiency", 0.72, 0.3),
    Prior(B200, "matmul_efficiency", 0.49, 0.3),
    Prior(A100, "attention_efficiency", 0.62, 0.3),
    Prior(H100, "attention_efficiency", 0.33, 0.2),
    Prior(H100, "tuned_attention_efficiency", 0.6, 0.3),
    Prior(B200, "tuned_attention_efficiency", 0.5, 0.3),
    Prior(DEVICES, "memory_efficiency", 0.67, 0.4),
    Prior(DEVICES, "kernel_latency", 5e-6, 0.5),
    Prior(DEVICES, "network_efficiency", 0.85, 0.6),
    Prior(DEVICES, "network_latency", 10e-6, 0.7),
    Prior(MEGATRON, "tensor_overlap", 0.33, 0.7),
    Prior(("nemo",), "tensor_overlap", 0.7, 0.7),
    Prior(("nemo", "automodel"), "expert_overlap", 0.5, 0.7),
    Prior((*FSDP, "nemo"), "data_overlap", 0.75, 0.7),
    Prior(("composer",), "attention_gradient_speed", 0.55, 0.5),
    Prior(("composer",), "kernel_speed", 0.95, 0.7),
    Prior((*MEGATRON, "megatron-deepspeed", "nemo"), "launch_time", 80e-6, 0.5),
    Prior(("megatron-deepspeed",), "kernel_speed", 0.95, 0.7),
    Prior(("scaling",), "kernel_speed", 0.95, 0.7),
    Prior(("scaling",), "allocator_slack", 0.1, 0.5),
    Prior(("scaling",), "stream_slack", 0.2, 0.5),
    Prior(("scaling",), "spare_blocks", 2.0, 0.5),
    Prior(FSDP, "allocator_slack", 0.1, 0.5),
    Prior(FSDP, "spare_blocks", 1.0, 0.5),
    Prior(("nanotron",), "workspace", 2**29, 0.7),
)
