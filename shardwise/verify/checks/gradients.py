"""Compares a backward op's reference with finite differences of its forward op's.

A gradient that is wrong in the same way on every device passes all the other checks.
"""

from typing import NamedTuple

import numpy as np

from shardwise.engine import Op, roles_of
from shardwise.sim.arrays import Array
from shardwise.sim.labels import labelled, substituted, tensors_of
from shardwise.sim.ops import reference_of, run_whole
from shardwise.verify.calls.examples import Example, seeded

__all__: list[str] = []

_STEPS = (1e-5, 1e-2)  # the second is for a reference that rounds to fewer digits inside
_TOLERANCE = 1e-4
_ROUGH = 0.01  # slopes that spread by more than this share of their size show a kink or a jump
_ROUNDING = 1e-8  # of the loss's terms: a slope below this is not told from 0


class _Slopes(NamedTuple):
    claimed: float
    measured: float
    agree: bool


class GradientCheck:
    """Collects verdicts over a backward op's examples, by the name of the gradient."""

    def __init__(self, op: Op, seed: int) -> None:
        self._op, self._seed = op, seed
        self.mismatches: dict[str, str] = {}
        self._excuses: dict[str, str] = {}
        self._judged: set[str] = set()

    @property
    def unchecked(self) -> dict[str, str]:
        """Each with the reason."""
        return {name: why for name, why in self._excuses.items() if name not in self._judged}

    def consider(self, example: Example, sample: int) -> None:
        op, forward = self._op, example.forward
        if op.forward is None:
            return
        for output, role, value in zip(op.schema.outputs, roles_of(op.schema)[1], example.outputs):
            name, source = output.name, op.forward.schema.args[role.position].name
            if name in reference_of(op).surrogates:
                self._excuses[name] = "it is declared a surrogate"
            elif forward is None:
                self._excuses.setdefault(name, f"no sample of {op.forward.name} gives it")
            else:
                inputs = tensors_of(forward.op, forward.arguments)
                for label, gradient in labelled([(source, value)]).items():
                    # A gradient of the wrong shape is left to the other checks.
                    if _is_inexact(inputs.get(label)) and _is_like(gradient, inputs[label]):
                        self._excuses[name] = f"{forward.op.name} is not smooth at any sample"
                        self._judge(name, sample, _Loss(example, forward, label), gradient)

    def _judge(self, name: str, sample: int, loss: "_Loss", gradient: Array) -> None:
        rng = seeded(self._seed, self._op.name, sample, name)
        # Along one direction, two errors may cancel, and so may two kinks. So two of three decide.
        verdicts = [each for _ in range(3) if (each := loss.compare(gradient, rng))]
        wrong = [each for each in verdicts if not each.agree]
        if max(len(wrong), len(verdicts) - len(wrong)) >= 2:
            self._judged.add(name)
        if len(wrong) >= 2:
            slopes = wrong[0]
            self.mismatches.setdefault(
                name,
                f"{name} gives the slope {slopes.claimed:.6g} along a random direction at sample "
                f"{sample}, where finite differences give {slopes.measured:.6g}. Mend the "
                f"reference, or declare surrogates=[{name!r}] if that is meant",
            )


class _Loss:
    """The outputs times their gradients, as a function of one input."""

    def __init__(self, backward: Example, forward: Example, label: str) -> None:
        self._forward, self._label = forward, label
        self._x = tensors_of(forward.op, forward.arguments)[label]
        schema, names = backward.op.schema, list(forward.named_outputs)
        self._weights = labelled(
            (names[role.position], backward.arguments[argument.name])
            for argument, role in zip(schema.args, roles_of(schema)[0])
            if role.kind == "output_grad"
        )
        outputs = labelled(forward.named_outputs.items())
        self._base = {key: outputs[key] for key in self._weights if _is_inexact(outputs.get(key))}

    def compare(self, gradient: Array, rng: np.random.Generator) -> _Slopes | None:
        """Along a random direction. None if the op is not smooth there."""
        real, imaginary = rng.uniform(-1, 1, (2, *self._x.shape))
        direction = real + 1j * imaginary if self._x.dtype.kind == "c" else real
        products = np.ravel((gradient.conj() * direction).real)
        claimed, terms = float(products.sum()), self._terms(self._base)
        floor = _ROUNDING * np.abs(terms).sum()
        for step in _STEPS:
            steps = (step, -step, 2 * step, -2 * step)
            try:
                slopes = np.array([(self._moved(by * direction) - terms) / by for by in steps])
            except Exception:  # the step has left the domain of the user's code
                return None
            measured, spread = float(slopes[:2].sum() / 2), np.linalg.norm(np.ptp(slopes, axis=0))
            size = np.linalg.norm(products[np.isfinite(products)]) + np.linalg.norm(slopes[0])
            if spread <= _ROUGH * size + floor:
                agree = bool(abs(claimed - measured) <= _TOLERANCE * size + 3 * spread + floor)
                if agree or slopes.any() or step == _STEPS[-1]:  # or rounding swallowed the step
                    return _Slopes(claimed, measured, agree)
        return None

    def _moved(self, by: Array) -> Array:
        forward = self._forward
        arguments = substituted(forward.arguments, {self._label: np.asarray(self._x + by)})
        return self._terms(labelled(run_whole(forward.op, arguments, forward.noise).items()))

    def _terms(self, outputs: dict[str, Array]) -> Array:
        """Without masked scores and the like, which are infinite."""
        terms = [
            np.ravel((self._weights[key].conj() * outputs[key]).real)[np.isfinite(base).ravel()]
            for key, base in self._base.items()
        ]
        return np.concatenate([[], *terms])


def _is_inexact(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "fc"


def _is_like(gradient: object, x: Array) -> bool:
    return isinstance(gradient, np.ndarray) and gradient.shape == x.shape and x.size > 0
