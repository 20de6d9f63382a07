"""Traces a model at its own sizes, and again with symbols for them.

Each way falls back on a plainer one: symbols on fixed sizes, and folding on a full trace, whose
errors are the ones reported.
"""

from __future__ import annotations

import logging
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from shardwise.frontend.exported import read_exported
from shardwise.frontend.folding.folded import Folded, Replay, Span, unfold
from shardwise.frontend.folding.tracing import MarkedExport, check_numbering
from shardwise.frontend.lowering import lower
from shardwise.frontend.modules import export
from shardwise.frontend.program import Program, Quantization
from shardwise.frontend.symbolic.guards import SizeReader
from shardwise.frontend.symbolic.sizes import Expression, Sizes, fixed
from shardwise.frontend.symbolic.trace import Trace
from shardwise.graph.graph import Graph
from shardwise.graph.own_ops import RegistryLike

# A call takes several times as long to trace with symbols. This many take about ten seconds.
MAX_SYMBOLIC_CALLS = 1200

_log = logging.getLogger(__name__)


class Example(NamedTuple):
    """A model on the meta device, and its arguments. It serves for one trace."""

    model: Any
    inputs: Mapping[str, Any]


def trace_fixed(
    example: Example,
    rebuild: Callable[[], Example],
    registry: RegistryLike | None = None,
    quantized: Mapping[str, Quantization] | None = None,
) -> tuple[Folded | Program, Graph]:
    name = type(example.model).__name__
    try:
        marked = MarkedExport(*example)
        program = read_exported(marked.exported)
        check_numbering(program)
        folded = marked.folded(program)
        program = unfold(folded)
    except Exception as error:  # the model's own code may raise anything
        _log.info("%s is traced in full: %s", name, error)
    else:
        return folded, lower(program, name, registry, quantized)[0]
    model, inputs = rebuild()
    with torch.enable_grad():
        program = read_exported(export(model, (), inputs, name))
    return program, lower(program, name, registry, quantized)[0]


def generalised(
    trace: Trace,
    graph: Graph,
    sizes: Sizes,
    axes: Mapping[str, Mapping[int, str]],
    rebuild: Callable[[], Example],
) -> tuple[Trace, tuple[Expression, ...]]:
    """For a trace at fixed sizes, one that holds for as many sizes as can be, and its guards.

    `axes` names the sizes of each input. The result is known to give `graph` at `sizes`.
    """
    traced = _traced_calls(trace.program)
    if traced > MAX_SYMBOLIC_CALLS:
        _log.info("%s is kept at fixed sizes: it makes %d distinct calls", trace.name, traced)
    elif max(sizes.values()) > 1:
        try:
            folds = isinstance(trace.program, Folded)
            program, guards = _trace_symbolic(rebuild(), axes, sizes, folds)
            symbolic = trace._replace(program=program, has_symbols=True)
            holds = all(guard.at(sizes) for guard in guards)
            if holds and _equal(symbolic.graph(sizes, graph._registry), graph):
                return symbolic, guards
            _log.info("%s gives another graph with symbolic sizes", trace.name)
        except Exception as error:  # not every op or model can be traced with symbols
            _log.info("%s is kept at fixed sizes: %s", trace.name, error)
    return trace, fixed(sizes)


def _traced_calls(program: Folded | Program) -> int:
    if isinstance(program, Program):
        return len(program.calls)
    steps = [step for step in program.steps if not isinstance(step, Replay)]
    return sum(len(step.calls) if isinstance(step, Span) else 1 for step in steps)


def _trace_symbolic(
    example: Example, axes: Mapping[str, Mapping[int, str]], sizes: Sizes, folds: bool
) -> tuple[Folded, tuple[Expression, ...]]:
    # Export never leaves a size of 1 open.
    axes = {key: {at: name for at, name in axes[key].items() if sizes[name] > 1} for key in axes}
    dynamic = {key: dict.fromkeys(own, torch.export.Dim.AUTO) for key, own in axes.items()}
    with _silence():
        marked = MarkedExport(*example, dynamic, folds=folds)
    reader = SizeReader(marked.exported, axes, sizes)
    folded = marked.folded(read_exported(marked.exported, reader.number))
    return folded, reader.guards(folded)


def _equal(first: Graph, second: Graph) -> bool:
    def parts(graph: Graph) -> tuple[Any, ...]:
        tables = graph.values, graph.aliases, graph.outputs, graph.updates
        return graph.nodes, *[list(table.items()) for table in tables]

    return repr(parts(first)) == repr(parts(second))  # which tells 1 from 1.0, and NaN is NaN


@contextmanager
def _silence() -> Iterator[None]:
    """Whatever the model has to say, it said when it was traced at its own sizes."""
    level = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)
