"""A Python module with JAX's mesh, and a `PartitionSpec` for each tensor that a step is given."""

from collections.abc import Mapping
from typing import Any

from shardwise.cuts import is_strided
from shardwise.emit.handover import Handover
from shardwise.emit.reading.usage import Axes, Usage
from shardwise.emit.targets.text import Written
from shardwise.spec import TensorSpec

__all__: list[str] = []

_Specs = dict[str, tuple[Axes, ...]]
_HEAD = """\
import jax
import numpy as np
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

mesh = Mesh(np.array(jax.devices()[:{size}]).reshape({shape!r}), {names!r})
"""


def write(job: Handover) -> Written:
    usage, mesh = job.usage, job.mesh
    job.refuse("a pipeline, on pp: a PartitionSpec has no stages", usage.pipeline)
    job.refuse(
        f"shard groups of {job.shard_group} within a mesh axis: give the group an axis of its "
        "own, as the layout hybrid-sharded does",
        job.zero and job.shard_group != job.size(usage.storage or usage.data),
    )
    parameters = _checked(job, usage.parameters)
    parameters |= {a: parameters[n] for a, n in usage.graph.aliases.items() if n in parameters}
    tables = {"parameters": parameters}
    if job.zero and not usage.storage:
        sharded = {name: _with_zero(job, name, dims) for name, dims in parameters.items()}
        tables[("optimizer_state", "gradients", "parameters")[job.zero - 1]] = sharded
        tables |= {"optimizer_state": sharded} if job.zero == 2 else {}
    if buffers := _checked(job, usage.given("buffer")):
        tables["buffers"] = buffers
    tables["inputs"] = _checked(job, usage.given("input"), has_batch=True)
    if outputs := _checked(job, usage.read(_scattered), has_batch=True):
        tables["module_outputs"] = outputs
        job.note("Put module_outputs in jax.lax.with_sharding_constraint.")
    job.note(
        "Names and axes are those of the planned model: an nn.Linear has its weight as [out, in], "
        "so reverse the spec for a Flax kernel. XLA lays out all other tensors itself."
    )
    step: dict[str, Any] = {"micro_batches": job.micro_batches, "precision": job.precision}
    step |= {"recompute": job.recompute} if job.train else {}
    lines = [_HEAD.format(size=mesh.size, shape=mesh.shape, names=mesh.names)]
    lines += [f"{name} = {value!r}" for name, value in step.items()]
    for title, specs in tables.items():
        rows = [f"    {name!a}: P({_arguments(dims)})," for name, dims in specs.items()]
        lines += ["", f"{title} = {{", *rows, "}"]
    return Written({"mesh": dict(mesh.axes), **step, **tables}, "\n".join(lines))


def _scattered(usage: Usage) -> dict[str, TensorSpec]:
    """By module: an output that a reduction leaves sharded, where XLA would make it whole."""
    specs = usage.plan.specs
    return {
        move.module: specs[move.target]
        for move in usage.moves
        if any(
            axis in own for own in specs[move.target].dims for axis in specs[move.source].partial
        )
    }


def _checked(job: Handover, specs: Mapping[str, TensorSpec], has_batch: bool = False) -> _Specs:
    for name, spec in specs.items():
        if any(map(is_strided, spec.cuts)):
            job.refuse(f"{name} as {spec}: a shard is one run of an axis, not blocks or stripes")
        # The job has divided the batch.
        elif any(n % job.size(own) for n, own in [*zip(spec.shape, spec.dims)][has_batch:]):
            job.refuse(f"{name} as {spec}: its shards are equal, so pad it or keep it whole")
    return {name: spec.dims for name, spec in specs.items()}


def _with_zero(job: Handover, name: str, dims: tuple[Axes, ...]) -> tuple[Axes, ...]:
    """Each data axis goes on the first tensor axis that it divides, preferring a whole one."""
    graph, found = job.usage.graph, list(dims)
    shape = graph.values[graph.aliases.get(name, name)].shape
    for axis in job.usage.data:
        if any(axis in own for own in found) or not shape:
            continue
        fitting = [at for at, own in enumerate(found) if shape[at] % job.size((*own, axis)) == 0]
        if fitting:
            found[min(fitting, key=lambda at: bool(found[at]))] += (axis,)
        else:
            job.refuse(f"{name} of shape {list(shape)} in equal shards on {axis}, for ZeRO")
    return tuple(found)


def _arguments(dims: tuple[Axes, ...]) -> str:
    return ", ".join([ascii(own if len(own) > 1 else own[0] if own else None) for own in dims])
