"""Cases and answers as text."""

from typing import Any

from shardwise.engine import Result
from shardwise.sim.labels import substituted
from shardwise.verify.calls.cases import Case
from shardwise.verify.calls.layouts import Layouts
from shardwise.verify.checks.trial import Trial

__all__: list[str] = []


def call_text(trial: Trial, case: Case) -> str:
    """Attributes at their defaults are left out."""
    op = trial.example.op
    arguments = substituted(trial.example.arguments, case.inputs)
    shown = [
        f"{a.name}={_tensor_text(value) if a.is_tensor else repr(value)}"
        for a in op.schema.args
        if (value := arguments[a.name]) is not None and (a.is_tensor or value != a.default)
    ]
    wanted = f" -> {layouts_text(case.wanted)}" if case.wanted else ""
    policy = ", with strides allowed" if case.strides else ""
    return f"{op.name}({', '.join(shown)}){wanted} on {case.mesh}{policy}"


def answer_text(answer: Result[Any, Any]) -> str:
    return f"{answer.inputs} -> {answer.outputs}"


def layouts_text(layouts: Layouts) -> str:
    return f"({', '.join(f'{label}={spec}' for label, spec in layouts.items())})"


def _tensor_text(value: Any) -> str:
    return f"[{', '.join(map(str, value))}]" if isinstance(value, list | tuple) else str(value)
