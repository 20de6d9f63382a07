"""Turns sample calls into examples: calls with values, and what one device computes from them."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from shardwise import dtypes
from shardwise.engine import Op, Result, roles_of
from shardwise.engine.bind.arguments import Signature
from shardwise.engine.notation import notation_of
from shardwise.errors import ShardingError
from shardwise.mesh import Mesh
from shardwise.sim.arrays import Array, numpy_type
from shardwise.sim.labels import labelled, name_of, substituted, tensors_of
from shardwise.sim.ops import reference_of, run_whole, runs_in_torch
from shardwise.sim.reference import NoValues, takes_noise
from shardwise.sim.samples import Sample, SampleTensor, Values, default_values, fixed, integers
from shardwise.spec import TensorSpec
from shardwise.verify.calls.borrowed import borrowed
from shardwise.verify.calls.made_up import MadeUp, from_notation, made_up

__all__ = ["Example", "examples"]

Resizing = tuple[tuple[int, int], ...]  # sizes of a sample, and those that replace them

ONE_DEVICE = Mesh(a=1)


class Example(NamedTuple):
    op: Op
    arguments: dict[str, Any]  # in the op's order: arrays, lists of them, None and attributes
    specs: dict[str, TensorSpec]  # of the tensors, by label, on one device
    outputs: list[Any]  # in the op's order
    noise: Array | None = None
    forward: "Example | None" = None  # what a backward op's example is derived from

    @property
    def named_outputs(self) -> dict[str, Any]:
        return {output.name: value for output, value in zip(self.op.schema.outputs, self.outputs)}


def examples(op: Op, seed: int = 0) -> list[Example]:
    """An example for each of the op's samples."""
    made = [make_example(op, index, seed) for index in range(sample_count(op))]
    return [example for example in made if example is not None]


def sample_count(op: Op) -> int:
    """A backward op's own samples come first, and then its forward op's."""
    return len(samples_of(op)) + (sample_count(op.forward) if op.forward else 0)


def samples_of(op: Op) -> Sequence[Sample]:
    """Those of the op's reference; if it has none, calls that are made up from its notation."""
    return reference_of(op).samples or made_up_for(op).samples


def made_up_for(op: Op) -> MadeUp:
    declared = reference_of(op)
    return MadeUp([], []) if declared.samples or op.forward else _made_up(op, declared.function)


@lru_cache(maxsize=64)
def _made_up(op: Op, function: object) -> MadeUp:
    """`function` is only a key, as a reference may be declared again."""

    def refusal(sample: Sample) -> str | None:
        try:
            example = _from_sample(op, sample, seeded(op.name), (), False)
        except Exception as error:  # the reference is the user's code
            if isinstance(error, ShardingError) and runs_in_torch(op):
                raise  # no other call would do better
            return f"raises {type(error).__name__}: {error}"
        outputs = labelled(example.named_outputs.items()).values()
        has_nan = any(np.any(a != a) for a in outputs if not isinstance(a, NoValues))
        return "gives NaN" if has_nan else None

    notation = notation_of(op.kernel)
    calls = from_notation(op, notation) if notation else borrowed(op) if op.is_torch_op else ()
    return made_up(op, calls, reference_of(op).values, refusal)


def make_example(
    op: Op, index: int, seed: int, resizing: Resizing = (), ties: bool = False
) -> Example | None:
    """None if the op is a backward op, and the sample has no gradient.

    With `ties`, real tensors that may hold any numbers get only -1, 0 and 1.
    """
    rng = seeded(seed, op.name, index)
    own = samples_of(op)
    if index < len(own):
        is_skipped = op.forward and not own[index].differentiable
        return None if is_skipped else _from_sample(op, own[index], rng, resizing, ties)
    assert op.forward is not None
    index -= len(own)
    inherited = samples_of(op.forward)
    if index < len(inherited) and not inherited[index].differentiable:
        return None
    forward = make_example(op.forward, index, seed, resizing, ties)
    return forward and _derived(op, forward, rng)


def seeded(*parts: object) -> np.random.Generator:
    """The same numbers in every process, whatever else has been drawn."""
    return np.random.default_rng(crc32(" ".join(map(str, parts)).encode()))


def _from_sample(
    op: Op, sample: Sample, rng: np.random.Generator, resizing: Resizing, ties: bool
) -> Example:
    names = [argument.name for argument in op.schema.args]
    arguments: dict[str, Any] = dict(zip(names, op.bind(*sample.args, **sample.keywords)))
    declared = reference_of(op).values
    for argument in op.schema.args:
        value, values = arguments[argument.name], declared.get(argument.name)
        if argument.type == "Tensor" and value is not None:
            arguments[argument.name] = _described(value, values, dict(resizing))
        elif argument.type == "Tensor[]" and value is not None:
            arguments[argument.name] = [_described(item, values, dict(resizing)) for item in value]
    described = tensors_of(op, arguments)
    specs = {label: ONE_DEVICE.tensor(t.shape, dtype=t.dtype) for label, t in described.items()}
    arguments = _checked(op, substituted(arguments, specs))
    for label, tensor in described.items():
        coarse = integers(-1, 2) if ties and "float" in specs[label].dtype else None
        array = filled(specs[label], tensor.values or coarse, rng, arguments)
        arguments = substituted(arguments, {label: array})
    return completed(op, arguments, specs, rng)


