"""Verifies one op."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from math import prod
from random import Random
from typing import Any

import numpy as np

from shardwise.cuts import is_strided
from shardwise.engine import Op, Result
from shardwise.errors import NoGradientError, ShardingError
from shardwise.sim.ops import runs_in_torch
from shardwise.sim.reference import NoValues
from shardwise.verify.calls.cases import LINES, SQUARE, Case, Effort, forward_cases, reverse_cases
from shardwise.verify.calls.examples import (
    ONE_DEVICE,
    Resizing,
    made_up_for,
    make_example,
    sample_count,
)
from shardwise.verify.calls.layouts import on_mesh
from shardwise.verify.calls.shrink import shrink
from shardwise.verify.checks.gradients import GradientCheck
from shardwise.verify.checks.text import answer_text, call_text
from shardwise.verify.checks.trial import Failure, Trial
from shardwise.verify.report import Fault, OpReport
from shardwise.verify.waste.finder import WasteFinder

__all__: list[str] = []

Answered = list[tuple[Case, Result[Any, Any]]]

_REDRAWS = 4  # of an example's data, every other one with ties, before a layout counts as waste


class Verifier:
    """`options` are the command's, for the line that reproduces a fault."""

    def __init__(self, op: Op, seed: int, options: Sequence[str] = ()) -> None:
        self._op, self._seed, self._options = op, seed, options
        self._trials: dict[tuple[int, int, Resizing], Trial | None] = {}
        self._faults: dict[tuple[str, str], Fault] = {}  # the first of each check and direction
        self._report = OpReport(op.name, not op.is_default)

    def run(self, effort: Effort) -> OpReport:
        waste = WasteFinder(self._op.name, self._redrawn, effort.waste_trials)
        gradients = GradientCheck(self._op, self._seed)
        for sample, trial in self._usable_samples():
            self._report.samples += 1
            self._report.compared |= bool(_with_values(trial.expected))
            gradients.consider(trial.example, sample)
            random = Random(f"{self._seed} {self._op.name} {sample}")
            inputs = trial.example.specs
            # If the rule is wrong even on one device, other cases would add nothing.
            if self._check(trial, Case(sample, ONE_DEVICE, inputs)) is not None:
                answered = self._check_all(trial, forward_cases(sample, inputs, effort, random))
                if self._op.has_reverse:
                    cases = reverse_cases(sample, inputs, trial.outputs, effort, random)
                    self._check_all(trial, cases)
                if effort.waste_trials and not self._faults:
                    for case, answer in _for_waste(trial, answered, effort, random):
                        waste.consider(trial, case, answer)
            self._report.simulated += trial.simulated
        self._report.faults += self._faults.values()
        self._add_findings(gradients)
        self._report.accepted_waste = waste.reasons
        self._report.unexplained_waste = list(waste.unexplained.values())
        return self._report

    def run_case(self, case: Case) -> OpReport:
        """Check just the case that a fault's line gives."""
        known = 0 <= case.sample < sample_count(self._op)
        trial = self._valid_trial(case) if known else None
        if trial is None:
            raise ShardingError(f"the case does not fit sample {case.sample} of {self._op.name}")
        outcome = trial.check(case)
        faults = [self._fault(trial, case, outcome)] if isinstance(outcome, Failure) else []
        return OpReport(self._op.name, True, 1, 1, trial.simulated, faults, compared=True)

    def _add_findings(self, gradients: GradientCheck) -> None:
        report, command = self._report, shlex.join(self._command())
        for message in gradients.mismatches.values():
            report.faults.append(Fault(report.op, "derivative", message, command=command))
        for name, reason in gradients.unchecked.items():
            report.notes.append(f"{name} against finite differences, since {reason}")
        if report.samples and not report.compared:
            report.notes.append("its values, since the reference gives none")

    def _usable_samples(self) -> Iterator[tuple[int, Trial]]:
        if self._op.is_default:
            return
        if runs_in_torch(self._op) and not find_spec("torch"):
            self._report.notes.append("anything, since its torch_op needs PyTorch installed")
            return
        try:
            count = sample_count(self._op)
        except ShardingError as error:
            self._blame_reference(str(error))
            return
        refused = made_up_for(self._op.forward or self._op).refused
        if refused and not count:
            self._blame_reference(f"the made-up call {refused[0]}. Give the reference `samples`")
        elif not self._op.forward:
            self._report.notes += [f"the made-up call {call}" for call in refused]
        for sample in range(count):
            try:
                trial = self._trial(sample)
            except NoGradientError as error:  # an operator may be meant for inference only
                self._report.notes.append(f"its values, since {error}")
                return
            except Exception as error:  # the reference is the user's code
                self._blame_reference(f"sample {sample} raises {type(error).__name__}: {error}")
                continue
            if trial is not None and _is_all_nan(trial.expected):
                self._blame_reference(f"sample {sample} gives only NaN; declare its `values`")
            elif trial is not None:
                yield sample, trial
        if not self._report.samples and not self._report.faults:
            hint = "; give some with shardwise.verify.reference.torch_samples"
            self._blame_reference(
                "the reference has no sample to check" + hint * self._op.is_torch_op
            )

    def _blame_reference(self, message: str) -> None:
        self._report.faults.append(Fault(self._op.name, "reference", message))

    def _trial(self, sample: int, redraw: int = 0, resizing: Resizing = ()) -> Trial | None:
        key, seed = (sample, redraw, resizing), self._seed + redraw
        if key not in self._trials:
            example = make_example(self._op, sample, seed, resizing, ties=redraw % 2 == 1)
            self._trials[key] = example and Trial(example, seed)
        return self._trials[key]

    def _redrawn(self, sample: int) -> list[Trial]:
        trials = []
        for redraw in range(1, _REDRAWS + 1):
            with suppress(Exception):  # a reference may refuse ties, as for a singular matrix
                trials.append(self._trial(sample, redraw))
        return [trial for trial in trials if trial is not None]

    def _check_all(self, trial: Trial, cases: Iterator[Case]) -> Answered:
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
        return Fault(
            self._op.name,
            failure.check,
            failure.message,
            self._direction(case),
            call_text(trial, case),
            "" if failure.answer is None else answer_text(failure.answer),
            shlex.join([*self._command(), "--case", case.to_text()]),
        )

    def _command(self) -> list[str]:
        return ["shardwise", "verify", self._op.name, *self._options, f"--seed={self._seed}"]

    def _direction(self, case: Case) -> str:
        return "gradient" if self._op.forward else "reverse" if case.wanted else "forward"


