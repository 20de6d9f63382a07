"""The time of kernels on a device."""

from operator import mul

from shardwise.cost.devices import Device
from shardwise.cost.profile.profile import Work
from shardwise.cost.trainers import Trainer

__all__: list[str] = []

# Shares of the rate of a plain product.
_FP8_SPEED = 0.85
_EXPERTS_SPEED = 0.9


class Compute:
    """A kernel takes a latency, plus its FLOPs and its bytes at the rates that large ones reach.

    So a small or thin product gets a smaller share of the peak than a large one.
    """

    def __init__(self, device: Device, trainer: Trainer) -> None:
        matmul = device.matmul_efficiency * trainer.kernel_speed
        tuned = device.tuned_attention_efficiency if trainer.tuned_attention else None
        attention = device.bf16 * (tuned or device.attention_efficiency)
        self._costs = Work(
            kernels=device.kernel_latency,
            bytes=1 / (device.memory_bandwidth * device.memory_efficiency),
            operand_bytes=1 / (device.memory_bandwidth * device.streaming_efficiency),
            matmul=1 / (device.bf16 * matmul),
            fp8=1 / ((device.fp8 or device.bf16) * matmul * _FP8_SPEED),
            fp32=1 / ((device.fp32 or device.bf16 / 16) * matmul),
            attention=1 / attention,
            attention_gradient=1 / (attention * trainer.attention_gradient_speed),
            experts=1 / (device.bf16 * matmul * _EXPERTS_SPEED),
        )

    def seconds(self, work: Work) -> float:
        return float(sum(map(mul, work, self._costs)))
