"""Kernels made from factor notation in the YAML, with the same parts as handwritten ones."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from shardwise.engine.bind.binding import BindingError, bind_forward, bind_gradient, roles_of
from shardwise.engine.describe.description import Description
from shardwise.engine.describe.factors import shape_of
from shardwise.engine.describe.kernel import Kernel, Parameter
from shardwise.engine.describe.tensor import Tensor
from shardwise.engine.notation.description import describe
from shardwise.engine.notation.known import known_from
from shardwise.engine.notation.loops import Loops
from shardwise.engine.notation.parser import rule_arguments
from shardwise.engine.notation.resolve import read_notation
from shardwise.engine.notation.syntax import BATCH, Notation, Output, Pattern, names_in
from shardwise.engine.op import Op
from shardwise.schema import Schema

__all__: list[str] = []

_MAY_BE_NONE = ("DataType", "Place")


def is_notation(rule: str) -> bool:
    """Whether an `spmd_rule` is notation rather than a rule's name."""
    return any(mark in rule for mark in ">,;")


def notation_op(schema: Schema, rule: str, forward: Op | None = None) -> Op:
    """The op that the notation describes. A backward op is given its forward op's notation.

    Raises BindingError if the notation cannot be read, or does not fit.
    """
    if forward is None:
        return Op(schema, rule, NotationKernel(rule, schema, None))
    return Op(schema, rule, NotationKernel(rule, forward.schema, schema), forward)


def notation_of(kernel: Kernel[Any] | None) -> Notation | None:
    """The syntax tree behind an op's `kernel`, if any. A backward op has its forward op's."""
    return kernel.notation if isinstance(kernel, NotationKernel) else None


class NotationKernel(Kernel[...]):
    def __init__(self, text: str, forward: Schema, backward: Schema | None) -> None:
        self._made_from = (text, forward, backward)
        self.notation = read_notation(text, forward)
        rule = _Rule(self.notation, forward)
        names = [parameter.name for parameter in rule.parameters]

        def describe(*values: object, **named: object) -> Description:
            return rule.describe(None, **dict(zip(names, values)), **named)

        outputs = " ".join(key + "[]" * bool(o.length) for key, o in rule.outputs.items())
        super().__init__(describe, [text], grad=text, outputs=outputs, parameters=rule.parameters)
        if backward is None:
            bind_forward(forward, self)
            return
        seen, unseen = rule.check_backward(backward)
        described = partial(rule.describe, rule.with_gradient(backward))
        self.backward = _Declared(described, [*seen, *unseen])
        certain = [parameter.name for parameter in seen if not parameter.optional]
        self.recover = {
            name: _Declared(partial(rule.recover, name, certain), map(_required, certain))
            for name, *_ in unseen
        }
        bind_gradient(backward, forward, self)

    def __reduce__(self) -> tuple[Any, ...]:
        return NotationKernel, self._made_from

    def __repr__(self) -> str:
        return f"<rule {self._made_from[0]!r}>"


class _Declared:
    """A function whose parameters are only known once the YAML is read."""

    def __init__(self, function: Callable[..., Any], parameters: Iterable[Parameter]) -> None:
        self._function = function
        self.parameters = list(parameters)

    def __call__(self, /, *args: object, **keywords: object) -> Any:
        return self._function(*args, **keywords)


def _required(name: str) -> Parameter:
    return Parameter(name, "any")


