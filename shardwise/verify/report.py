"""What a run has found."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from textwrap import fill, indent
from typing import Any

__all__ = ["Fault", "OpReport", "Report", "Waste"]

_FORMAT_VERSION = 1
_WIDTH = 100
_NAMES_SHOWN = 6
_OF_THE_REFERENCE = {
    "reference": "no usable reference",
    "derivative": "the reference is not the forward op's derivative",
}


@dataclass(frozen=True)
class Fault:
    op: str
    check: str  # "sound", "well formed", "total" or "stable"; or one of `_OF_THE_REFERENCE`
    message: str
    direction: str = ""  # "forward", "reverse" or "gradient"
    call: str = ""
    answer: str = ""
    command: str = ""  # reproduces it

    def __str__(self) -> str:
        title = _OF_THE_REFERENCE.get(self.check, f"not {self.check}")
        lines = {"call": self.call, "answer": self.answer, "but": self.message, "run": self.command}
        return "\n".join(
            [f"{self.op}: {title}" + (f" ({self.direction})" if self.direction else "")]
            + [f"  {name:7}{text}" for name, text in lines.items() if text]
        )


@dataclass(frozen=True)
class Waste:
    """A call whose inputs the rule reshards, although they could have stayed."""

    call: str
    answer: str
    outputs: str  # as they would have been


@dataclass
class OpReport:
    op: str
    has_rule: bool = True
    samples: int = 0
    cases: int = 0
    simulated: int = 0  # distinct answers
    faults: list[Fault] = field(default_factory=list)
    accepted_waste: list[str] = field(default_factory=list)  # the reasons that were seen to apply
    unexplained_waste: list[Waste] = field(default_factory=list)  # one of each kind
    notes: list[str] = field(default_factory=list)  # what could not be checked, and why
    compared: bool = False  # some output had values to compare


@dataclass(frozen=True)
class Report:
    ops: Sequence[OpReport]
    seed: int
    thorough: bool

    @property
    def faults(self) -> list[Fault]:
        return [fault for op in self.ops for fault in op.faults]

    @property
    def checked_nothing(self) -> bool:
        return not any(op.compared for op in self.ops)

    def to_dict(self) -> dict[str, Any]:
        """Plain data, for JSON."""
        return {"version": _FORMAT_VERSION, "ok": not self.faults, **asdict(self)}

    def __str__(self) -> str:
        checked = [op for op in self.ops if op.has_rule]
        sections = [
            "\n".join(_table(checked)) if checked else "",
            "\n".join(_accepted(checked)),
            "\n".join(_unexplained(checked)),
            "\n".join(_notes(checked)),
            *map(str, self.faults),
            "\n".join(self._summary(checked)),
        ]
        return "\n\n".join(filter(None, sections))

    def _summary(self, checked: Sequence[OpReport]) -> Iterator[str]:
        if without := [op.op for op in self.ops if not op.has_rule]:
            yield f"Without a rule, so replicated and not checked: {_some(without)}."
        yield (
            f"{_count(len(checked), 'op')}, {_count(sum(op.cases for op in checked), 'case')}, "
            f"{_count(sum(op.simulated for op in checked), 'answer')} simulated, "
            f"seed {self.seed}: {_count(len(self.faults), 'fault')}."
        )


def _table(ops: Sequence[OpReport]) -> Iterator[str]:
    width = max(len(op.op) for op in ops)
    row = f"{{:<{width}}} {{:>8}} {{:>8}} {{:>10}}  {{}}".format
    yield row("op", "samples", "cases", "simulated", "result")
    for op in ops:
        result = "FAULT" if op.faults else "ok, wasteful" if op.unexplained_waste else "ok"
        result = result if op.faults or op.cases else "not checked"
        yield row(op.op, op.samples, op.cases, op.simulated, result)


def _accepted(ops: Sequence[OpReport]) -> Iterator[str]:
    by_reason: dict[str, list[str]] = {}
    for op in ops:
        for reason in op.accepted_waste:
            by_reason.setdefault(reason, []).append(op.op)
    if by_reason:
        yield "Needless reshards with a recorded reason:"
    for reason, names in sorted(by_reason.items(), key=lambda item: -len(item[1])):
        text = f"{reason} (seen in {_some(names)})"
        yield indent(fill(text, _WIDTH - 2, initial_indent="- ", subsequent_indent="  "), "  ")


def _unexplained(ops: Sequence[OpReport]) -> Iterator[str]:
    found = [waste for op in ops for waste in op.unexplained_waste]
    if found:
        yield "Needless reshards without one:"
    for waste in found:
        yield f"  {waste.call}"
        yield f"    answer    {waste.answer}"
        yield f"    as given  -> {waste.outputs}"


def _notes(ops: Sequence[OpReport]) -> Iterator[str]:
    if any(op.notes for op in ops):
        yield "Not checked:"
    yield from (f"  {op.op}: {note}" for op in ops for note in op.notes)


def _some(names: Iterable[str]) -> str:
    listed = list(names)
    more = len(listed) - _NAMES_SHOWN
    return ", ".join(listed[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def _count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