def _for_waste(trial: Trial, answered: Answered, effort: Effort, random: Random) -> Answered:
    """All the cases without strides on two devices, and some on four."""
    example = trial.example
    # Only a rule can say how devices draw random numbers, and many ops leave a scalar as it is.
    if example.noise is not None or all(prod(spec.shape) <= 1 for spec in example.specs.values()):
        return []
    on_line, on_square = (
        [(case, answer) for case, answer in answered if case.mesh is mesh and _is_plain(case)]
        for mesh in (LINES[0], SQUARE)
    )
    return on_line + random.sample(on_square, min(len(on_square), effort.waste_trials))


def _is_plain(case: Case) -> bool:
    return not case.strides and not any(is_strided(c) for s in case.inputs.values() for c in s.cuts)


def _on_one_device(specs: Mapping[str, Any]) -> dict[str, Any]:
    return {label: on_mesh(spec, ONE_DEVICE) for label, spec in specs.items()}


def _with_values(outputs: Mapping[str, Any]) -> list[Any]:
    return [a for a in outputs.values() if not isinstance(a, NoValues) and a.size]


def _is_all_nan(outputs: Mapping[str, Any]) -> bool:
    arrays = _with_values(outputs)
    return bool(arrays) and all(np.all(array != array) for array in arrays)
