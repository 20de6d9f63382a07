"""What each trainer can run."""

from typing import NamedTuple

from shardwise.cost.job import ZERO_STAGES

__all__: list[str] = []


class Limits(NamedTuple):
    axes: tuple[str, ...] = ("pp", "dp", "ep", "cp", "tp")
    zero: tuple[int, ...] = ZERO_STAGES
    tensor_layouts: tuple[str, ...] = ("tensor-parallel", "sequence-parallel")
    needs_even_stages: bool = False
    runs_found_layouts: bool = False


ANY = Limits(runs_found_layouts=True)
_BY_TRAINER = {
    "megatron": Limits(zero=(0, 1), needs_even_stages=True),
    "torchtitan": Limits(zero=(3,), tensor_layouts=("sequence-parallel",)),
    "deepspeed": Limits(axes=("dp",)),
    "pytorch": Limits(axes=("dp", "ep", "tp"), zero=(0, 3)),  # as `apply_plan` sets it up
}


def limits_of(trainer: str | None) -> Limits:
    """A trainer of the user's own is taken to run every shipped layout."""
    return ANY if trainer is None else _BY_TRAINER.get(trainer, Limits())
