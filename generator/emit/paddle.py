"""The target paddle: InferSpmd functions in C++, for the rules that are in notation."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count

from shardwise.dtypes import is_floating
from shardwise.engine import BindingError
from shardwise.engine.bind.binding import roles_of
from shardwise.engine.notation import Notation, notation_of
from shardwise.engine.notation.kernel import NotationKernel
from shardwise.engine.notation.parser import rule_arguments
from shardwise.engine.notation.syntax import Output, names_in
from shardwise.schema import Argument, Schema

from ..model import BoundOp, Selection
from .python import Package

# As Paddle's generated API passes them. It unwraps an IntArray first.
_BY_VALUE = {name: name for name in ("int", "int64_t", "float", "double", "bool")}
_BY_VALUE["DataType"] = "phi::DataType"
_BY_REFERENCE = {
    "Tensor": "DistMetaTensor",
    "str": "std::string",
    "Scalar": "phi::Scalar",
    "IntArray": "std::vector<int64_t>",
    "Place": "phi::Place",
}


@dataclass(frozen=True)
class Parameter:
    name: str  # in C++; a prefix keeps it from being a keyword or a macro
    type: str
    use: str  # the method of `Call` that takes it; empty if the rule does not read it
    key: str  # its name in the notation
    is_optional: bool = False
    is_unread: bool = False

    @property
    def is_tensor(self) -> bool:
        return "DistMetaTensor" in self.type


@dataclass(frozen=True)
class Function:
    name: str
    direction: str  # "forward", "reverse" or "gradient"
    parameters: list[Parameter]  # tensors first, as Paddle requires
    gradients: tuple[str, ...] = ()  # the inputs of the forward op that get one


@dataclass(frozen=True)
class PaddleOp:
    op: BoundOp
    notation: Notation
    notation_name: str  # of the function that builds it; a backward op uses its forward op's
    linear: list[tuple[str, ...]]  # the notation's groups that hold whatever the dtypes are
    functions: list[Function]  # forward and reverse, or the gradient


def select(package: Package) -> Selection[PaddleOp]:
    ops = {function.op.name: function.op for function in package.functions}
    stems = _stems(name for name, op in ops.items() if op.is_notation)
    selection: Selection[PaddleOp] = Selection([], {})
    for name, op in ops.items():
        notation = notation_of(op.kernel)
        if notation is None:
            cause = "only a rule in notation can be written in C++, not one in Python"
            selection.left_out[name] = cause if op.kernel else "it needs a rule in notation"
            continue
        try:
            functions = (
                [_gradient(op, ops[op.forward].schema, notation, stems[name])]
                if op.forward
                else _forward_and_reverse(op.schema, notation, stems[name])
            )
        except BindingError as error:
            selection.left_out[name] = f"Paddle passes a rule only its kernel.param, and so {error}"
            continue
        linear = [group for group in notation.linear if _holds_for_any_dtypes(group, notation)]
        notation_name = f"{stems[op.forward or name]}Notation"
        selection.ops.append(PaddleOp(op, notation, notation_name, linear, functions))
    return selection


def _stems(names: Iterable[str]) -> dict[str, str]:
    """`layer_norm` gives LayerNorm. Of two names that give one stem, the later gets a number."""
    stems: dict[str, str] = {}  # the op's name, by stem
    for name in names:
        stem = "".join(word[:1].upper() + word[1:] for word in name.split("_"))
        numbered = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
        stems[next(each for each in numbered if each not in stems)] = name
    return {name: stem for stem, name in stems.items()}


def _forward_and_reverse(schema: Schema, notation: Notation, stem: str) -> list[Function]:
    arguments = rule_arguments(schema)
    inputs = [_tensor(a, "Input", a.name) for a in arguments if a.is_tensor]
    outputs = [
        Parameter(f"wanted_{o.name}", _cpp_type(o.type), "Output", o.name, is_optional=True)
        for o in schema.outputs
    ]
    attributes = [_attribute(a, a.name, notation) for a in arguments if not a.is_tensor]
    return [
        Function(f"{stem}InferSpmd", "forward", inputs + attributes),
        Function(f"{stem}InferSpmdReverse", "reverse", inputs + outputs + attributes),
    ]


def _gradient(op: BoundOp, forward: Schema, notation: Notation, stem: str) -> Function:
    schema = op.schema._replace(args=tuple(rule_arguments(op.schema)))
    if schema.args != op.schema.args:
        NotationKernel(op.rule or "", forward, schema)  # raises if these are too few
    roles, output_roles = roles_of(schema)
    parameters = []
    for argument, (kind, position) in zip(schema.args, roles):
        if kind in ("output", "output_grad"):
            use, key = "Output" + "Gradient" * (kind != "output"), forward.outputs[position].name
        else:
            is_input = kind == "input" and position < len(forward.args)
            use, key = "Input", forward.args[position].name if is_input else argument.name
        is_unread = kind != "output_grad" and argument.name in schema.no_need_buffer
        parameters.append(
            _tensor(argument, use, key, is_unread)
            if argument.is_tensor
            else _attribute(argument, key, notation, is_backward=True)
        )
    parameters.sort(key=lambda parameter: not parameter.is_tensor)
    gradients = tuple(forward.args[position].name for _, position in output_roles)
    return Function(f"{stem}InferSpmd", "gradient", parameters, gradients)


def _tensor(argument: Argument, use: str, key: str, is_unread: bool = False) -> Parameter:
    name, type_name = f"arg_{argument.name}", _cpp_type(argument.type)
    return Parameter(name, type_name, use, key, argument.optional, is_unread)


def _attribute(
    argument: Argument, key: str, notation: Notation, *, is_backward: bool = False
) -> Parameter:
    use = ""
    if key in notation.size_attributes:
        use = "Size"
    elif key in (*notation.position_attributes, *notation.flag_attributes):
        use = "Attribute"
    elif not is_backward and notation.linear and any(key in o.dtype_from for o in notation.outputs):
        use = "Dtype"
    return Parameter(f"arg_{argument.name}", _cpp_type(argument.type), use, key)


def _cpp_type(type_name: str) -> str:
    if type_name in _BY_VALUE:
        return _BY_VALUE[type_name]
    item = type_name.removesuffix("[]").partition("(")[0]
    cpp = (_BY_VALUE | _BY_REFERENCE)[item]
    return f"const std::vector<{cpp}>&" if type_name.endswith("[]") else f"const {cpp}&"


def _holds_for_any_dtypes(group: tuple[str, ...], notation: Notation) -> bool:
    """Paddle's static graph tells a rule no dtypes, and no integer is linear in a floating input.

    So which outputs a pending sum reaches must be clear without them.
    """
    sources = {(output.dtype, output.dtype_from) for output in notation.outputs}
    # Outputs of one dtype are all floating with the group, or its clause would say nothing.
    if len(sources) == 1 and notation.outputs[0].dtype is None:
        return True
    return all(_reach_is_certain(group, output, notation) for output in notation.outputs)


def _reach_is_certain(group: tuple[str, ...], output: Output, notation: Notation) -> bool:
    inputs = {tensor.name: tensor for tensor in notation.inputs}
    read = [n for n in group if names_in(inputs[n].axes).isdisjoint(output.independent_of)]
    if not read or output.dtype:
        return not read or is_floating(output.dtype or "")
    # It is floating if the input that it takes its dtype from is. `Call` sees to an attribute.
    sources = [name for name in output.dtype_from if name in inputs] or [*inputs][:1]
    return any(name in read and not inputs[name].optional for name in sources)
