"""Verifies one op."""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from random import Random
from typing import Any

import numpy as np

from shardwise.engine import Op, Result
from shardwise.errors import ShardingError
from shardwise.verify.cases import LINES, SQUARE, Case, Effort, forward_cases, reverse_cases
from shardwise.verify.examples import ONE_DEVICE, Resizing, make_example, sample_count
from shardwise.verify.labels import substituted
from shardwise.verify.layouts import on_mesh
from shardwise.verify.reference import Move, NoValues
from shardwise.verify.report import Fault, OpReport, Waste
from shardwise.verify.shrink import shrink
from shardwise.verify.trial import Failure, Trial
from shardwise.verify.waste import moves_of, needless

__all__: list[str] = []

_REDRAWS = 4  # of an example's data, before a layout counts as one that works


class Verifier:
    """`options` are the command's, for the line that reproduces a fault."""

    def __init__(self, op: Op, seed: int, options: Sequence[str] = ()) -> None:
        self._op, self._seed, self._options = op, seed, options
        self._trials: dict[tuple[int, int, Resizing], Trial | None] = {}
        self._faults: dict[tuple[str, str], Fault] = {}  # the first of each check and direction
        self._accepted: Counter[str] = Counter()
        self._unexplained: dict[object, Waste] = {}
        self._report = OpReport(op.name, not op.is_default)

    def run(self, effort: Effort) -> OpReport:
        for sample, trial in self._usable_samples():
            self._report.samples += 1
            random = Random(f"{self._seed} {self._op.name} {sample}")
            inputs = trial.example.specs
            # If the rule is wrong even on one device, other cases would add nothing.
            if self._check(trial, Case(sample, ONE_DEVICE, inputs)) is not None:
                answered = self._check_all(trial, forward_cases(sample, inputs, effort, random))
                if self._op.has_reverse:
                    cases = reverse_cases(sample, inputs, trial.outputs, effort, random)
                    self._check_all(trial, cases)
                if not self._faults:
                    self._find_waste(trial, answered, effort, random)
            self._report.simulated += trial.simulated
        self._report.faults += self._faults.values()
        self._report.accepted_waste = dict(self._accepted)
        self._report.unexplained_waste = list(self._unexplained.values())
        return self._report

    def run_case(self, case: Case) -> OpReport:
        """Check just the case that a fault's line gives."""
        known = 0 <= case.sample < sample_count(self._op)
        trial = self._valid_trial(case) if known else None
        if trial is None:
            raise ShardingError(f"the case does not fit sample {case.sample} of {self._op.name}")
        outcome = trial.check(case)
        faults = [self._fault(trial, case, outcome)] if isinstance(outcome, Failure) else []
        return OpReport(self._op.name, True, 1, 1, trial.simulated, faults)

    def _usable_samples(self) -> Iterator[tuple[int, Trial]]:
        if self._op.is_default:
            return
        try:
            count = sample_count(self._op)
        except ShardingError as error:
            self._blame_reference(str(error))
            return
        for sample in range(count):
            try:
                trial = self._trial(sample)
            except Exception as error:  # the reference is the user's code
                self._blame_reference(f"sample {sample} raises {type(error).__name__}: {error}")
                continue
            if trial is not None and _is_all_nan(trial.expected):
                self._blame_reference(f"sample {sample} gives only NaN; declare its `values`")
            elif trial is not None:
                yield sample, trial
        if not self._report.samples and not self._report.faults:
            self._blame_reference("the reference has no sample to check")

    def _blame_reference(self, message: str) -> None:
        self._report.faults.append(Fault(self._op.name, "reference", message))

    def _trial(self, sample: int, redraw: int = 0, resizing: Resizing = ()) -> Trial | None:
        key, seed = (sample, redraw, resizing), self._seed + redraw
        if key not in self._trials:
            example = make_example(self._op, sample, seed, resizing)
            self._trials[key] = example and Trial(example, seed)
        return self._trials[key]

    def _check_all(self, trial: Trial, cases: Iterator[Case]) -> list[tuple[Case, Any]]:
        """The cases that pass, with their answers."""
        checked = [(case, self._check(trial, case)) for case in cases]
        return [(case, answer) for case, answer in checked if answer is not None]

    def _check(self, trial: Trial, case: Case) -> Result[Any, Any] | None:
        self._report.cases += 1
        outcome = trial.check(case)
        if not isinstance(outcome, Failure):
            return outcome
        kind = (outcome.check, self._direction(case))
        if kind not in self._faults:
            self._faults[kind] = self._smallest(case, outcome) or self._fault(trial, case, outcome)
        return None

    def _smallest(self, case: Case, failure: Failure) -> Fault | None:
        faults = []

        def fails(candidate: Case) -> bool:
            trial = self._valid_trial(candidate)
            outcome = trial and trial.check(candidate)
            if trial and isinstance(outcome, Failure) and outcome.check == failure.check:
                faults.append(self._fault(trial, candidate, outcome))
                return True
            return False

        shrink(case, fails)
        return faults[-1] if faults else None

    def _valid_trial(self, case: Case) -> Trial | None:
        """None if the case is no call of the op, as a resized one may not be."""
        try:
            trial = self._trial(case.sample, 0, case.resizing)
        except Exception:
            return None
        if trial is None or trial.example.specs != _on_one_device(case.inputs):
            return None
        if case.resizing or case.wanted:
            if isinstance(trial.check(Case(0, ONE_DEVICE, trial.example.specs)), Failure):
                return None
            if not _on_one_device(case.wanted or {}).items() <= trial.outputs.items():
                return None
        return trial

    def _fault(self, trial: Trial, case: Case, failure: Failure) -> Fault:
        words = ["shardwise", "verify", self._op.name, *self._options, f"--seed={self._seed}"]
        return Fault(
            self._op.name,
            failure.check,
            failure.message,
            self._direction(case),
            _call_text(trial, case),
            "" if failure.answer is None else _answer_text(failure.answer),
            shlex.join([*words, "--case", case.to_text()]),
        )

    def _direction(self, case: Case) -> str:
        return "gradient" if self._op.forward else "reverse" if case.wanted else "forward"

    def _find_waste(
        self, trial: Trial, answered: list[tuple[Case, Any]], effort: Effort, random: Random
    ) -> None:
        """Try all the cases on two devices, and some on four."""
        if trial.example.noise is not None:
            return  # how a device would draw its numbers is for the rule to say
        on_line = [pair for pair in answered if pair[0].mesh is LINES[0]]
        on_square = [pair for pair in answered if pair[0].mesh is SQUARE]
        some = random.sample(on_square, min(len(on_square), effort.waste_trials))
        for case, answer in (*on_line, *some):
            if not case.strides and (moves := moves_of(trial, case, answer)):
                self._try_as_given(trial, case, answer, moves)

    def _try_as_given(
        self, trial: Trial, case: Case, answer: Result[Any, Any], moves: list[Move]
    ) -> None:
        def redrawn() -> list[Trial]:
            return [t for n in range(_REDRAWS) if (t := self._trial(case.sample, n + 1))]

        found = needless(trial, case, moves, redrawn)
        if found is None:
            return
        if found.reason is not None:
            self._accepted[found.reason] += 1
        elif not any(_kind(move) in self._unexplained for move in moves):
            outputs = ", ".join(f"{label}={spec}" for label, spec in found.outputs.items())
            waste = Waste(_call_text(trial, case), _answer_text(answer), f"({outputs})")
            self._unexplained[_kind(moves[0])] = waste