class _Rule:
    """Notation, matched to the arguments of a forward op or of its backward op."""

    def __init__(self, notation: Notation, schema: Schema) -> None:
        self._notation, self._schema = notation, schema
        # Inputs and outputs meet in one namespace, where an in-place op may have a name twice.
        taken = {argument.name for argument in schema.args}
        self.outputs = {o.name + "'" * (o.name in taken): o for o in notation.outputs}
        self._patterns: dict[str, Pattern] = {t.name: t for t in notation.inputs} | {**self.outputs}
        self._placing = (*notation.position_attributes, *notation.flag_attributes)
        kinds = {t.name: "Tensor[]" if t.length else "Tensor" for t in notation.inputs}
        kinds |= dict.fromkeys((*notation.size_attributes, *notation.position_attributes), "int")
        self.parameters = [
            Parameter(a.name, kinds.get(a.name, "any"), a.optional or a.type in _MAY_BE_NONE)
            for a in rule_arguments(schema)
        ]

    def check_backward(self, backward: Schema) -> tuple[list[Parameter], list[Parameter]]:
        """What the backward op sees of the forward call, and the inputs to rebuild from that."""
        notation, patterns = self._notation, self._patterns
        is_optional = self._seen_by(backward)
        for name in self._placing:
            if name not in is_optional:
                raise BindingError(
                    f"the notation needs {name} to find the axes. Add it to {backward.name}'s args."
                )
        certain = [name for name in is_optional if not is_optional[name]]
        given = [patterns[name] for name in certain if name in patterns]
        known = known_from(notation, given, certain)
        batched = [tensor for tensor in notation.inputs if BATCH in names_in(tensor.axes)]
        if len(batched) > 1 or any(tensor.length for tensor in batched):
            known.sizes.discard(BATCH)  # an input may have been broadcast
        wanted = [t for t in notation.inputs if t in self.with_gradient(backward)]
        unseen = [tensor for tensor in wanted if tensor.name not in is_optional]
        for tensor in unseen:
            if not known.has_shape(tensor):
                name, is_broadcast = tensor.name, BATCH in known.open_factors(tensor)
                raise BindingError(
                    f"the notation cannot tell the shape of {name} from what {backward.name} is "
                    f"given. Add {name} to its args, and to no_need_buffer if it is not read"
                    + "; or write b* for a `...` that is never broadcast" * is_broadcast
                    + "."
                )
        for pattern in [patterns[name] for name in is_optional if name in patterns]:
            for run in known_from(notation, [*given, pattern], certain).open_runs(pattern):
                raise BindingError(
                    f"the notation cannot tell how many axes {run}* has from what {backward.name} "
                    "is given. Add an input that has it to its args, and to no_need_buffer."
                )
        seen = [Parameter(name, "any", optional) for name, optional in is_optional.items()]
        return seen, [_required(tensor.name) for tensor in unseen]

    def _seen_by(self, backward: Schema) -> dict[str, bool]:
        """The tensors and attributes that the backward op gets, and whether each may be absent."""
        args, outputs = self._schema.args, list(self.outputs)
        attributes = (*self._notation.size_attributes, *self._placing)
        is_optional: dict[str, bool] = {}
        for argument, role in zip(backward.args, roles_of(backward)[0]):
            if role.kind in ("output", "output_grad"):
                name = outputs[role.position]
            elif role.kind == "input" and role.position < len(args):
                name = args[role.position].name
            else:
                name = argument.name
            if name in (self._patterns if argument.is_tensor else attributes):
                is_optional[name] = argument.optional and is_optional.get(name, True)
        return is_optional

    def with_gradient(self, backward: Schema) -> list[Pattern]:
        roles, output_roles = roles_of(backward)
        names = [self._schema.args[at].name for kind, at in output_roles if kind == "input_grad"]
        return [
            *(self._patterns[name] for name in names if name in self._patterns),
            *(self._notation.outputs[at] for kind, at in roles if kind == "output_grad"),
        ]

    def describe(self, with_gradient: Collection[Pattern] | None, /, **given: Any) -> Description:
        return describe(self._notation, self._loops(given), given, with_gradient)

    def recover(self, name: str, sources: Sequence[str], *values: Any) -> Tensor | list[Tensor]:
        loops, pattern = self._loops(dict(zip(sources, values))), self._patterns[name]
        floating = [each for each in loops.given if "float" in each.tensor.dtype]
        # An output that is given a dtype, as statistics are, says the least about an input's.
        plain = [e for e in floating if not (isinstance(e.pattern, Output) and e.pattern.dtype)]
        dtype = (plain or floating)[-1].tensor.dtype if floating else "float32"
        if pattern.length:
            shapes = [shape_of(loops.dims(pattern, item)) for item in loops.items(pattern)]
            return [Tensor(f"{name}[{at}]", shape, dtype) for at, shape in enumerate(shapes)]
        return Tensor(name, shape_of(loops.dims(pattern, None)), dtype)

    def _loops(self, given: Mapping[str, Any]) -> Loops:
        values = [
            (p, given[key]) for key, p in self._patterns.items() if given.get(key) is not None
        ]
        return Loops(self._notation, values, given)
