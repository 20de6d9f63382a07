"""Lays compute and communication out in time.

A collective has its own stream. The compute stream loses the share of it that the trainer does not
overlap, and waits for whatever it needs that has not arrived.
"""

from collections.abc import Sequence
from typing import NamedTuple

from shardwise.cost.compute import Compute
from shardwise.cost.estimate import Event, Stream
from shardwise.cost.memory import part_name
from shardwise.cost.network import Network
from shardwise.cost.pipeline import ends_of, schedule_of, shortened
from shardwise.cost.profile.profile import PartProfile, Phase, Profile, Work
from shardwise.cost.profile.tasks import Exchange
from shardwise.cost.state import State, States
from shardwise.cost.trainers import Trainer

__all__: list[str] = []

PIPELINE_AXIS = "pp"

_Span = tuple[Stream, str, float, float]  # a name, a start and a length


class _Priced(NamedTuple):
    """One phase of a part, without what data parallelism sends."""

    seconds: float
    compute: float
    spans: list[_Span]


class Prices:
    """The times of a profile's parts on one cluster and mesh."""

    def __init__(self, trainer: Trainer, network: Network, compute: Compute) -> None:
        self.trainer, self.network, self.compute = trainer, network, compute
        self._known: dict[Phase, _Priced] = {}

    def of(self, phase: Phase) -> _Priced:
        if phase not in self._known:
            self._known[phase] = self._priced(phase)
        return self._known[phase]

    def _priced(self, phase: Phase) -> _Priced:
        now = free = computing = kernels = 0.0
        spans: list[_Span] = []
        for item in phase.items:
            if isinstance(item, Work):
                seconds = self.compute.seconds(item)
                spans.append(("compute", "", now, seconds))
                now, computing = now + seconds, computing + seconds
                kernels += item.kernels
            else:
                seconds = self.network.exchange_seconds(item, self.trainer)
                hidden = seconds * getattr(self.trainer, f"{item.traffic}_overlap")
                start = max(now - hidden, free)
                free, kernels = start + seconds, kernels + 1
                spans.append(("activations", f"{item.kind} {','.join(item.axes)}", start, seconds))
                now = max(now + seconds - hidden, start + seconds - hidden)
        now = max(now, free)
        # The device waits where the host cannot launch kernels as fast as they run. Kernels differ
        # in length, so that sets in gradually.
        waiting = ((kernels * self.trainer.launch_time) ** 4 + now**4) ** 0.25 - now
        spans.append(("compute", "", now, waiting))
        return _Priced(now + waiting, computing + waiting, spans)


class StageTime(NamedTuple):
    compute: float
    busy: float  # with exposed communication


