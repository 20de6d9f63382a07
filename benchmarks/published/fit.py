"""Fits the figures that the shipped files call fitted, and judges them on models left out.

    python -m benchmarks.published.fit RUNS MODELS [--write] > PREDICTIONS

Each prediction is made with figures that were fitted without any run of its model. With `--write`,
the figures that fit all the runs replace those in the shipped files.
"""

import argparse
import json
import re
import sys
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

import shardwise.cost
from benchmarks.published import models
from benchmarks.published.__main__ import prediction
from benchmarks.published.priors import PRIORS, Prior
from benchmarks.published.settings import arguments, device_of, read_runs, settings_of, trainer_name
from shardwise.cost import Trainer

SHIPPED = Path(shardwise.cost.__file__).with_name("shipped")
_ROUNDS = 4
_NUDGE = 0.05
_NOISE = 0.02  # errors below this count as squares, and those above as they are
_PRIOR_WEIGHT = 0.004  # of a figure that is one spread from its prior, beside a source's mean error
_VERDICT_WEIGHT = 3.0
_FALSE_FIT = 4.0  # to promise a run that then dies is so much worse than to doubt one that fits
_trainer = cache(Trainer.load)


def value_of(prior: Prior, offset: float) -> float:
    """`offset` is in spreads: of the odds for a share, and of the logarithm for the rest."""
    scaled = prior.value * float(np.exp(prior.spread * offset))
    return scaled / (1 - prior.value + scaled) if prior.is_share else scaled


class Problem:
    def __init__(self, runs: list[dict], configs: dict) -> None:
        self.runs, self._estimators = runs, {}
        for config, own in models.by_config(runs, configs):
            self._estimators |= dict.fromkeys(
                [r["id"] for r in own], models.estimator_of(config, own)
            )
        self._owners = [(device_of(run["gpu"]).name, trainer_name(run)) for run in runs]

    def estimate(self, at: int, offsets: np.ndarray):
        run = self.runs[at]
        records = [device_of(run["gpu"]), _trainer(trainer_name(run))]
        for side, owner in enumerate(self._owners[at]):
            own = [(p, offset) for p, offset in zip(PRIORS, offsets) if owner in p.holders]
            records[side] = replace(records[side], **{p.figure: value_of(p, x) for p, x in own})
        return self._estimators[run["id"]].estimate(*arguments(settings_of(run), *records))

    def outputs(self, at: int, offsets: np.ndarray) -> np.ndarray:
        """The logarithms of the time, the peak and what is reserved, with the capacity's."""
        found = self.estimate(at, offsets)
        capacity = found.cluster.device.memory
        return np.log([found.step_seconds, found.peak_bytes, found.reserved_bytes, capacity])

    def linearized(self, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        base = np.array([self.outputs(at, offsets) for at in range(len(self.runs))])
        slopes = np.zeros((*base.shape, len(PRIORS)))
        for column, prior in enumerate(PRIORS):
            nudged = offsets + _NUDGE * (np.arange(len(PRIORS)) == column)
            for at, (run, owners) in enumerate(zip(self.runs, self._owners)):
                is_used = prior.is_about_memory or run["measured"]["step_seconds"]
                if is_used and not set(owners).isdisjoint(prior.holders):
                    slopes[at, :, column] = (self.outputs(at, nudged) - base[at]) / _NUDGE
        return base - slopes @ offsets, slopes

    def solved(self, base: np.ndarray, slopes: np.ndarray, left_out: str | None) -> np.ndarray:
        """The offsets with the least error. Every source weighs the same, as in the score."""
        with_failures = {run["group"] for run in self.runs if run["measured"]["oom"]}
        terms = []  # what is compared, the source, an offset, slopes, and the side that is wrong
        for run, own, slope in zip(self.runs, base, slopes):
            measured, source = run["measured"], run["source"]
            if run["model"] == left_out:
                continue
            if seconds := measured["step_seconds"]:
                terms.append(("time", source, own[0] - np.log(seconds), slope[0], 0))
            if peak := measured["peak_gib"]:
                at = 2 if measured["peak_kind"] == "reserved" else 1
                terms.append(("memory", source, own[at] - np.log(peak * 2**30), slope[at], 0))
            if run["group"] in with_failures:
                terms.append(
                    ("fits", source, own[2] - own[3], slope[2], -1 if measured["oom"] else 1)
                )
        counts = Counter(term[:2] for term in terms)
        weights = np.array([(_FALSE_FIT if t[4] < 0 else 1) / counts[t[:2]] for t in terms])
        starts, rows, sides = (np.array([term[at] for term in terms]) for at in (2, 3, 4))

        def loss(offsets: np.ndarray) -> tuple[float, np.ndarray]:
            errors = starts + rows @ offsets
            size = np.hypot(errors, _NOISE)
            wrong = (1 + np.tanh(sides * errors / (2 * _NOISE))) / 2
            losses = np.where(sides, _VERDICT_WEIGHT * wrong, size)
            change = np.where(
                sides, _VERDICT_WEIGHT * sides * wrong * (1 - wrong) / _NOISE, errors / size
            )
            total = weights @ losses + _PRIOR_WEIGHT * offsets @ offsets
            return total, (weights * change) @ rows + 2 * _PRIOR_WEIGHT * offsets

        return minimize(loss, np.zeros(len(PRIORS)), jac=True, bounds=[(-3, 3)] * len(PRIORS)).x


def write(prior: Prior, value: float) -> None:
    text = f"{value:.2f}" if prior.is_share else f"{value:.2g}"
    if prior.figure.endswith(("latency", "time")):
        text = f"{value * 1e6:.3g}us"
    elif prior.figure == "workspace":
        text = f"{value / 2**20:.0f} MiB"
    for holder in prior.holders:
        for path in SHIPPED.glob(f"*/{holder}.yaml"):
            line = rf"(?m)^{prior.figure}: .*$"
            path.write_text(re.sub(line, f"{prior.figure}: {text}", path.read_text()))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.published.fit", description=__doc__)
    parser.add_argument("runs")
    parser.add_argument("models")
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    problem = Problem(read_runs(options.runs), json.loads(Path(options.models).read_bytes()))
    offsets = np.zeros(len(PRIORS))
    for _ in range(_ROUNDS):
        linear = problem.linearized(offsets)
        offsets = problem.solved(*linear, None)
    for prior, offset in zip(PRIORS, offsets):
        value = value_of(prior, offset)
        print(
            f"{prior.holders[0]:20}{prior.figure:28}{prior.value:9.3g}{value:9.3g}", file=sys.stderr
        )
        if options.write:
            write(prior, value)
    without = cache(lambda model: problem.solved(*linear, model))
    for at, run in enumerate(problem.runs):
        print(json.dumps(prediction(run, problem.estimate(at, without(run["model"])))))


if __name__ == "__main__":
    main()
