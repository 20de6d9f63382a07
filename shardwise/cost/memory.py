"""What each stage of a pipeline holds at its fullest moment."""

from collections import Counter
from collections.abc import Iterator, Sequence
from operator import mul
from typing import NamedTuple

from shardwise.cost.estimate import LiveTensor, StageMemory
from shardwise.cost.pipeline import Schedule
from shardwise.cost.profile.profile import PartProfile, Profile
from shardwise.cost.profile.tasks import Buffer, Weight
from shardwise.cost.state import State, States, total
from shardwise.cost.trainers import Trainer

__all__: list[str] = []


class _Moment(NamedTuple):
    """A chunk's fullest moment in one micro-batch."""

    activations: float
    gradients: float  # of its weights, if they are new
    temporaries: float
    part: int
    is_backward: bool


class Holdings:
    """Those of one stage."""

    def __init__(
        self,
        profile: Profile,
        chunks: Sequence[range],
        states: States,
        trainer: Trainer,
        train: bool,
    ) -> None:
        self._profile, self._chunks, self._states = profile, chunks, states
        self._trainer, self._train = trainer, train
        parts = [profile.parts[at] for chunk in chunks for at in chunk]
        self._weights = [weight for part in dict.fromkeys(parts) for weight in part.weights]
        # A stage has its own copy of a weight that is tied to another stage's.
        borrowed = {weight for part in dict.fromkeys(parts) for weight in part.borrowed}
        self.tied: list[Weight] = sorted(borrowed.difference(self._weights) if borrowed else ())
        own = list(map(states.of_part, parts))
        self.state = total([*own, states.of(self.tied)] if self.tied else own)
        self._exchanges = any([part.exchanges for part in parts])
        self._largest = max([part.largest for part in parts])
        # Outside the layers, weights stay gathered; of the layers, one is used and one is fetched.
        outer = sum([state.gathered for state, part in zip(own, parts) if not part.is_layer])
        layers = [state for state, part in zip(own, parts) if part.is_layer] or [State()]
        self._gathered = outer + max([s.gathered for s in layers]) * min(len(layers), 2)

    def memory(self, schedule: Schedule, stage: int) -> StageMemory:
        state, trainer = self.state, self._trainer
        saved = list(map(self._saved, self._chunks))
        held = schedule.held[stage] or [(at, (), False) for at in range(len(self._chunks))]
        moments: dict[tuple[int, bool], _Moment] = {}
        found = []
        for own, counts, is_late in held:
            is_fresh = self._train and not (is_late or trainer.keeps_gradients)
            if (own, is_fresh) not in moments:
                moments[own, is_fresh] = self._fullest(self._chunks[own], is_fresh)
            moment = moments[own, is_fresh]
            activations = (
                moment.activations + sum(map(mul, counts, saved)) - saved[own] * any(counts)
            )
            gradients = moment.gradients if is_fresh else state.gradients
            temporaries = moment.temporaries + self._gathered + state.copies
            found.append(
                (
                    activations + gradients + temporaries,
                    gradients,
                    activations,
                    temporaries,
                    moment,
                    own,
                    counts,
                )
            )
        _, gradients, activations, temporaries, moment, own, counts = max(found)
        self._peak = moment, own, counts
        phase = "backward" if moment.is_backward else "forward"
        when = f"the {phase} phase of {part_name(self._profile, moment.part)}"
        short_lived = activations + temporaries
        if self._train:
            updating = self._updating() + state.copies
            if state.gradients + updating > gradients + short_lived:
                gradients, activations, temporaries = state.gradients, 0.0, updating
                when, self._peak = "the optimizer's step", (moment, own, ())
        held_bytes = [state.parameters, gradients, state.optimizer, activations]
        sizes = [round(size) for size in (*held_bytes, temporaries + trainer.workspace)]
        share = trainer.allocator_slack + trainer.stream_slack * self._exchanges
        slack = share * short_lived + trainer.spare_blocks * self._largest
        if state.unreduced:  # shards of gradients are made on another stream, from its own blocks
            slack += state.gradients - gradients
        reserved = sum(sizes) + round(slack)
        return StageMemory._make([*sizes, reserved, when, 0])

    def live_tensors(self, memory: StageMemory) -> Iterator[LiveTensor]:
        """The tensors behind the figures that `memory` last gave."""
        profile, (moment, own, counts) = self._profile, self._peak
        parts = [profile.parts[at] for chunk in self._chunks for at in chunk]
        for weight in *self._weights, *self.tied:
            copies = sum([weight in part.weights for part in parts]) or 1
            name, state = weight.name, self._states.of([weight])
            share = memory.gradients / self.state.gradients if self.state.gradients else 0
            sizes = state.parameters, state.gradients * share, state.optimizer
            for group, size in zip(StageMemory._fields, sizes):
                if round(size):
                    yield LiveTensor(group, name, round(size), copies)
        if not memory.activations:
            return
        fullest = profile.parts[moment.part]
        phase = fullest.backward if moment.is_backward else fullest.forward
        step = phase.peak_step
        held: Counter[tuple[str, int]] = Counter()

        def add(buffer: Buffer, copies: int) -> None:
            held[buffer.name + "#grad" * buffer.role.endswith("gradient"), buffer.bytes] += copies

        # What the fullest part has made, then what the others and other micro-batches have left.
        for buffer, first, last in fullest.spans:
            if fullest.forward.start <= first <= step <= last:
                add(buffer, 1)
        left: Counter[PartProfile] = Counter()
        for at, (chunk, count) in enumerate(zip(self._chunks, counts)):
            for position in chunk:
                left[profile.parts[position]] += count - (at == own and position >= moment.part)
        for part, count in left.items():
            for buffer, first, last in part.spans:
                if part.forward.start <= first < part.forward.stop and last >= part.turn:
                    add(buffer, count)
        for (name, size), copies in held.items():
            if size and copies:
                yield LiveTensor("activations", name, size, copies)
        if scratch := phase.tasks[step - phase.start].scratch if phase.tasks else 0:
            yield LiveTensor(
                "activations", f"{phase.tasks[step - phase.start].op}#scratch", scratch, 1
            )

    def _received(self, chunk: range) -> int:
        return self._profile.parts[chunk.start - 1].handed_on if chunk.start else 0

    def _saved(self, chunk: range) -> float:
        """What a micro-batch leaves in a chunk until its backward phase."""
        parts = self._profile.parts
        growth = sum([parts[at].forward.growth for at in chunk])
        return self._received(chunk) + growth - parts[chunk[-1]].handed_on

    def _fullest(self, chunk: range, is_fresh: bool) -> _Moment:
        parts, level = self._profile.parts, float(self._received(chunk))
        best, most = _Moment(0.0, 0.0, 0.0, chunk.start, False), -1.0
        cached = 0
        for at in chunk:
            phase = parts[at].forward
            if level + phase.peak + cached > most:
                most = level + phase.peak + cached
                best = _Moment(level + phase.peak, 0.0, cached, at, False)
            level, cached = level + phase.growth, cached + parts[at].cached
        gradients = reducing = 0.0
        for at in reversed(chunk) if self._train else ():
            phase, state = parts[at].backward, self._states.of_part(parts[at])
            # Gradients that are to be scattered stay whole until their part is done.
            peak = phase.fresh_peak if is_fresh or state.unreduced else phase.peak
            if level + peak + gradients + reducing > most:
                most, new = level + peak + gradients + reducing, peak - phase.peak
                if state.unreduced:
                    best = _Moment(level + phase.peak, gradients, reducing + new, at, True)
                else:
                    best = _Moment(level + phase.peak, gradients + new, reducing, at, True)
            level += phase.growth
            gradients += state.gradients * is_fresh
            reducing = state.unreduced if parts[at].is_layer else reducing
        return best

    def _updating(self) -> float:
        """PyTorch's unfused Adam takes a root of its state: of all at once, or tensor by tensor."""
        kernel, state = self._trainer.optimizer_kernel, self.state
        if kernel == "fused" or state.optimizer < 2 * state.updated:
            return 0.0
        if kernel == "foreach":
            return state.updated
        return 2 * max([self._states.of([weight]).updated for weight in self._weights], default=0)


def part_name(profile: Profile, at: int) -> str:
    if profile.names[at]:
        return profile.names[at]
    if not any(profile.names):
        return "the model"
    if not any(profile.names[:at]):
        return "the input layers"
    return "the layers between" if any(profile.names[at:]) else "the output layers"