def _kind(move: Move) -> object:
    return move.name, move.given.cuts == move.required.cuts


def _on_one_device(specs: Mapping[str, Any]) -> dict[str, Any]:
    return {label: on_mesh(spec, ONE_DEVICE) for label, spec in specs.items()}


def _is_all_nan(outputs: Mapping[str, Any]) -> bool:
    arrays = [a for a in outputs.values() if not isinstance(a, NoValues) and a.size]
    return bool(arrays) and all(np.all(array != array) for array in arrays)


def _call_text(trial: Trial, case: Case) -> str:
    op = trial.example.op
    arguments = substituted(trial.example.arguments, case.inputs)
    shown = [
        f"{a.name}={_text(value) if a.is_tensor else repr(value)}"
        for a in op.schema.args
        if (value := arguments[a.name]) is not None and (a.is_tensor or value != a.default)
    ]
    wanted = ", ".join(f"{label}={spec}" for label, spec in (case.wanted or {}).items())
    return (
        f"{op.name}({', '.join(shown)}){f' -> ({wanted})' if wanted else ''} on {case.mesh}"
        + ", with strides allowed" * case.strides
    )


def _text(value: Any) -> str:
    return f"[{', '.join(map(str, value))}]" if isinstance(value, list | tuple) else str(value)


def _answer_text(answer: Result[Any, Any]) -> str:
    return f"{answer.inputs} -> {answer.outputs}"
