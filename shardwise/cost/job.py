"""The settings of a run that are neither its mesh nor its layout."""

from dataclasses import dataclass
from typing import NamedTuple

from shardwise.errors import ShardingError, did_you_mean

__all__ = ["Job"]


class Precision(NamedTuple):
    dtype: str  # in which the model computes
    is_mixed: bool = False  # whether it is updated in fp32
    has_fp8: bool = False  # whether its layers' weights are multiplied in fp8
    autocasts: bool = False  # whether only products run in `dtype`, each on its own casts


PRECISIONS = {
    "fp32": Precision("float32"),
    "bf16": Precision("bfloat16"),
    "fp16": Precision("float16"),
    "bf16-mixed": Precision("bfloat16", is_mixed=True),
    "fp16-mixed": Precision("float16", is_mixed=True),
    "fp8-mixed": Precision("bfloat16", is_mixed=True, has_fp8=True),
}
TRAINING_PRECISION = "bf16-mixed"
RECOMPUTATIONS = ("none", "selective", "full")
ZERO_STAGES = (0, 1, 2, 3)
_SPELLINGS = {
    **dict.fromkeys(("32", "32-true", "f32", "float32"), "fp32"),
    **dict.fromkeys(("bf16-true", "bfloat16"), "bf16"),
    **dict.fromkeys(("16-true", "f16", "float16"), "fp16"),
    "16-mixed": "fp16-mixed",
    **dict.fromkeys(("fp8", "float8"), "fp8-mixed"),
}


@dataclass(frozen=True, kw_only=True)
class Job:
    """None asks for the default. An estimate's `job` has the values that were used."""

    batch: int | None = None  # examples in a step, over all devices; one micro-batch for each
    micro_batch: int | None = None  # that a device takes at once; all its share, or 1 in a pipeline
    seq: int | None = None
    precision: str | None = None  # bf16-mixed for training, and else the weights' own
    zero: int | None = None  # 3 if the layout stores parameters in shards, and else 0
    shard_group: int | None = None  # the replicas that ZeRO shards among, if not all
    recompute: str = "none"
    virtual_stages: int = 1  # the pipeline's chunks on each device
    kv_cache: int | None = None  # tokens of each example whose keys and values a forward pass keeps

    def __post_init__(self) -> None:
        for name in "batch", "micro_batch", "seq", "shard_group", "virtual_stages", "kv_cache":
            value = getattr(self, name)
            if (value is not None or name == "virtual_stages") and not _is_count(value):
                raise ShardingError(
                    f"{name.replace('_', ' ')} is {value!r}, but it must be a whole number, "
                    "1 or more"
                )
        if self.precision is not None:
            object.__setattr__(self, "precision", precision_name(self.precision))
        if self.zero is not None and (type(self.zero) is not int or self.zero not in ZERO_STAGES):
            raise ShardingError(f"the ZeRO stage is {self.zero!r}, but it must be 0, 1, 2 or 3")
        if self.recompute not in RECOMPUTATIONS:
            raise ShardingError(
                f"recompute is {self.recompute!r}, but it must be one of "
                f"{', '.join(RECOMPUTATIONS)}.{did_you_mean(self.recompute, RECOMPUTATIONS)}"
            )


def precision_name(given: object) -> str:
    text = str(given).strip().lower().replace("_", "-")
    if (name := _SPELLINGS.get(text, text)) not in PRECISIONS:
        raise ShardingError(
            f"the precision is {given!r}, but it must be one of {', '.join(PRECISIONS)}."
            + did_you_mean(given, PRECISIONS)
        )
    return name


def _is_count(value: object) -> bool:
    return type(value) is int and value > 0
