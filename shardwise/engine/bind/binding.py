"""Matches an op's signature to a kernel's parameters: by position, or for gradients by role."""

from collections.abc import Callable, Sequence
from keyword import iskeyword
from typing import Any, NamedTuple

from shardwise.engine.describe.description import Description
from shardwise.engine.describe.kernel import Kernel, Parameter, Recovery, parameters_of
from shardwise.errors import ShardingError
from shardwise.schema import Argument, Schema

__all__ = ["BindingError", "Role", "roles_of"]

_INTEGERS = ("int", "int64_t", "Scalar", "Scalar(int)", "Scalar(int64_t)")
_ACCEPTED = {
    "Tensor": ("Tensor",),
    "Tensor[]": ("Tensor[]",),
    "int": _INTEGERS,
    "int[]": ("int[]", "int64_t[]", "IntArray"),
    "float": (*_INTEGERS, "float", "double", "Scalar(float)", "Scalar(double)"),
    "bool": ("bool",),
    "str": ("str", "DataType", "Place"),
}


class BindingError(ShardingError):
    """A rule that does not exist (`unknown`), or does not fit the op that names it."""

    def __init__(self, message: str, *, unknown: bool = False) -> None:
        super().__init__(message)
        self.unknown = unknown


class Role(NamedTuple):
    """What an argument or output of a backward op is to the forward op."""

    kind: str  # "input", "output", "output_grad", "input_grad", or "other"
    position: int = -1  # among the forward op's arguments or outputs


class ForwardBinding(NamedTuple):
    positions: tuple[int, ...]  # of the arguments that the kernel gets, in its order
    keywords: tuple[tuple[str, int], ...]
    sources: dict[str, int]  # the argument behind each parameter


class GradientBinding(NamedTuple):
    describe: Callable[..., Description]
    parameters: Sequence[Parameter]
    sources: dict[str, int]  # the argument behind each forward parameter that is seen
    seen_outputs: tuple[tuple[str, int], ...]  # a forward output, and it or its gradient
    recoveries: tuple[tuple[str, Recovery, tuple[str, ...]], ...]
    roles: tuple[Role, ...]
    differentiated: tuple[str, ...]  # the parameter that each output is the gradient of


def bind_forward(schema: Schema, kernel: Kernel[Any]) -> ForwardBinding:
    position_of = {argument.name: position for position, argument in enumerate(schema.args)}
    passed = position_of if schema.rule_params is None else schema.rule_params
    positions = [position_of[name] for name in passed if name in position_of]
    arguments = [schema.args[position] for position in positions]
    parameters = [parameter for parameter in kernel.parameters if not parameter.keyword_only]
    problem = _misfit(arguments, parameters, kernel) or _output_misfit(schema, kernel)
    if problem:
        takes = ", ".join(f"{parameter.name}: {parameter.kind}" for parameter in parameters)
        raise BindingError(
            f"{problem}. The rule takes ({takes}) and gives ({', '.join(kernel.outputs)}); "
            "change the op to match, or name another rule"
        )
    keywords = tuple(
        (parameter.name, position_of[parameter.name])
        for parameter in kernel.parameters
        if parameter.keyword_only and parameter.name in position_of
    )
    sources = {parameter.name: position for parameter, position in zip(parameters, positions)}
    return ForwardBinding(tuple(positions[: len(parameters)]), keywords, sources | dict(keywords))


def _misfit(arguments: list[Argument], parameters: list[Parameter], kernel: Kernel[Any]) -> str:
    for argument, parameter in zip(arguments, parameters):
        if not _fits(argument, parameter):
            return f"{argument.name} is {argument.type}, where the rule needs {parameter.kind}"
        if argument.optional and not parameter.optional:
            return f"{argument.name} is optional, but the rule needs it"
    for parameter in parameters[len(arguments) :]:
        if not parameter.has_default:
            return f"the op has no argument for the rule's {parameter.name}"
    for argument in arguments[len(parameters) :]:
        if argument.is_tensor or not kernel.ignores_extra_attributes:
            return f"the rule has no parameter for {argument.name}"
    return ""


