"""Asks a rule the cases of one example, and checks its answers."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from shardwise import dtypes
from shardwise.engine import Policy, Result
from shardwise.errors import ShardingError
from shardwise.sim.arrays import Array, numpy_type
from shardwise.sim.compare import Mismatch, agree, agree_in_single, differences
from shardwise.sim.labels import labelled, name_of, substituted, tensors_of
from shardwise.sim.ops import DeviceWork, device_work_of, execute, runs_in_torch
from shardwise.sim.reference import NoValues
from shardwise.sim.shards import assemble, fits, split
from shardwise.spec import TensorSpec
from shardwise.verify.calls.cases import Case
from shardwise.verify.calls.examples import ONE_DEVICE, Example, seeded
from shardwise.verify.calls.layouts import Layouts

__all__: list[str] = []

_POLICIES = {False: Policy(), True: Policy(strides=True)}


class Failure(NamedTuple):
    check: str  # "total", "well formed", "stable" or "sound"
    message: str
    answer: Result[Any, Any] | None = None


class Trial:
    """Remembers what it has split and simulated, since many cases share an answer."""

    def __init__(self, example: Example, seed: int) -> None:
        self.example = example
        self.simulated = 0
        self._seed = seed
        self._agree = agree_in_single if runs_in_torch(example.op) else agree
        self._arrays = tensors_of(example.op, example.arguments)
        self._shards: dict[tuple[str, TensorSpec], list[Array]] = {}
        self._verdicts: dict[object, Failure | None] = {}

    @cached_property
    def expected(self) -> dict[str, Any]:
        """The single-device outputs, by label."""
        return labelled(self.example.named_outputs.items())

    @cached_property
    def outputs(self) -> Layouts:
        """The outputs' specs on one device."""
        return labelled(self._on_one_device.outputs)

    @cached_property
    def unread(self) -> frozenset[str]:
        return self._on_one_device.unread

    @cached_property
    def _on_one_device(self) -> Result[Any, Any]:
        return self.ask(Case(0, ONE_DEVICE, self.example.specs))

    def ask(self, case: Case) -> Result[Any, Any]:
        op, policy = self.example.op, _POLICIES[case.strides]
        args = list(substituted(self.example.arguments, case.inputs).values())
        if case.wanted is None:
            return op.infer(args, case.mesh, policy)
        absent = {
            name: [None] * len(value) if type(value) is tuple else None
            for name, value in self._on_one_device.outputs._asdict().items()
        }
        return op.infer_reverse(args, list(substituted(absent, case.wanted).values()), policy)

    def check(self, case: Case) -> Result[Any, Any] | Failure:
        """The answer, if it passes every check."""
        try:
            answer = self.ask(case)
        except Exception as error:  # a rule may fail in any way, and that is what we look for
            return Failure("total", f"the rule raises {type(error).__name__}: {error}")
        # Specs are compared by their keys, which hash several times faster.
        key = (case.wanted is None, case.strides, _keys(answer.inputs), _keys(answer.outputs))
        if key not in self._verdicts:
            self._verdicts[key] = self._verdict(case, answer)
        return self._verdicts[key] or answer

    def _verdict(self, case: Case, answer: Result[Any, Any]) -> Failure | None:
        checks: dict[str, Callable[[Case, Result[Any, Any]], None]] = {
            "well formed": _check_form,
            "stable": self._check_stable,
            "sound": self._check_sound,
        }
        for name, check in checks.items():
            try:
                check(case, answer)
            except Mismatch as mismatch:
                return Failure(name, str(mismatch), answer)
            except Exception as error:
                return Failure(name, f"{type(error).__name__}: {error}", answer)
        return None

    def _check_stable(self, case: Case, answer: Result[Any, Any]) -> None:
        required = labelled(answer.inputs)
        if case.wanted is None and required == case.inputs:
            return
        again = self.ask(case._replace(inputs=required, wanted=None))
        if again != answer:
            raise Mismatch(f"given the inputs that it requires, the rule answers {again}")

    def _check_sound(self, case: Case, answer: Result[Any, Any]) -> None:
        key = (_keys(answer.inputs), _keys(answer.outputs))
        if key in self._verdicts:
            return
        self.simulated += 1
        work = device_work_of(self.example.op, answer)
        if work.noise is not None and self.example.noise is None:
            raise Mismatch("the rule says that random numbers are drawn, but none on one device")
        outputs = self.run(work, labelled(answer.inputs))
        self._check_described(work.outputs)
        for label, spec in work.outputs.items():
            self.compare(label, outputs.get(label), spec)
        self._verdicts[key] = None

    def run(self, work: DeviceWork, inputs: Mapping[str, TensorSpec]) -> dict[str, list[Any]]:
        """The outputs' shards, from inputs that are laid out in this way."""
        shards = {k: self._split(k, spec) for k, spec in inputs.items() if k not in work.blanks}
        example = self.example
        return execute(example.op, work, example.arguments, shards, example.noise)

    def _split(self, label: str, spec: TensorSpec) -> list[Array]:
        shards = self._shards.get((label, spec))
        if shards is None:
            rng = seeded(self._seed, label, spec) if spec.partial else 0
            shards = self._shards[label, spec] = split(self._arrays[label], spec, rng)
        return shards

    def compare(self, label: str, shards: Sequence[Any] | None, spec: TensorSpec) -> None:
        """Raise `Mismatch` unless these shards, read as `spec` says, are the expected output."""
        expected = self.expected.get(label)
        if expected is None or isinstance(expected, NoValues):
            return
        if shards is None:
            raise Mismatch(f"the devices give no {label}")
        try:
            got = assemble(shards, spec)
        except Mismatch as mismatch:
            raise Mismatch(f"{label}: {mismatch}") from None
        if got.shape != expected.shape:
            raise Mismatch(f"{label} has shape {list(got.shape)}, not {list(expected.shape)}")
        if not self._agree(got, expected):
            raise Mismatch(f"{label}: {differences(got, expected)}")

    def _check_described(self, outputs: Mapping[str, TensorSpec]) -> None:
        """The rule and the reference must agree on what outputs there are."""
        for label in outputs:
            if label not in self.expected and name_of(label) not in self.expected:
                raise Mismatch(f"the rule gives {label}, but the reference does not")
        for label, expected in self.expected.items():
            spec, has_values = outputs.get(label), not isinstance(expected, NoValues)
            if spec is None:
                if has_values:
                    raise Mismatch(f"the reference gives {label}, but the rule does not")
            elif expected.shape is not None and not fits(tuple(expected.shape), spec):
                raise Mismatch(f"{label} is {spec}, but its shape is {list(expected.shape)}")
            elif has_values and not _is_of_family(expected, spec.dtype):
                raise Mismatch(f"{label} is {spec}, but the reference gives {expected.dtype}")


