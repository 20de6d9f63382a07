"""Improves a partial layout's plan by integer programs, and judges each by its estimate."""

import time
from collections.abc import Iterator
from itertools import cycle, islice

from shardwise.cost import Estimate
from shardwise.graph.runs import paired
from shardwise.plan import Layout
from shardwise.plan.propagate.propagation import Propagation
from shardwise.plan.schedule.backward import BackwardPhase
from shardwise.search.inner.memory import Held, held_by, kept_in
from shardwise.search.inner.network import Network, Vertex
from shardwise.search.inner.options import Choice, Option, Options
from shardwise.search.inner.pins import pinned
from shardwise.search.inner.prices import Prices
from shardwise.search.inner.problem import FoundLayout, Problem
from shardwise.search.inner.program import Cap, Picked, pick, seconds_of
from shardwise.search.inner.writing import Writer

__all__: list[str] = []

_FEW_CALLS = 8  # up to so many, every stress is tried, and two mesh axes are solved at once
_MOST_PASSES = 3  # over the mesh axes
_MOST_FITTINGS = 6
_MARGIN = 0.01  # of the cap, added each further time that a result does not fit after all
_LEEWAY = 1.06  # times the cap, in one last try
_MISPRICED = 1.03  # a step this much longer than the program thought is bound by something else


class Descent:
    def __init__(self, problem: Problem) -> None:
        self._problem, self._start = problem, problem.estimate(problem.layout)
        rates = self._start._rates()
        planner, (mesh, partial, *_) = rates.planner, rates.placement
        chooser, annotations, _ = planner._scheduled(mesh, partial, None)
        instances = planner.training.instances
        self._network = network = Network(instances, annotations.runs)
        self._propagation = Propagation(instances, chooser)
        self._options = Options(network, BackwardPhase(planner.training, chooser))
        solved = paired(network.runs, self._propagation.solve(annotations.runs))
        longest_last = sorted(solved, key=lambda run: len(run.instances))
        self._planned = self._options.planned(dict([run.data for run in longest_last]))
        self._prices = Prices(network, self._planned, chooser, self._start, rates)
        self._kept = kept_in(network, self._planned, rates)
        optional = [axis for axis in mesh.names if axis in partial._optional_axes]
        self._writer = Writer(planner.training.graph, planner._coverages.selector, optional)
        axes = [
            axis for axis, size in mesh.axes.items() if size > 1 and axis not in rates.data_axes
        ]
        calls = sum([vertex.is_call and vertex.is_searched for vertex in network.vertices])
        self._is_small = calls <= _FEW_CALLS
        at_once = self._is_small and len(axes) == 2
        self._groups = [tuple(axes)] if at_once else [(axis,) for axis in axes]
        self._only_options: dict[Vertex, list[Option]] | None = None
        self._judged: dict[object, FoundLayout] = {}

    def best(self) -> FoundLayout:
        best = min(self._candidates(), key=FoundLayout.rank, default=None)
        start = self._found(self._problem.layout, "", self._start)
        if best is not None and best.rank()[:2] <= start.rank()[:2]:
            return best
        # With no program solved, the only bound is the devices' peak.
        gap = best.gap if best else max(1 - self._start.mfu, 0.0) if self._groups else 0.0
        return self._judge(self._planned)._replace(gap=gap)

    def _candidates(self) -> Iterator[FoundLayout]:
        found = list(self._fitted(self._planned, self._start))
        yield from (each for _, each in found)
        if found:
            choice, last = found[-1]
            priced = seconds_of(self._network, choice, self._prices)
            if self._is_small or last.estimate.step_seconds > _MISPRICED * priced:
                for stress in self._prices.stresses(last.estimate):
                    self._prices.stress(stress)
                    yield from (each for _, each in self._fitted(choice, last.estimate))

    def _fitted(self, choice: Choice, estimate: Estimate) -> Iterator[tuple[Choice, FoundLayout]]:
        """First with no cap. Then the program's bytes are scaled to the last estimate's."""
        failures = 0
        for attempt in range(_MOST_FITTINGS):
            share = 1 - _MARGIN * max(failures - 2, 0)
            cap = self._cap(choice, estimate, share) if attempt else None
            better, gap, is_tight = self._descend(choice, cap)
            if better is None:
                return
            if attempt and better == choice:
                break
            choice, found = better, self._judge(better)._replace(gap=gap)
            yield choice, found
            if found.fits and not is_tight:
                return
            estimate, failures = found.estimate, failures + (not found.fits)
        if estimate.reserved_bytes <= self._problem.memory:  # the scaled bytes may be too cautious
            better, gap, _ = self._descend(choice, self._cap(choice, estimate, _LEEWAY))
            if better is not None:
                yield better, self._judge(better)._replace(gap=gap)

    def _cap(self, choice: Choice, estimate: Estimate, share: float) -> Cap:
        memory = max([stage.memory for stage in estimate.stages], key=lambda own: own.reserved)
        held, fixed = held_by(self._network, self._kept, choice), estimate.trainer.workspace
        state = memory.parameters + memory.gradients + memory.optimizer
        rest = max(memory.reserved - state - fixed, 0)
        if not (memory.activations and held.saved):
            state, rest = state + rest, 0
        weights = Held(state / max(held.parameters, 1), rest / max(held.saved, 1))
        return Cap(self._kept, weights, max(self._problem.memory * share - fixed, 1))

    def _descend(self, choice: Choice, cap: Cap | None) -> Picked:
        """Solves for one group of mesh axes after another, until none has anything to change."""
        groups, deadline = self._groups, self._problem.deadline
        best, gaps, settled = Picked(None), {}, 0
        for axes in islice(cycle(groups), _MOST_PASSES * len(groups)):
            if settled == len(groups) or time.monotonic() >= deadline:
                break
            options = self._only_options or self._options.around(choice, axes)
            self._only_options = options if len(groups) == 1 else None
            picked = pick(self._network, options, choice, self._prices, cap, deadline)
            if picked.choice is None:
                break
            settled = settled + 1 if picked.choice == choice else 1
            best, choice, gaps[axes] = picked, picked.choice, picked.gap
        if best.choice is not None and len(gaps) < len(groups):  # time ran out before some axis
            return best._replace(gap=max(1 - self._judge(choice).estimate.mfu, 0.0))
        return best._replace(gap=max(gaps.values(), default=0.0))

    def _judge(self, choice: Choice) -> FoundLayout:
        key = tuple(
            [(option.forward, option.stated, option.inputs[:1]) for option in choice.values()]
        )
        if key not in self._judged:
            annotated, strays = pinned(
                self._network, choice, self._propagation, self._problem.may_divide
            )
            text = self._writer.text(annotated)
            if text not in self._judged:
                layout = Layout.parse(text, "found layout")
                self._judged[text] = self._found(layout, text, self._problem.estimate(layout))
            names = [v.unit.instances[0].nodes[v.node.origin].name for v in strays if v.node]
            self._judged[key] = self._judged[text]._replace(strays=tuple(names))
        return self._judged[key]

    def _found(self, layout: Layout, text: str, estimate: Estimate) -> FoundLayout:
        return FoundLayout(layout, text, estimate, estimate.reserved_bytes <= self._problem.memory)