def _fits(argument: Argument, parameter: Parameter) -> bool:
    return parameter.kind == "any" or argument.type in _ACCEPTED[parameter.kind]


def _output_misfit(schema: Schema, kernel: Kernel[Any]) -> str:
    if len(schema.outputs) > len(kernel.outputs):
        return f"the rule has no output for {schema.outputs[len(kernel.outputs)].name}"
    for output, name in zip(schema.outputs, kernel.outputs):
        if output.type.endswith("[]") != name.endswith("[]"):
            return f"the output {output.name} is {output.type}, where the rule gives {name}"
    return ""


def roles_of(schema: Schema) -> tuple[tuple[Role, ...], tuple[Role, ...]]:
    """The roles of a backward op's arguments and of its outputs, from its `forward:` line."""
    inputs, outputs = list(enumerate(schema.forward_args)), list(enumerate(schema.forward_outputs))
    of_argument = (
        {gradient_of(name): Role("output_grad", position) for position, name in outputs}
        | {name: Role("output", position) for position, name in outputs}
        | {name: Role("input", position) for position, name in inputs}
    )
    of_output = {gradient_of(name): Role("input_grad", position) for position, name in inputs}
    return (
        tuple(of_argument.get(argument.name, Role("other")) for argument in schema.args),
        tuple(of_output.get(output.name, Role("other")) for output in schema.outputs),
    )


def gradient_of(name: str) -> str:
    stem = name.removesuffix("_")
    return f"{stem if iskeyword(stem) else name}_grad"


def bind_gradient(schema: Schema, forward: Schema, kernel: Kernel[Any]) -> GradientBinding:
    parameter_at = {at: name for name, at in bind_forward(forward, kernel).sources.items()}
    roles, output_roles = roles_of(schema)
    attributes = {p.name: p for p in kernel.parameters if not p.kind.startswith("Tensor")}
    sources: dict[str, int] = {}
    seen_outputs = []
    for position, (argument, role) in enumerate(zip(schema.args, roles)):
        if role.kind == "input" and role.position in parameter_at:
            sources[parameter_at[role.position]] = position
        elif role.kind in ("output", "output_grad") and role.position < len(kernel.outputs):
            seen_outputs.append((kernel.outputs[role.position].removesuffix("[]"), position))
        elif argument.is_tensor and role.kind != "input":
            raise BindingError(
                f"{argument.name} is no input or output of {forward.name}, nor the gradient of an "
                "output; use a name from the forward line"
            )
        elif argument.name in attributes and _fits(argument, attributes[argument.name]):
            sources.setdefault(argument.name, position)

    differentiated = []
    for output, role in zip(schema.outputs, output_roles):
        if role.position not in parameter_at:
            raise BindingError(
                f"{output.name} is not the gradient of an input of {forward.name}; "
                "name it <input>_grad, after the forward line"
            )
        differentiated.append(parameter_at[role.position])

    known = {*sources, *(name for name, _ in seen_outputs)}
    recoveries = _recoveries(kernel, known)
    own = None if schema.by_autograd else kernel.backward
    parameters = parameters_of(own) if own else kernel.parameters
    needed = [p.name for p in parameters if not p.has_default and not p.optional]
    for name in (*needed, *differentiated):
        if name not in known:
            raise BindingError(
                f"the rule cannot tell {name} from what {schema.name} is given; add it to args "
                "(and to no_need_buffer, if only its shape is read)"
            )
    return GradientBinding(
        own or kernel.describe,
        parameters,
        sources,
        tuple(seen_outputs),
        recoveries,
        roles,
        tuple(differentiated),
    )


def _recoveries(
    kernel: Kernel[Any], known: set[str]
) -> tuple[tuple[str, Recovery, tuple[str, ...]], ...]:
    """The ways to rebuild what is not known. Each adds its name to `known`."""
    chosen = []
    for name, ways in kernel.recover.items():
        for way in [ways] if callable(ways) else ways:
            needs = tuple(parameter.name for parameter in parameters_of(way))
            if name not in known and known.issuperset(needs):
                chosen.append((name, way, needs))
                known.add(name)
    return tuple(chosen)