def _keys(specs: Any) -> tuple[Any, ...]:
    return tuple([_value(s) if type(s) is TensorSpec else s and _keys(s) for s in specs])


def _is_of_family(array: Array, dtype: str) -> bool:
    """Widths are not compared, since a simulation computes in wide types."""
    kinds = {array.dtype.kind, numpy_type(dtype).kind}
    return len(kinds) == 1 or kinds == {"i", "u"} or dtype == dtypes.UNKNOWN


@lru_cache(maxsize=1 << 13)
def _rebuilt(spec: TensorSpec) -> TensorSpec:
    """The engine's specs skip the constructor's checks, so they are made to take them here."""
    return spec.replace()


def _tensor(spec: TensorSpec) -> object:
    return spec.shape, spec.dtype


def _check_form(case: Case, answer: Result[Any, Any]) -> None:
    required = labelled(answer.inputs)
    for label, spec in (*required.items(), *labelled(answer.outputs).items()):
        try:
            rebuilt = _rebuilt(spec)
        except ShardingError as error:
            raise Mismatch(f"{label}: {error}") from None
        if rebuilt != spec or spec.mesh != case.mesh:
            raise Mismatch(f"{label} is {spec!r}, but it must be {rebuilt} on {case.mesh}")
    for label, given in case.inputs.items():
        if label not in required or _tensor(required[label]) != _tensor(given):
            raise Mismatch(f"{label} is required as {required.get(label)}, another tensor")


def _value(spec: TensorSpec) -> tuple[Any, ...]:
    """Not the layout's identity, which depends on what the caches have forgotten."""
    shape, layout = spec._key
    return shape, layout.value
