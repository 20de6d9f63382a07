"""The PyTorch operator that an op's `torch_op` names: found, held against the YAML, and called."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from shardwise.errors import ShardingError, did_you_mean
from shardwise.schema import Argument, Output, Schema

__all__: list[str] = []

_INTEGERS = ("int", "int64_t", "Scalar(int)", "Scalar(int64_t)")
_REALS = ("float", "double", "Scalar(float)", "Scalar(double)")
# The YAML types that can stand for each of PyTorch's. The first is the one to suggest.
_TYPES: dict[str, tuple[str, ...]] = {
    "Tensor": ("Tensor",),
    "int": (*_INTEGERS, "Scalar"),
    "float": (*_REALS, "Scalar"),
    "number": ("Scalar", *_INTEGERS, *_REALS, "bool"),
    "bool": ("bool",),
    "str": ("str",),
    "ScalarType": ("DataType",),
    "List[Tensor]": ("Tensor[]",),
    "List[Optional[Tensor]]": ("Tensor[]",),
    "List[int]": ("int[]", "int64_t[]", "IntArray", *_INTEGERS),  # an integer is a list of one
    "List[float]": ("float[]", "double[]"),
    "List[number]": ("Scalar[]",),
    "List[bool]": ("bool[]",),
    "List[str]": ("str[]",),
}


class Operator:
    """Arguments match by position. The YAML may leave out the last ones, if they have defaults."""

    def __init__(self, schema: Schema) -> None:
        """Raises ShardingError if the operator is not defined, or is not what the YAML says."""
        self.schema, self.overload = schema, _overload(schema)
        theirs = self.overload._schema
        if problem := next(_differences(schema, theirs), None):
            others = _overloads(self.overload.overloadpacket)
            raise ShardingError(
                f"{schema.name} does not match its torch_op {theirs}: {problem}"
                + f". Its overloads are {others}" * ("," in others)
            )
        self.parameters: list[Any] = theirs.arguments
        self.is_random = torch.Tag.nondeterministic_seeded in self.overload.tags
        self.is_wrapped = [*map(_is_list_of_one, schema.args, self.parameters)]

    @property
    def casts_inputs(self) -> bool:
        """Whether `torch.library.register_autocast` has given it one dtype for all its inputs."""
        keys = torch._C.DispatchKey.AutocastCPU, torch._C.DispatchKey.AutocastCUDA
        is_own = self.overload.namespace != "aten"  # ATen's operators have several policies
        return is_own and any(map(self.overload.has_kernel_for_dispatch_key, keys))

    def __call__(self, values: Sequence[Any]) -> tuple[Any, ...]:
        """Each of the op's outputs, from all its arguments in order."""
        args, keywords = [], {}
        pairs = zip(self.schema.args, self.parameters, self.is_wrapped, values)
        for argument, parameter, is_wrapped, value in pairs:
            if argument.type == "DataType":
                value = value and getattr(torch, value)
            elif value is not None and (is_wrapped or isinstance(value, tuple)):
                value = [value] if is_wrapped else list(value)
            if parameter.kwarg_only:
                keywords[parameter.name] = value
            else:
                args.append(value)
        returned = self.overload(*args, **keywords)
        return tuple(returned) if len(self.schema.outputs) > 1 else (returned,)


def _is_list_of_one(argument: Argument, parameter: Any) -> bool:
    """Whether the YAML has one integer for a list, as `int axis` for a reduction's `dim`."""
    return argument.type in _INTEGERS and _type_of(parameter) == "List[int]"


def _overload(schema: Schema) -> Any:
    namespace, _, rest = str(schema.torch_op).partition("::")
    name, _, overload = rest.partition(".")
    packet = getattr(getattr(torch.ops, namespace), name, None)
    if not isinstance(packet, torch._ops.OpOverloadPacket):
        defined = torch._C._dispatch_get_all_op_names()
        known = {each.partition(".")[0] for each in defined if each.startswith(f"{namespace}::")}
        hint = did_you_mean(f"{namespace}::{name}", known) or (
            " Import the module that defines it first; on the command line, give --import MODULE."
        )
        raise ShardingError(f"{schema.name}: PyTorch has no operator {schema.torch_op}.{hint}")
    if (overload or "default") not in packet.overloads():
        raise ShardingError(
            f"{schema.name}: PyTorch has no operator {schema.torch_op}; name one of "
            + _overloads(packet)
        )
    return getattr(packet, overload or "default")


def _overloads(packet: Any) -> str:
    names = [f"{packet._qualified_op_name}.{each}" for each in packet.overloads()]
    return ", ".join(name.removesuffix(".default") for name in names)


def _differences(schema: Schema, theirs: Any) -> Iterator[str]:
    for parameter in theirs.arguments:
        if parameter.is_write:
            yield (
                f"it changes {parameter.name} in place, which neither a plan nor a rule can "
                "follow; name an operator that returns the new value"
            )
    names = [parameter.name for parameter in theirs.arguments]
    for argument, parameter in zip(schema.args, theirs.arguments):
        if argument.name != parameter.name and argument.name in names:
            yield f"the YAML has {argument.name} in the place of {parameter.name}; use its order"
        yield from _type_differences(argument, parameter)
        if argument.optional and not isinstance(parameter.type, torch.OptionalType):
            yield f"{argument.name} is optional in the YAML, but the operator needs it"
    for argument in schema.args[len(names) :]:
        yield f"it has no argument for {argument.name}; remove that from the YAML"
    for parameter in theirs.arguments[len(schema.args) :]:
        if not parameter.has_default_value():
            yield f"the YAML lacks {parameter.name}, which has no default; add it to `args`"
    if len(schema.outputs) != len(theirs.returns):
        yield f"it has {len(theirs.returns)} outputs, but the YAML declares {len(schema.outputs)}"
    for output, returned in zip(schema.outputs, theirs.returns):
        yield from _type_differences(output, returned)


def _type_differences(ours: Argument | Output, theirs: Any) -> Iterator[str]:
    accepted = _TYPES.get(_type_of(theirs), ())
    if ours.type not in accepted:
        advice = f"declare it as {accepted[0]}" if accepted else "the YAML has no such type"
        yield f"{ours.name} is {ours.type} in the YAML, but {_type_of(theirs)} there; {advice}"


def _type_of(parameter: Any) -> str:
    """Without what only concerns PyTorch: whether it may be None, or symbolic."""
    kind = parameter.real_type
    kind = kind.getElementType() if isinstance(kind, torch.OptionalType) else kind
    return str(kind).replace("SymInt", "int").replace("SymBool", "bool")
