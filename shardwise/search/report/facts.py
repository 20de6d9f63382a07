"""What the text, the page and the JSON all say about searches."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from shardwise.cost.report.facts import rate_of
from shardwise.plan.report.totals import counted
from shardwise.plan.report.units import time_text
from shardwise.plan.units import size_text, three_digits
from shardwise.search.outer.result import TIE, Candidate, SearchResult

__all__: list[str] = []

Command = Callable[[Candidate], list[str]]  # the arguments after `shardwise` that plan it
TIES = (
    f"Equal ranks are within {TIE:.0%} of their fastest, too close for an estimate to order, and "
    "have the simplest first. * marks the fastest of all."
)
_HOUR, _DAY = 3600, 24 * 3600


class Column(NamedTuple):
    title: str
    is_number: bool
    cell: Callable[[Candidate], str]


def as_list(results: SearchResult | Sequence[SearchResult]) -> list[SearchResult]:
    found = list(results) if isinstance(results, Sequence) else [results]
    if not found or not all([isinstance(each, SearchResult) for each in found]):
        raise TypeError(f"expected a SearchResult, or a list of some, but got {results!r}")
    return found


def fastest_first(results: Sequence[SearchResult]) -> list[Candidate]:
    found = [each for result in results for each in result.candidates]
    return sorted(found, key=lambda each: each.estimate.step_seconds)


def ranked(result: SearchResult) -> Iterator[tuple[str, Candidate]]:
    for at, group in enumerate(result.ties(), 1):
        yield from ((f"{at}{'*' * (each is result.best)}", each) for each in group)


def days(candidate: Candidate, tokens: float) -> float:
    """`tokens` are examples, if those are not sequences."""
    return tokens / rate_of(candidate.estimate)[1] / _DAY


def device_hours(candidate: Candidate, tokens: float) -> float:
    return days(candidate, tokens) * _DAY / _HOUR * candidate.mesh.size


def title(result: SearchResult) -> str:
    return f"{result.model}, {'training step' if result.train else 'forward pass'}"


def devices_text(result: SearchResult) -> str:
    return f"{result.devices:,} {result.cluster.device.name}"


def job_text(result: SearchResult) -> str:
    shown = result.best or result.closest
    assert shown is not None
    job, memory = shown.job, result.cluster.device.memory
    tokens = f" of {job.seq:,} tokens" if job.seq else ""
    return (
        f"A batch of {counted(job.batch or 1, 'example')}{tokens}, precision "
        f"{job.precision or 'as stored'}, trainer {shown.estimate.trainer.name}; a device may "
        f"reserve {size_text(result.memory)} of its {size_text(memory)}"
    )


def columns(shown: Sequence[Candidate], train: bool, tokens: float | None) -> list[Column]:
    """A setting that none of the candidates uses is left out."""
    found = [
        Column("mesh", False, lambda c: str(c.mesh)),
        Column("layout", False, lambda c: c.layout_name),
        Column("micro-batch", True, lambda c: f"{c.job.micro_batch:,}"),
    ]
    if train or any([each.job.zero for each in shown]):
        found.append(Column("ZeRO", False, _zero_text))
    if train:
        found.append(Column("recompute", False, lambda c: c.job.recompute))
    if any([each.job.virtual_stages > 1 for each in shown]):
        found.append(Column("virtual", True, lambda c: str(c.job.virtual_stages)))
    found += [
        Column("step", True, lambda c: time_text(c.estimate.step_seconds)),
        Column("MFU", True, lambda c: f"{c.estimate.mfu:.1%}"),
        Column("peak", True, lambda c: size_text(c.estimate.peak_bytes)),
        Column("bound by", False, lambda c: c.bound_by),
    ]
    if tokens:
        found.append(Column("days", True, lambda c: three_digits(days(c, tokens))))
        found.append(Column("GPU-hours", True, lambda c: three_digits(device_hours(c, tokens))))
    return found


def remarks(result: SearchResult) -> Iterator[str]:
    """Why the answer is less than a full one."""
    if closest := result.closest:
        needed = closest.estimate.reserved_bytes
        within = needed <= result.cluster.device.memory
        yield (
            f"Nothing {'' if result.is_complete else 'that was tried '}fits on "
            f"{devices_text(result)}. The closest reserves {size_text(needed)}, "
            f"{size_text(needed - result.memory)} too much"
            + (", but would fit with a smaller margin." if within else ".")
        )
        if smallest := result.smallest_fit:
            yield f"The fewest devices found to do are {smallest.mesh.size:,}, as {smallest.mesh}."
        elif result.is_complete:
            yield (
                "More devices were not found to help with this batch and these choices; pin less, "
                "or give a larger batch, a shorter sequence or a device with more memory."
            )
    if not result.is_complete:
        gap = f" An untried candidate could save at most {result.gap:.0%} of the step."
        yield "The time limit stopped the search." + gap * bool(result.best)


def _zero_text(candidate: Candidate) -> str:
    job = candidate.job
    return f"{job.zero} among {job.shard_group}" if job.shard_group else str(job.zero)
