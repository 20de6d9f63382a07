"""Runs one step on local processes, and holds it against one process and against the plan."""

from collections.abc import Iterator
from functools import partial
from math import inf
from typing import NamedTuple

import torch
from torch import Tensor

from shardwise.errors import ShardingError
from shardwise.mesh import Mesh
from shardwise.torch.launch import launch
from shardwise.torch.trial_step import Setup, Transfer, run_alone, run_in_parallel

__all__: list[str] = []

_MAX_PROCESSES = 64
_TOLERANCES = {torch.bfloat16: 1e-1, torch.float16: 2e-2}
_FULL_PRECISION_TOLERANCE = 1e-3
# A tensor that should be zero, such as the gradient of a key's bias, is all rounding. So each is
# measured against at least this share of the largest of its kind.
_SMALLEST_SCALE = 1e-2
_PIECE = 1 << 16


class Difference(NamedTuple):
    """The tensor of one kind that is furthest from the single process's."""

    kind: str  # "outputs", "gradients" or "buffers"
    compared: int
    name: str
    error: float  # its largest difference, as a share of its largest element
    tolerance: float


class Trial(NamedTuple):
    name: str
    differences: list[Difference]
    predicted: list[Transfer]
    observed: list[Transfer]
    imbalance: float | None = None  # the highest of any layer, if tokens travel to experts

    @property
    def values_match(self) -> bool:
        return all(found.error <= found.tolerance for found in self.differences)

    @property
    def collectives_match(self) -> bool:
        return self.predicted == self.observed


def run_trial(setup: Setup, mesh: Mesh, timeout: float) -> Trial:
    if mesh.size > _MAX_PROCESSES:
        raise ShardingError(
            f"the mesh {mesh} needs {mesh.size} processes, but at most {_MAX_PROCESSES} are "
            "started on one machine; use a smaller mesh"
        )
    if setup.engine == "dtensor" and not setup.is_module:
        raise ShardingError(
            f"{setup.model}: --engine dtensor runs a model's own Python, which only a Hugging Face "
            "model has here; leave --engine out, or call shardwise.torch.apply_plan on the module"
        )
    start = partial(launch, timeout=timeout, preload=setup.imports())
    step = start(partial(run_in_parallel, setup, mesh), mesh.size)[0]
    assert step is not None
    [expected] = start(partial(run_alone, setup), 1)
    dtypes = {x.dtype for tensors in expected.values() for x in tensors.values()} | step.dtypes
    tolerance = max(_TOLERANCES.get(dtype, _FULL_PRECISION_TOLERANCE) for dtype in dtypes)
    differences = [
        Difference(kind, len(tensors), *furthest(step.tensors[kind], tensors), tolerance)
        for kind, tensors in expected.items()
        if tensors or step.tensors[kind]
    ]
    return Trial(step.name, differences, step.predicted, step.observed, step.imbalance)


def furthest(actual: dict[str, Tensor], expected: dict[str, Tensor]) -> tuple[str, float]:
    """The name and the error of the worst tensor. A missing one counts as zeros."""
    floor = _SMALLEST_SCALE * max(map(_largest, expected.values()), default=0.0)
    errors = {}
    for name in expected | actual:
        ours, theirs = (side.get(name, torch.zeros(())) for side in (actual, expected))
        if name in actual and name in expected and ours.shape != theirs.shape:
            return name, inf
        ours, theirs = torch.broadcast_tensors(ours, theirs)
        gap = max(map(_gap, _pieces(ours), _pieces(theirs)), default=0.0)
        scale = max(_largest(theirs), floor)
        errors[name] = gap and (gap / scale if scale else inf)
    return max(errors.items(), key=lambda item: item[1])


def _gap(ours: Tensor, theirs: Tensor) -> float:
    return float((ours - theirs).abs().where(ours != theirs, 0).nan_to_num(inf, inf).max())


def _largest(tensor: Tensor) -> float:
    return max((float(x.abs().nan_to_num(0, 0).max()) for x in _pieces(tensor)), default=0.0)


def _pieces(tensor: Tensor) -> Iterator[Tensor]:
    """The elements in double precision, a few at a time: logits can take gigabytes as they are."""
    wide = torch.complex128 if tensor.is_complex() else torch.float64
    return (piece.to(wide) for piece in tensor.flatten().split(_PIECE) if piece.numel())