class Timeline:
    def __init__(
        self,
        profile: Profile,
        chunks: Sequence[range],
        stage_states: Sequence[State],
        tied_seconds: float,
        prices: Prices,
        states: States,
        micro_batches: int,
        train: bool,
    ) -> None:
        self._profile, self._chunks, self._prices, self._states = profile, chunks, prices, states
        self._stage_states, self._count, self._train = stage_states, micro_batches, train
        self._stages = stages = len(stage_states)
        self._sends = [self._send(chunk) for chunk in chunks]
        blocking = 1 - prices.trainer.pipeline_overlap
        self._delay = max(self._sends) * (1 - blocking)
        self._seconds, computing = [], [0.0] * stages
        known: dict[tuple[PartProfile, ...], tuple[float, float, float]] = {}
        for at, chunk in enumerate(chunks):
            parts = tuple(profile.parts[chunk.start : chunk.stop])
            if parts not in known:
                forward, backward = (self._walk(chunk, phase) for phase in (False, True))
                known[parts] = forward[0], backward[0], forward[1] + backward[1]
            sent = self._sends[at] * blocking, self._sends[at - 1] * blocking * train
            self._seconds.append((known[parts][0] + sent[0], known[parts][1] + sent[1]))
            computing[at % stages] += known[parts][2]
        self._cycles = [sum(map(sum, self._seconds[stage::stages])) for stage in range(stages)]
        self._tails = [self._tail(stage, tied_seconds) for stage in range(stages)]
        self.stages = [
            StageTime(micro_batches * compute + state.update, micro_batches * cycle + sum(tail))
            for compute, cycle, tail, state in zip(
                computing, self._cycles, self._tails, stage_states
            )
        ]
        simulated = shortened(stages, micro_batches)
        updating = self._updates_start(self._ends(simulated)[1])
        if simulated < micro_batches:
            later = self._updates_start(self._ends(simulated + stages)[1])
            period = max((later - updating) / stages, *self._cycles)
            updating = later + period * (micro_batches - simulated - stages)
        self.step_seconds = updating + max([sum(t[1:]) for t in self._tails])

    def events(self) -> list[Event]:
        schedule = schedule_of(
            self._stages, len(self._chunks) // self._stages, self._count, self._train
        )
        ends, finished = self._ends(self._count)
        # The estimate extends a shorter run, and may differ from the whole one by a little.
        updating = self._updates_start(finished)
        scale = self.step_seconds / (updating + max([sum(tail[1:]) for tail in self._tails]))
        walks: dict[tuple[int, bool], list[_Span]] = {}
        found = []
        for (stage, chunk, micro_batch, is_backward), end in zip(schedule.slots, ends):
            if (chunk, is_backward) not in walks:
                spans = walks[chunk, is_backward] = []
                length = self._walk(self._chunks[chunk], is_backward, spans)[0]
                if send := self._sends[chunk - is_backward]:
                    spans.append(("pipeline", f"send {PIPELINE_AXIS}", length, send))
            start, phase = end - self._seconds[chunk][is_backward], _phase_name(is_backward)
            for stream, name, offset, seconds in walks[chunk, is_backward]:
                found.append(
                    Event(stage, stream, name, phase, micro_batch, start + offset, seconds)
                )
        for stage, (end, tail, state) in enumerate(zip(finished, self._tails, self._stage_states)):
            once: list[tuple[Stream, str, str, float, float]] = [
                (
                    "weights",
                    "reduce gradients",
                    "backward",
                    end + tail[0],
                    max(state.last_reduce, tail[0]),
                ),
                ("compute", "update", "optimizer", updating + tail[1], state.update),
                ("weights", "gather weights", "optimizer", updating + sum(tail[1:]), tail[2]),
            ]
            for stream, name, phase, stop, seconds in once:
                if seconds:
                    found.append(Event(stage, stream, name, phase, None, stop - seconds, seconds))
        return _in_order(found, scale)

    def _send(self, chunk: range) -> float:
        if self._stages == 1 or chunk.stop == len(self._profile.parts):
            return 0.0
        last, network = self._profile.parts[chunk[-1]], self._prices.network
        # The devices that have just added it up hold the same, so each can send a part.
        sums = [i for i in last.forward.items if isinstance(i, Exchange) and i.kind == "all_reduce"]
        alike = network.group(sums[-1].axes if sums and self._prices.trainer.splits_sends else ())
        sending = network.send_seconds(PIPELINE_AXIS, last.handed_on / alike.size)
        return sending + network.seconds("all_gather", alike, last.handed_on)

    def _ends(self, micro_batches: int) -> tuple[list[float], list[float]]:
        virtual_stages = len(self._chunks) // self._stages
        schedule = schedule_of(self._stages, virtual_stages, micro_batches, self._train)
        return ends_of(schedule, self._seconds, self._delay, self._stages)

    def _updates_start(self, ends: Sequence[float]) -> float:
        """The gradients' norm is that of all stages, so every update waits for the last."""
        return max([end + tail[0] for end, tail in zip(ends, self._tails)])

    def _tail(self, stage: int, tied_seconds: float) -> tuple[float, float, float]:
        """What a step adds once: the exposed reduction, the update and the exposed gather."""
        state, overlap = self._stage_states[stage], self._prices.trainer.data_overlap
        own = self._seconds[stage :: self._stages]
        first = self._states.of_part(self._profile.parts[self._chunks[stage].start])
        # Nothing hides the last gradients to be made, or the first weights to be needed.
        hidden = [
            min(overlap * max(seconds - bare, 0.0), sum([each[phase] for each in own]))
            for phase, seconds, bare in (
                (True, state.last_reduce, first.last_reduce),
                (False, state.last_gather, first.last_gather),
            )
        ]
        tied = tied_seconds * (stage in (0, self._stages - 1))
        return state.last_reduce - hidden[0] + tied, state.update, state.last_gather - hidden[1]

    def _walk(
        self, chunk: range, is_backward: bool, spans: list[_Span] | None = None
    ) -> tuple[float, float]:
        """A chunk's time and compute. Each part's weights are fetched while the one before runs."""
        if is_backward and not self._train:
            return 0.0, 0.0
        positions = chunk[::-1] if is_backward else chunk
        parts = [self._profile.parts[at] for at in positions]
        states = list(map(self._states.of_part, parts))
        # What lies outside the layers stays gathered for the backward phase.
        gathers = [s.gather * (p.is_layer or not is_backward) for s, p in zip(states, parts)]
        blocking = 1 - self._prices.trainer.data_overlap
        now = free = computing = 0.0

        def send(name: str, seconds: float) -> float:
            nonlocal now, free
            if not seconds:
                return 0.0
            start = max(now, free)
            now, free = now + blocking * seconds, start + seconds
            if spans is not None:
                spans.append(("weights", name, start, seconds))
            return free

        ready = send("gather weights", gathers[0])
        for at, part, state, following in zip(positions, parts, states, [*gathers[1:], 0.0]):
            now = max(now, ready)
            ready = send("gather weights", following)
            priced = self._prices.of(part.backward if is_backward else part.forward)
            local = state.local * is_backward
            if spans is not None:
                name = part_name(self._profile, at)
                spans += [(on, own or name, now + t, length) for on, own, t, length in priced.spans]
                spans += [("compute", name, now + priced.seconds, local)] * bool(local)
            now, computing = now + priced.seconds + local, computing + priced.compute + local
            if is_backward:
                send("reduce gradients", state.reduce)
        return max(now, free), computing


def _phase_name(is_backward: bool) -> str:
    return "backward" if is_backward else "forward"


def _in_order(events: list[Event], scale: float) -> list[Event]:
    """By stage, stream and start. One that would begin before the last has ended is cut short."""
    found: list[Event] = []
    free: dict[tuple[int, str], float] = {}
    for event in sorted(
        events, key=lambda each: (each.stage, each.stream, each.start + each.seconds)
    ):
        start = max(event.start * scale, free.get(event[:2], 0.0))
        free[event[:2]] = stop = max((event.start + event.seconds) * scale, start)
        found.append(Event(*event[:5], start, stop - start))
    return found
