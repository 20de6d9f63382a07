"""Reads PyTorch's symbolic sizes, and the guards under which a trace with them holds."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeGuard

import sympy

from shardwise.frontend.folding.folded import Folded, Replay, Span
from shardwise.frontend.program import Call, all_calls
from shardwise.frontend.symbolic.sizes import BATCH, SEQ, Expression, Sizes, fixed
from shardwise.frontend.symbolic.trace import may_be_lone

# Our function for each of SymPy's and PyTorch's, by the name of its class.
_FUNCTIONS = {
    "Add": "+",
    "Mul": "*",
    "FloorDiv": "//",
    "CleanDiv": "//",
    "IntTrueDiv": "/",
    "Mod": "%",
    "PythonMod": "%",
    "CeilToInt": "ceil",
    "FloorToInt": "floor",
    "TruncToInt": "trunc",
    "Max": "max",
    "Min": "min",
    "Equality": "==",
    "Unequality": "!=",
    "StrictLessThan": "<",
    "LessThan": "<=",
    "StrictGreaterThan": ">",
    "GreaterThan": ">=",
    "Not": "not",
    "And": "and",
    "Or": "or",
}
_ROUNDINGS = ("ceil", "floor", "trunc")
# PyTorch refuses a tensor of 2**63 bytes, but only where it knows the size.
_MAX_ELEMENTS = 2**59
_MAX_SCORES_PER_HEAD = 2**48  # these are in no tensor of the trace


class SizeReader:
    """What has no `Expression`, such as a square root, keeps its value and fixes its sizes."""

    def __init__(self, exported: Any, axes: Mapping[str, Mapping[int, str]], sizes: Sizes) -> None:
        """`axes` has the name of each dynamic size, by input and axis; `sizes` their values."""
        self._sizes = sizes
        self._names: dict[Any, str] = {}
        self._environment: Any = None
        self._fixed: set[str] = set(sizes) - {
            name for own in axes.values() for name in own.values()
        }
        self._read: dict[Any, Expression | int] = {}
        inputs = {n.name: n.meta["val"] for n in exported.graph.find_nodes(op="placeholder")}
        self._axes = [
            (name, inputs[key].shape[axis]) for key in axes for axis, name in axes[key].items()
        ]
        for name, size in self._axes:
            if not isinstance(size, int):
                self._environment = size.node.shape_env
                if size.node.expr.is_Symbol:
                    self._names.setdefault(size.node.expr, name)

    def number(self, symbolic: Any) -> Any:
        """A `SymInt`, `SymFloat` or `SymBool` that does not depend on the data."""
        node = symbolic.node
        if node.pytype is not float:  # whose rounding depends on the order that SymPy changes
            try:
                return self._expression(node.expr)
            except NotImplementedError:
                pass
        self._fix(node.expr)
        return node.hint

    def guards(self, program: Folded) -> tuple[Expression, ...]:
        """To be asked last, of the program that was read with `number`."""
        guards: list[Expression | int] = [
            Expression("==", (Expression(name), size if type(size) is int else self.number(size)))
            for name, size in self._axes
        ]
        for condition in self._conditions():
            try:
                guards.append(self._expression(condition))
            except NotImplementedError:
                self._fix(condition)
        calls = list(_calls(program))
        guards += [*self._first_axis_slices(calls), *_no_overflow(calls)]
        pinned = fixed({name: size for name, size in self._sizes.items() if name in self._fixed})
        return tuple(dict.fromkeys([*pinned, *filter(_can_fail, guards)]))

    def _conditions(self) -> Iterator[Any]:
        environment = self._environment
        if environment is None:
            return
        for symbol in self._names:
            bounds = environment.var_to_range[symbol]
            yield sympy.Ge(symbol, max(bounds.lower, 2), evaluate=False)  # as PyTorch assumes
            if bounds.upper.is_Integer:
                yield sympy.Le(symbol, bounds.upper, evaluate=False)
        checks = [each for some in environment.deferred_runtime_asserts.values() for each in some]
        for guard in (*environment.guards, *checks):
            condition = environment.replace(guard.expr)
            if not any(map(environment.is_unbacked_symint, condition.free_symbols)):
                yield condition

    def _first_axis_slices(self, calls: Iterable[Call]) -> Iterator[Expression]:
        """See `trace._without_idle_slice`."""
        for call in calls:
            if may_be_lone(call) and call.results[0]:
                lengths = call.results[0].shape[0], call.arguments["self"].shape[0]
                is_whole = Expression("==", lengths)
                yield Expression("==", (is_whole, is_whole.at(self._sizes)))

    def _fix(self, expression: Any) -> None:
        for symbol in expression.free_symbols:
            self._fixed.update([self._names[symbol]] if symbol in self._names else self._sizes)

    def _expression(self, given: Any) -> Expression | int:
        if given not in self._read:
            self._read[given] = self._translated(given)
        return self._read[given]

    def _translated(self, given: Any, may_divide: bool = False) -> Expression | int:
        if given in self._names:
            return Expression(self._names[given])
        if given.is_Integer or given is sympy.true or given is sympy.false:
            return int(given) if given.is_Integer else bool(given)
        if given.is_Pow and given.exp.is_Integer and given.exp > 0:
            return Expression("*", (self._translated(given.base),) * int(given.exp))
        function = _FUNCTIONS.get(type(given).__name__)
        if function is None or (function == "/" and not may_divide):
            raise NotImplementedError(given)
        operands = [self._translated(each, function in _ROUNDINGS) for each in given.args]
        return Expression(function, tuple(operands))


def _can_fail(guard: Expression | int) -> TypeGuard[Expression]:
    if not isinstance(guard, Expression):
        return False  # it held in the trace
    return guard.function != "==" or guard.operands[0] != guard.operands[1]


def _calls(program: Folded) -> Iterator[Call]:
    for step in program.steps:
        if not isinstance(step, Replay):
            yield from all_calls(step.calls if isinstance(step, Span) else [step])


def _no_overflow(calls: Iterable[Call]) -> Iterator[Expression]:
    scores = Expression("*", (Expression(BATCH), Expression(SEQ), Expression(SEQ)))
    yield Expression("<", (scores, _MAX_SCORES_PER_HEAD))
    for shape in dict.fromkeys(ref.shape for call in calls for ref in call.results if ref):
        if any(isinstance(size, Expression) for size in shape):
            factors = tuple(sorted([size for size in shape if size != 1], key=repr))
            yield Expression("<", (Expression("*", factors), _MAX_ELEMENTS))
