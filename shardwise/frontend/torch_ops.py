"""Maps the calls of the operators that a registry's ops name as their `torch_op`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from shardwise.dtypes import is_floating
from shardwise.engine import Op
from shardwise.frontend.builder import Builder, Tensor, Unmappable
from shardwise.frontend.program import Symbol
from shardwise.schema import Argument

if TYPE_CHECKING:
    from shardwise.exchange.torch_operator import Operator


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

            self._found[target] = TorchOp(self._ops[target], Operator(self._ops[target].schema))
        return self._found.get(target)


class TorchOp:
    def __init__(self, op: Op, operator: Operator) -> None:
        self._op, self._operator = op, operator

    def expand(
        self, b: Builder, arguments: Mapping[str, Any], under_autocast: bool
    ) -> list[Tensor]:
        """Draft the op's call, from the operator's arguments by name."""
        op, parameters = self._op, self._operator.parameters
        if op.is_default:
            raise Unmappable(f"{op.name} has no spmd_rule")
        if self._operator.is_random:
            raise Unmappable("it draws random numbers, on which its shards would not agree")
        values = [arguments.get(each.name, each.default_value) for each in parameters]
        for parameter, value in list(zip(parameters, values))[len(op.schema.args) :]:
            if value is not parameter.default_value and value != parameter.default_value:
                raise Unmappable(f"it is given {parameter.name}, which {op.name} lacks")
        if under_autocast and self._operator.casts_inputs and is_floating(b.dtype):
            values = [_autocast(b, value) for value in values]
        return b.outputs(op.name, *map(self._converted, op.schema.args, values))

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


def _autocast(b: Builder, value: Any) -> Any:
    """A trace lacks the casts, and shows their dtype only in the result's."""
    if isinstance(value, list):
        return [_autocast(b, item) for item in value]
    is_cast = isinstance(value, Tensor) and value.dtype in ("float32", "float16", "bfloat16")
    return b.cast(value) if is_cast else value


def _target(torch_op: str) -> str:
    return torch_op.replace("::", ".") + ".default" * ("." not in torch_op)