def filled(
    spec: TensorSpec, values: Values | None, rng: np.random.Generator, call: Mapping[str, Any]
) -> Array:
    made = (values or default_values(spec.dtype)).make(rng, spec.shape, SimpleNamespace(**call))
    array = np.array(made, numpy_type(spec.dtype))
    if array.shape != spec.shape:
        raise ShardingError(f"the values made for {spec} have shape {list(array.shape)}")
    array.flags.writeable = False
    return array


def completed(
    op: Op,
    arguments: dict[str, Any],
    specs: dict[str, TensorSpec],
    rng: np.random.Generator,
    forward: Example | None = None,
) -> Example:
    """Draw the noise and compute the outputs."""
    noise = forward.noise if forward else None
    if noise is None and takes_noise(reference_of(op).function):
        drawn = _on_one_device(op, arguments, specs).noise
        noise = None if drawn is None else np.asarray(rng.random(drawn.shape))
    with np.errstate(all="ignore"):
        outputs = list(run_whole(op, arguments, noise).values())
    return Example(op, arguments, specs, outputs, noise, forward)


def _described(given: Any, declared: Values | None, resizing: Mapping[int, int]) -> SampleTensor:
    if isinstance(given, np.ndarray):
        dtype = "float32" if given.dtype == float else given.dtype.name
        return SampleTensor(given.shape, dtype, fixed(given))
    shape, named, own = given if isinstance(given, SampleTensor) else (given, None, None)
    values = own or declared
    dtype = named or (values.dtype if values else "float32")
    return SampleTensor(tuple([resizing.get(size, size) for size in shape]), dtype, values)


def _checked(op: Op, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """With each attribute in its declared type, as a local call has it."""
    return dict(zip(arguments, Signature(op.schema.args).check(list(arguments.values()))))


def _on_one_device(
    op: Op, arguments: Mapping[str, Any], specs: Mapping[str, TensorSpec]
) -> Result[Any, Any]:
    return op.infer(list(substituted(arguments, specs).values()), ONE_DEVICE)


def _derived(op: Op, forward: Example, rng: np.random.Generator) -> Example | None:
    """The backward call that follows a forward one."""
    roles, output_roles = roles_of(op.schema)
    names = list(forward.arguments)
    differentiated = {names[role.position] for role in output_roles if role.kind == "input_grad"}
    if not _any_floating([s for k, s in forward.specs.items() if name_of(k) in differentiated]):
        return None
    outputs = _outputs_as_arrays(forward)
    arguments: dict[str, Any] = {}
    known: dict[str, TensorSpec] = {}
    for argument, role in zip(op.schema.args, roles):
        name = argument.name
        if role.kind == "input":
            source = names[role.position]
            arguments[name] = forward.arguments[source]
            for label in (label for label in forward.specs if name_of(label) == source):
                known[name + label.removeprefix(source)] = forward.specs[label]
        elif op.schema.by_autograd and _is_exact(outputs[role.position]):
            arguments[name] = None
        elif role.kind != "other":
            arguments[name] = outputs[role.position]
        elif name in forward.arguments:
            arguments[name] = forward.arguments[name]
    arguments = dict(zip((argument.name for argument in op.schema.args), op.bind(**arguments)))
    floating = next(s.dtype for s in forward.specs.values() if dtypes.is_floating(s.dtype))
    specs = {
        label: known.get(label) or _spec_of(array, floating)
        for label, array in tensors_of(op, arguments).items()
    }
    seeds = {a.name for a, role in zip(op.schema.args, roles) if role.kind == "output_grad"}
    gradients = {label: spec for label, spec in specs.items() if name_of(label) in seeds}
    if seeds and not _any_floating(list(gradients.values())):
        return None
    declared = reference_of(op).values
    arrays = tensors_of(op, arguments) | {
        label: filled(spec, declared.get(name_of(label)), rng, arguments)
        for label, spec in gradients.items()
    }
    arguments = substituted(_checked(op, substituted(arguments, specs)), arrays)
    return completed(op, arguments, specs, rng, forward)


def _any_floating(specs: Sequence[TensorSpec]) -> bool:
    return any(dtypes.is_floating(spec.dtype) for spec in specs)


def _is_exact(output: Any) -> bool:
    return isinstance(output, np.ndarray) and output.dtype.kind not in "fc"


def _spec_of(array: Array, floating: str) -> TensorSpec:
    floating = "float32" if floating.startswith("complex") else floating
    dtype = floating if array.dtype.kind == "f" else array.dtype.name
    return ONE_DEVICE.tensor(array.shape, dtype=dtype)


def _outputs_as_arrays(example: Example) -> list[Any]:
    """The outputs, with zeros of the rule's shape for those without values."""
    outputs = example.named_outputs
    if not any(isinstance(value, NoValues) for value in labelled(outputs.items()).values()):
        return example.outputs
    answer = _on_one_device(example.op, example.arguments, example.specs).outputs
    return [_with_zeros(value, answer[name]) for name, value in outputs.items()]


def _with_zeros(value: Any, spec: Any) -> Any:
    if isinstance(value, list):
        return [_with_zeros(*pair) for pair in zip(value, spec or [None] * len(value))]
    if not isinstance(value, NoValues):
        return value
    if isinstance(spec, tuple):
        return [_with_zeros(value, item) for item in spec]
    if spec is None:
        return None
    shape = (spec.shape or ()) if value.shape is None else value.shape
    return np.zeros([max(size, 0) for size in shape], numpy_type(spec.dtype))
