"""Checks an answer that comes from elsewhere, such as another system's rules."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from shardwise.engine import LocalCall, Op, roles_of
from shardwise.engine.bind.arguments import Signature
from shardwise.errors import ShardingError
from shardwise.sim.compare import Mismatch, quiet
from shardwise.sim.labels import labelled, name_of, substituted, tensors_of
from shardwise.sim.ops import DeviceWork, device_work_of, reference_of
from shardwise.sim.reference import NoValues
from shardwise.sim.samples import Values, fixed, integers
from shardwise.spec import TensorSpec
from shardwise.verify.calls.examples import ONE_DEVICE, Example, completed, filled, seeded
from shardwise.verify.calls.layouts import Layouts, on_mesh
from shardwise.verify.checks.trial import Trial

__all__ = ["check_answer"]

_SHAPES = ("shape", "target_shape")


def check_answer(
    op: Op,
    arguments: Mapping[str, Any],
    outputs: Mapping[str, Any],
    *,
    variants: Collection[str] = (),
    local_attributes: Collection[str] = _SHAPES,
    seed: int = 0,
) -> str | None:
    """What is wrong with an answer, or None if it is sound.

    Each device runs the plain op on its shards, with only `local_attributes` made local.

    arguments: by name: the specs that the answer requires, and the attributes.
    outputs:   by name: the specs that it gives. Outputs that are left out are not checked.
    variants:  those that a device may run instead, where our own rule has it do so. With
               "slices" among them, it may also read its slice of a replicated input.
    """
    names = [argument.name for argument in op.schema.args]
    given = dict(zip(names, Signature(op.schema.args).check(op.bind(**arguments))))
    inputs, promised = tensors_of(op, given), labelled(outputs.items())
    unknown = outputs.keys() - {output.name for output in op.schema.outputs}
    if unknown or not promised:
        known = ", ".join(output.name for output in op.schema.outputs)
        raise ShardingError(f"{op.name}: give the spec of one or more of its outputs ({known})")
    whole = substituted(given, {k: on_mesh(spec, ONE_DEVICE) for k, spec in inputs.items()})
    with quiet():
        trial = _trial(op, tuple(tuple(v) if type(v) is list else v for v in whole.values()), seed)
        problems = []
        for work in _alternatives(trial.example, given, promised, variants, local_attributes):
            try:
                _run(trial, work, inputs, promised)
            except Mismatch as mismatch:
                problems.append(str(mismatch))
            else:
                return None
    return problems[0]


def _run(trial: Trial, work: DeviceWork, inputs: Layouts, outputs: Layouts) -> None:
    shards = trial.run(work, inputs)
    for label, spec in outputs.items():
        trial.compare(label, shards.get(label), spec)


def _alternatives(
    example: Example,
    arguments: Mapping[str, Any],
    outputs: Layouts,
    variants: Collection[str],
    local_attributes: Collection[str],
) -> Iterator[DeviceWork]:
    """What the devices may do. The answer is sound if one of these gives it."""
    op, first = example.op, next(iter(outputs.values()))
    attributes = {a.name: arguments[a.name] for a in op.schema.args if not a.is_tensor}
    ours = _our_work(op, arguments, first)
    if ours and all(_is_allowed(c, attributes, variants, local_attributes) for c in ours.calls):
        yield ours

    noise = None
    if example.noise is not None:
        like = (s for s in outputs.values() if s.shape == example.noise.shape)
        noise = next(like, first.mesh.tensor(example.noise.shape)).replace(partial=())
    shapes = [name for name in _SHAPES if name in local_attributes and attributes.get(name)]
    calls = [
        (
            LocalCall(op.name, attributes | dict.fromkeys(shapes, first.local_shape(device)))
            if shapes and op.forward is None
            else LocalCall(op.name, attributes)
        )
        for device in range(first.mesh.size)
    ]
    unread = op.schema.no_need_buffer
    blanks = {k: spec for k, spec in tensors_of(op, arguments).items() if name_of(k) in unread}
    yield DeviceWork(calls, outputs, (), noise, blanks)


def _our_work(op: Op, arguments: Mapping[str, Any], output: TensorSpec) -> DeviceWork | None:
    """Our rule's local calls, if it would leave the inputs sharded as they are."""
    inputs = {k: spec.replace(partial=()) for k, spec in tensors_of(op, arguments).items()}
    with suppress(ShardingError):
        answer = op.infer(list(substituted(arguments, inputs).values()), output.mesh)
        if all(spec.cuts == inputs[k].cuts for k, spec in labelled(answer.inputs).items()):
            return device_work_of(op, answer)
    return None


