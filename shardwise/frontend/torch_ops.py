"""Maps the calls of the operators that a registry's ops name as their `torch_op`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

from shardwise.engine import Op
from shardwise.frontend.builder import Builder, Tensor, Unmappable
from shardwise.frontend.program import Symbol
from shardwise.schema import Argument

if TYPE_CHECKING:
    from shardwise.exchange.torch_operator import Operator

_AUTOCAST_TYPES = ("float32", "float16", "bfloat16")


class TorchOps:
    """PyTorch is imported, and an op's schema checked, when a program first calls its operator."""

    def __init__(self, ops: Iterable[Op]) -> None:
        named = [(op.schema.torch_op, op) for op in ops if op.forward is None]
        self._ops = {_target(name): op for name, op in named if name}
        self._found: dict[str, TorchOp] = {}

    def find(self, target: str) -> TorchOp | None:
        """`target` is as a program names it, such as `aten.outer.default`."""
        if target in self._ops and target not in self._found:
            from shardwise.exchange.torch_operator import Operator

            self._found[target] = _UsersOp(self._ops[target], Operator(self._ops[target].schema))
        return self._found.get(target)


class TorchOp:
    """An op whose `torch_op` is a call's operator."""

    def __init__(self, op: Op) -> None:
        self._op = op

    def expand(
        self, b: Builder, arguments: Mapping[str, Any], under_autocast: bool
    ) -> list[Tensor]:
        """Draft the op's call, from the operator's arguments by name."""
        op = self._op
        if op.is_default:
            raise Unmappable(f"{op.name} has no spmd_rule")
        values = self._values(arguments)
        if under_autocast and self._casts_inputs():
            values = [autocast(b, value) for value in values]
        return b.outputs(op.name, *map(self._converted, op.schema.args, values))

    def _values(self, arguments: Mapping[str, Any]) -> list[Any]:
        """An op of aten.yaml has ATen's names and defaults, so PyTorch need not be asked."""
        given = {"x" if name == "self" else name: value for name, value in arguments.items()}
        values = [
            given.pop(each.name, None if each.optional else each.default)
            for each in self._op.schema.args
        ]
        for name in [name for name, value in given.items() if value is not None]:
            raise Unmappable(f"it is given {name}, which {self._op.name} lacks")
        return values

    def _casts_inputs(self) -> bool:
        """Each of ATen's autocast policies casts to the dtype that the result then has."""
        return True

    def _converted(self, argument: Argument, value: Any) -> Any:
        items = value if isinstance(value, list) else [value]
        if argument.is_tensor:
            fits = all(isinstance(item, Tensor) for item in items)
            if not fits and not (value is None and argument.optional):
                raise Unmappable(f"{self._op.name} takes only tensors as {argument.name}")
        elif argument.type == "DataType" and isinstance(value, Symbol) and value.kind == "dtype":
            return value.name
        elif symbols := [item for item in items if isinstance(item, Symbol)]:
            raise Unmappable(f"an argument is {symbols[0].name}")
        elif len(items) == 1 and not argument.type.endswith(("[]", "Array")):
            return items[0]
        return value


class _UsersOp(TorchOp):
    def __init__(self, op: Op, operator: Operator) -> None:
        super().__init__(op)
        self._operator = operator

    def _values(self, arguments: Mapping[str, Any]) -> list[Any]:
        op, parameters = self._op, self._operator.parameters
        if self._operator.is_random:
            raise Unmappable("it draws random numbers, on which its shards would not agree")
        values = [arguments.get(each.name, each.default_value) for each in parameters]
        for parameter, value in list(zip(parameters, values))[len(op.schema.args) :]:
            if value is not parameter.default_value and value != parameter.default_value:
                raise Unmappable(f"it is given {parameter.name}, which {op.name} lacks")
        return values

    def _casts_inputs(self) -> bool:
        return self._operator.casts_inputs


def aten_op(target: str) -> TorchOp | None:
    """The op of aten.yaml that a program's call is of."""
    return _aten_ops().get(target) if target.startswith("aten.") else None


@cache
def _aten_ops() -> dict[str, TorchOp]:
    from shardwise.aten.registry import OPS

    return {_target(op.schema.torch_op): TorchOp(op) for op in OPS if op.schema.torch_op}


def autocast(b: Builder, value: Any) -> Any:
    """A trace lacks the casts, and shows their dtype only in the result's."""
    if isinstance(value, list):
        return [autocast(b, item) for item in value]
    is_cast = isinstance(value, Tensor) and value.dtype in _AUTOCAST_TYPES
    return b.cast(value) if is_cast and b.dtype in _AUTOCAST_TYPES else value


def _target(torch_op: str) -> str:
    return torch_op.replace("::", ".") + ".default" * ("." not in torch_op)
