"""Compiles a call into a function that answers it for other sizes.

The rule and the engine run once on sizes that record their use. What they decided about
shardings is then fixed, and only the arithmetic on sizes and the checks on it are left to run.
"""

from collections.abc import Callable, Sequence
from typing import Any

from shardwise.engine.dispatch.answer import answer
from shardwise.engine.dispatch.call import CheckedCall
from shardwise.engine.dispatch.result import Result, Tensors
from shardwise.engine.dispatch.tracing import Size, Trace, source
from shardwise.spec import TensorSpec

__all__: list[str] = []

# Takes a call's raw arguments. Gives None where their sizes would have led elsewhere.
Shortcut = Callable[..., Result[Any, Any] | None]

_HELPERS = {
    "new": object.__new__,
    "new_tuple": tuple.__new__,
    **{kind.__name__: kind for kind in (CheckedCall, Result, Tensors, TensorSpec)},
}


def compile_shortcut(call: CheckedCall, given: Sequence[Any], varies: Sequence[bool]) -> Shortcut:
    """`given` are the call's arguments and target layouts before checking.

    The caller vouches that all is as in `given` but tensors' sizes, and the integer lists that
    `varies` marks.
    """
    writer = _Writer()
    checked = (*call.args, *(call.targets or ()))
    parameters = [f"a{position}" for position in range(len(given))]
    traced = tuple(map(writer.argument, parameters, given, checked, varies))
    args, targets = traced[: len(call.args)], call.targets and traced[len(call.args) :]
    result = answer(call._replace(args=args, targets=targets))
    writer.result(result, (call.op, args, targets, call.mesh, call.policy))
    lines = [f"def shortcut({', '.join(parameters)}):", *writer.trace.lines]
    # Only names and integers of our own are in the text: all else is passed in the namespace.
    exec("\n    ".join(lines), writer.namespace)
    return writer.namespace["shortcut"]  # type: ignore[no-any-return]


class _Writer:
    def __init__(self) -> None:
        self.trace = Trace()
        self.namespace: dict[str, Any] = dict(_HELPERS)
        self._spec_names: dict[int, str] = {}

    def argument(self, name: str, given: Any, checked: Any, varies: bool) -> Any:
        """The checked value, with its sizes traced."""
        if isinstance(checked, TensorSpec):
            shape, layout = checked._key
            shape_name = self.trace.name(f"{name}._key[0]")
            self.trace.guard(f"{shape_name} is None", False)
            spec = object.__new__(TensorSpec)
            spec._key = (self._sizes(shape_name, shape), layout)
            self.trace.alias(self._text(spec._key[0]), shape_name)
            self._spec_names[id(spec)] = name
            return spec
        if varies:
            self.trace.guard(f"type({name}) is {type(given).__name__}")
            if isinstance(given, int):
                return (Size(given, name, self.trace),)
            self.trace.guard(f"len({name}) == {len(given)}")
            return self._sizes(name, checked, are_checked=False)
        if isinstance(checked, tuple) and any(isinstance(item, TensorSpec) for item in checked):
            names = self._unpacked(name, len(checked))
            return tuple([self.argument(n, item, item, False) for n, item in zip(names, checked)])
        return checked

    def result(self, result: Result[Any, Any], call: tuple[Any, ...]) -> None:
        lines = [
            "result = new(Result)",
            f"result._call = new_tuple(CheckedCall, {self._text(call)})",
        ]
        for side, tensors in ("inputs", result.inputs), ("outputs", result.outputs):
            lines += [f"result._{side} = tensors = new(Tensors)", "fields = tensors.__dict__"]
            for name, value in tensors._asdict().items():
                lines.append(f"fields[{self._text(name)}] = {self._text(value)}")
        self.trace.lines += [*lines, "return result"]

    def _sizes(self, expression: str, values: Sequence[int], are_checked: bool = True) -> Any:
        names = self._unpacked(expression, len(values))
        for name in () if are_checked else names:
            self.trace.guard(f"type({name}) is int")
        return tuple([self.trace.size(value, name) for value, name in zip(values, names)])

    def _unpacked(self, expression: str, count: int) -> list[str]:
        names = [f"s{len(self.trace.lines)}_{position}" for position in range(count)]
        if names:
            self.trace.lines.append(f"{', '.join(names)}, = {expression}")
        return names

    def _text(self, value: Any) -> str:
        if isinstance(value, Size):
            return source(value)
        if type(value) is tuple:
            return self.trace.shortest(f"({''.join(f'{self._text(item)}, ' for item in value)})")
        if isinstance(value, TensorSpec):
            if id(value) not in self._spec_names:
                name = self._spec_names[id(value)] = f"spec{len(self._spec_names)}"
                key = self._text(value._key)
                self.trace.lines += [f"{name} = new(TensorSpec)", f"{name}._key = {key}"]
            return self._spec_names[id(value)]
        name = f"constant{len(self.namespace)}"
        self.namespace[name] = value
        return name
