"""An op's signature joined to its rule: checks a call, and binds the rule to it once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from typing import Any, Self

from shardwise.engine.bind import keys
from shardwise.engine.bind.arguments import Signature
from shardwise.engine.bind.binding import (
    ForwardBinding,
    GradientBinding,
    bind_forward,
    bind_gradient,
)
from shardwise.engine.bind.forward import ForwardRule
from shardwise.engine.bind.freeze import undescribed
from shardwise.engine.bind.instance import Instance
from shardwise.engine.describe.kernel import Kernel
from shardwise.engine.describe.tensor import Tensor
from shardwise.memo import Memo
from shardwise.schema import Argument, Schema

__all__: list[str] = []

instances: Memo[Instance] = Memo(1 << 11)


class Declaration:
    """The part of an `Op` that needs no mesh."""

    def __init__(
        self,
        schema: Schema,
        rule: str | None = None,
        kernel: Kernel[Any] | None = None,
        forward: Self | None = None,
    ) -> None:
        self.name = schema.name
        self.schema = schema
        self.rule = rule  # the `spmd_rule` that the YAML names
        self.kernel = kernel
        self.forward = forward  # for a backward op
        self.backward: Self | None = None  # set by the registry
        self.autograd: Self | None = None  # likewise: the backward op of a `torch_op` by autograd

    def _instance(self, args: tuple[Any, ...]) -> Instance:
        """The rule for these checked arguments."""
        if not keys.is_plain(args):
            return self._run_rule(args)
        key = self._instance_key(self, *args)
        return instances.get(key) or instances.keep(key, self._run_rule(args))

    def _run_rule(self, args: tuple[Any, ...]) -> Instance:
        try:
            return self._instantiate(args)
        except KeyError as error:
            if error.args and isinstance(error.args[0], Tensor):
                raise undescribed(error.args[0]) from error
            raise

    @cached_property
    def _instantiate(self) -> Callable[[tuple[Any, ...]], Instance]:
        binding = self._binding
        if isinstance(binding, GradientBinding):
            from shardwise.engine.bind.gradient import gradient_instance

            slots = tuple(zip(self._tensor_positions, self._tensor_names))
            return partial(gradient_instance, self.schema, binding, slots)
        assert self.kernel is not None and binding is not None
        return ForwardRule(self.schema, self.kernel, binding).instance

    @property
    def _direction(self) -> str:
        return "forward" if self.forward is None else "gradient"

    @cached_property
    def _instance_key(self) -> Callable[..., object]:
        return _key_function(keys.types_of(self.schema.args))

    @cached_property
    def _binding(self) -> ForwardBinding | GradientBinding | None:
        if self.kernel is None:
            return None
        if self.forward is None:
            return bind_forward(self.schema, self.kernel)
        return bind_gradient(self.schema, self.forward.schema, self.kernel)

    @cached_property
    def _argument_of(self) -> dict[str, str]:
        """The op's name for each of the rule's parameters."""
        sources = self._binding.sources if self._binding else {}
        return {name: self.schema.args[at].name for name, at in sources.items()}

    @cached_property
    def _signature(self) -> Signature:
        # A Scalar may be any number, but a rule that takes it for an axis needs an integer.
        arguments = list(self.schema.args)
        if self.kernel is not None and self._binding is not None:
            for parameter in self.kernel.parameters:
                at = self._binding.sources.get(parameter.name)
                if at is not None and parameter.kind == "int":
                    arguments[at] = arguments[at]._replace(type="int")
        return Signature(arguments)

    @cached_property
    def _output_signature(self) -> Signature:
        types = {"Tensor": "Tensor", "Tensor[]": "Tensor?[]"}
        return Signature([Argument(o.name, types[o.type], None, True) for o in self.schema.outputs])

    @cached_property
    def _tensor_positions(self) -> tuple[int, ...]:
        return tuple(at for at, argument in enumerate(self.schema.args) if argument.is_tensor)

    @cached_property
    def _tensor_names(self) -> tuple[str, ...]:
        return tuple(self.schema.args[at].name for at in self._tensor_positions)

    @cached_property
    def _output_names(self) -> tuple[str, ...]:
        return tuple(output.name for output in self.schema.outputs)


@cache
def _key_function(types: Sequence[str]) -> Callable[..., object]:
    text = f"lambda op, {keys.parameters_text(types)}: (op, {keys.key_text(types, keys.SHAPE)})"
    return eval(text, keys.NAMES)  # type: ignore[no-any-return]
