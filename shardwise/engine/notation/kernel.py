"""Kernels made from factor notation in the YAML, with the same parts as handwritten ones."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from shardwise.engine.bind.binding import BindingError, bind_forward, bind_gradient, roles_of
from shardwise.engine.describe.description import Description, Out, linear
from shardwise.engine.describe.factors import shape_of
from shardwise.engine.describe.kernel import Kernel, Parameter
from shardwise.engine.describe.tensor import Tensor
from shardwise.engine.notation.loops import Loops
from shardwise.engine.notation.parser import BATCH, Axes, NotationError, parse_notation
from shardwise.engine.op import Op
from shardwise.schema import Schema

__all__: list[str] = []

_SIZE_TYPES = ("int", "int64_t", "Scalar(int)", "Scalar(int64_t)")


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


class NotationKernel(Kernel[...]):
    def __init__(self, text: str, forward: Schema, backward: Schema | None) -> None:
        self._made_from = (text, forward, backward)
        rule = _Rule(text, forward)
        names = [parameter.name for parameter in rule.parameters]

        def describe(*values: object) -> Description:
            return rule.describe(**dict(zip(names, values)))

        super().__init__(
            describe, [text], grad=text, outputs=" ".join(rule.outputs), parameters=rule.parameters
        )
        if backward is None:
            rule.check_forward()
            bind_forward(forward, self)
            return
        seen, unseen = rule.check_backward(backward)
        self.backward = _Declared(rule.describe, [*seen, *unseen])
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
    """Notation, matched to a forward op's signature."""

    def __init__(self, text: str, schema: Schema) -> None:
        self._schema = schema
        by_name = {argument.name: argument for argument in schema.args}
        passed = by_name if schema.rule_params is None else schema.rule_params
        args = [by_name[name] for name in passed if name in by_name]
        for name, kind, *_ in (*args, *schema.outputs):
            if kind == "Tensor[]":
                message = f"notation cannot describe the list {name}. Write the rule in Python."
                raise NotationError(message, (0, len(text)))
        inputs = [argument.name for argument in args if argument.is_tensor]
        self._notation = parse_notation(text, inputs, [output.name for output in schema.outputs])
        # Inputs and outputs meet in one namespace, where an in-place op may have a name twice.
        self.outputs = {n + "'" * (n in by_name): n for n in self._notation.outputs}
        self._axes = self._notation.inputs | {
            key: self._notation.outputs[name] for key, name in self.outputs.items()
        }
        factors = self._notation.spans
        self._sized = [a.name for a in args if a.type in _SIZE_TYPES and a.name in factors]
        kinds = dict.fromkeys(inputs, "Tensor") | dict.fromkeys(self._sized, "int")
        self.parameters = [Parameter(a.name, kinds.get(a.name, "any"), a.optional) for a in args]
        self._held = _factors(self._notation.inputs.values())
        # A factor that no input has is new, and no device could make just a part of it.
        self._kinds = {
            name: self._notation.kinds.get(name, "free") if name in self._held else "whole"
            for name in factors
        }

    def check_forward(self) -> None:
        notation = self._notation
        known = self._determined([p.name for p in self.parameters if not p.optional])
        for factor, span in notation.spans.items():
            lacking = [n for n, axes in notation.outputs.items() if factor not in _factors([axes])]
            if lacking and factor in self._held and factor not in notation.kinds:
                raise NotationError(
                    f"{lacking[0]} lacks the factor {factor}. Add `; sum {factor}` (or max, min, "
                    f"avg...) if it is reduced that way, or else `; whole {factor}`.",
                    span,
                )
            if factor not in known and factor in _factors(notation.outputs.values()):
                raise NotationError(
                    f"no required input tells the size of {factor}. Give it an axis of its own, "
                    "or name it, or the other factors of its axis, after an integer attribute.",
                    span,
                )

    def check_backward(self, backward: Schema) -> tuple[list[Parameter], list[Parameter]]:
        """What the backward op sees of the forward call, and the inputs to rebuild from that."""
        args, outputs = self._schema.args, list(self.outputs)
        roles, output_roles = roles_of(backward)
        is_optional: dict[str, bool] = {}
        for argument, role in zip(backward.args, roles):
            if role.kind in ("output", "output_grad"):
                name = outputs[role.position]
            elif role.kind == "input" and role.position < len(args):
                name = args[role.position].name
            else:
                name = argument.name
            if name in (self._axes if argument.is_tensor else self._sized):
                is_optional[name] = argument.optional and is_optional.get(name, True)
        wanted = [args[role.position].name for role in output_roles if role.kind == "input_grad"]
        unseen = [name for name in wanted if name in self._axes and name not in is_optional]
        known = self._determined([name for name in is_optional if not is_optional[name]])
        if sum((BATCH,) in axes for axes in self._notation.inputs.values()) > 1:
            known.discard(BATCH)  # an input may have been broadcast
        for name in unseen:
            if not _factors([self._axes[name]]) <= known:
                raise BindingError(
                    f"the notation cannot tell the shape of {name} from what {backward.name} is "
                    f"given. Add {name} to its args, and to no_need_buffer if it is not read."
                )
        seen = [Parameter(name, "any", optional) for name, optional in is_optional.items()]
        return seen, list(map(_required, unseen))

    def describe(self, /, **given: Any) -> Description:
        notation = self._notation
        loops = self._loops(given)
        inputs = {
            given[name]: loops.dims(axes, given[name])
            for name, axes in notation.inputs.items()
            if given.get(name) is not None
        }
        outputs = [
            Out(loops.dims(axes), notation.dtypes.get(name))
            for name, axes in notation.outputs.items()
        ]
        outputs[0] = outputs[0]._replace(plus=given.get(notation.plus or ""))
        groups = [[given[name] for name in group if given.get(name)] for group in notation.linear]
        return Description(
            inputs,
            outputs,
            carries=[linear(*group) for group in groups],
            local=lambda shard: {name: shard.size(loops.named[name]) for name in self._sized},
            # A device's share of a gradient needs nothing of the other devices only for a sum.
            gradient_whole=[f for f in loops.factors() if f.reduction not in (None, "sum")],
        )

    def recover(self, name: str, sources: Sequence[str], *values: Any) -> Tensor:
        shape = shape_of(self._loops(dict(zip(sources, values))).dims(self._axes[name]))
        dtypes = [value.dtype for value in values if isinstance(value, Tensor)]
        return Tensor(name, shape, next((d for d in reversed(dtypes) if "float" in d), "float32"))

    def _loops(self, given: Mapping[str, Any]) -> Loops:
        tensors = [(given[name], axes) for name, axes in self._axes.items() if given.get(name)]
        attributes = {name: given[name] for name in self._sized if name in given}
        return Loops(tensors, attributes, self._kinds)

    def _determined(self, names: Collection[str]) -> set[str]:
        """The factors whose sizes follow from these tensors and attributes."""
        known = set(self._sized).intersection(names)
        axes = [axis for name in names for axis in self._axes.get(name, ())]
        while found := [new for axis in axes if len(new := _factors([(axis,)]) - known) == 1]:
            known.update(*found)
        return known


def _factors(tensors: Iterable[Axes]) -> set[str]:
    return {word for axes in tensors for axis in axes for word in axis if not word.isdecimal()}
