"""What is searched for each trainer, and for each target of `emit`."""

from typing import NamedTuple

from shardwise.cost.job import RECOMPUTATIONS, ZERO_STAGES

__all__: list[str] = []


class Limits(NamedTuple):
    """Unless it is open, tp divides the heads, and the mesh's axes are in their usual order."""

    axes: tuple[str, ...] = ("pp", "dp", "ep", "cp", "tp")
    zero: tuple[int, ...] = ZERO_STAGES
    recomputations: tuple[str, ...] = RECOMPUTATIONS
    tensor_layouts: tuple[str, ...] = ("tensor-parallel", "sequence-parallel")
    has_shard_groups: bool = True
    needs_even_stages: bool = False
    needs_full_pipeline: bool = False  # as many micro-batches as stages
    is_open: bool = False  # it takes specs, not degrees, and so runs found layouts too


_ANY = Limits(is_open=True)
_NONE_OR_FULL = "none", "full"
_MEGATRON = Limits(zero=(0, 1))
_DENSE = Limits(("pp", "dp", "tp"), (0, 1), has_shard_groups=False, needs_even_stages=True)
_TORCHTITAN = Limits(zero=(3,), needs_full_pipeline=True)
_FSDP = Limits(("dp",), (0, 2, 3))
_BY_NAME = {
    **dict.fromkeys(("megatron", "nemo"), _MEGATRON),
    **dict.fromkeys(("megatron-2022", "megatron-deepspeed", "nanotron", "scaling"), _DENSE),
    **dict.fromkeys(("torchtitan", "automodel"), _TORCHTITAN),
    **dict.fromkeys(("composer", "fms"), _FSDP),
    "torchtune": Limits(("dp", "tp"), (3,)),
    "deepspeed": Limits(("dp",), recomputations=_NONE_OR_FULL, has_shard_groups=False),
    "pytorch": Limits(("dp", "ep", "tp"), (0, 3), is_open=True),  # as `apply_plan` sets it up
    "hf": Limits(("dp", "ep", "tp"), (0, 3), _NONE_OR_FULL, ("tensor-parallel",)),
    "jax": Limits(("dp", "ep", "tp"), has_shard_groups=False, is_open=True),
}


def limits_of(name: str | None) -> Limits:
    """A trainer of the user's own is taken to run every shipped layout."""
    return _ANY if name is None else _BY_NAME.get(name, Limits())