def _is_allowed(
    call: LocalCall, plain: Mapping[str, Any], variants: Collection[str], local: Collection[str]
) -> bool:
    changed = [name for name, value in call.attributes.items() if value != plain[name]]
    return (
        (call.variant is None or call.variant in variants)
        and ("slices" in variants or not (call.slices or call.pads))
        and all(name in local for name in changed)
    )


@lru_cache(maxsize=4)
def _trial(op: Op, args: tuple[Any, ...], seed: int) -> Trial:
    arguments = {argument.name: value for argument, value in zip(op.schema.args, args)}
    try:
        return Trial(_example(op, arguments, seeded(seed, op.name)), seed)
    except (ValueError, LookupError, AttributeError) as error:
        raise ShardingError(f"{op.name}: the call fails even on one device: {error}") from error


def _example(op: Op, arguments: dict[str, Any], rng: np.random.Generator) -> Example:
    """Values for a call of any shapes."""
    specs, declared = tensors_of(op, arguments), reference_of(op).values
    inherited = _from_forward(op, arguments, rng) if op.forward else {}
    for label, spec in specs.items():
        values = inherited.get(label) or declared.get(name_of(label))
        arguments = substituted(arguments, {label: filled(spec, values, rng, arguments)})
    return completed(op, arguments, specs, rng)


def _from_forward(op: Op, arguments: dict[str, Any], rng: np.random.Generator) -> dict[str, Values]:
    """The tensors of a backward call that its forward call decides, as far as that is known."""
    assert op.forward is not None
    schema = op.forward.schema
    roles = dict(zip(arguments, roles_of(op.schema)[0]))
    source = {n: schema.args[r.position].name for n, r in roles.items() if r.kind == "input"}
    seen = {source[name]: arguments[name] for name in source}
    try:
        call = dict(zip([a.name for a in schema.args], op.forward.bind(**seen)))
        forward = _example(op.forward, call, rng)
    except (TypeError, ValueError, LookupError, AttributeError):
        return _declared_for_forward(op, arguments, source, rng)
    known = [(name, forward.arguments[source[name]]) for name in source]
    known += [(n, forward.outputs[r.position]) for n, r in roles.items() if r.kind == "output"]
    specs = tensors_of(op, arguments)
    return {
        label: fixed(array)
        for label, array in labelled(known).items()
        if label in specs and not isinstance(array, NoValues) and array.shape == specs[label].shape
    }


def _declared_for_forward(
    op: Op, arguments: Mapping[str, Any], source: Mapping[str, str], rng: np.random.Generator
) -> dict[str, Values]:
    """The forward op's ways to make values. An input that is not seen is shaped like an output."""
    assert op.forward is not None
    specs, declared = tensors_of(op, arguments), reference_of(op.forward).values
    like = next((spec for label, spec in specs.items() if name_of(label) not in source), None)
    call = {a.name: like if a.is_tensor else a.default for a in op.forward.schema.args}
    call |= {source[name]: arguments[name] for name in source}
    found = {}
    for label, spec in specs.items():
        name = name_of(label)
        if source.get(name) in declared:
            found[label] = fixed(filled(spec, declared[source[name]], rng, call))
        elif name not in source and "int" in spec.dtype and name not in reference_of(op).values:
            found[label] = integers(0, 2)  # an output that is a mask or an index
    return found
