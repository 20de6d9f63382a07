"""An estimate, or a comparison of estimates, as text."""

from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest

from shardwise.cost.estimate import Estimate
from shardwise.cost.report import facts
from shardwise.plan import Plan
from shardwise.plan.report import text, totals
from shardwise.plan.report.peak import peak_text
from shardwise.plan.report.text import Line, joined, listed, table, under, wrapped
from shardwise.plan.report.units import time_text
from shardwise.plan.units import size_text, three_digits


def text_report(estimate: Estimate, plan: Plan, *, layout: str | None = None) -> str:
    """The step's time and verdict, their parts, and then the collectives of `Estimator.plan`."""
    where = f"on {estimate.mesh} ({facts.devices_text(estimate)}){under(layout)}"
    settings = facts.batch_text(estimate), facts.settings_text(estimate, plan.train)
    pipeline = facts.pipeline_axis(estimate)
    scope = " and micro-batch" + ", through all stages" * bool(pipeline)
    traffic = list(text.traffic(plan, scope, pipeline))
    accumulation = facts.accumulation_text(estimate, plan.train)
    return joined(
        [
            text.heading(plan, where, *settings),
            _lead(estimate, plan.train),
            text.unruled(plan),
            _time(estimate),
            _memory(estimate),
            text.collectives(plan, " and micro-batch, before --zero and --recompute"),
            [*traffic, *wrapped(accumulation, "  ", "  ")] if traffic else [],
            listed("Warnings", [*facts.warnings_of(estimate), *totals.warnings_of(plan)]),
        ]
    )


def peak_report(estimate: Estimate) -> str:
    """The largest tensors that the fullest device holds at its peak, by group."""
    return joined([peak_text(facts.peak_sentence(estimate), facts.held_at_peak(estimate))])


def comparison(
    estimates: Sequence[Estimate], plans: Sequence[Plan], *, layouts: Sequence[str] | None = None
) -> str:
    """One column for each estimate of one model on one cluster. `layouts` names each one's."""
    if not estimates or len(estimates) != len(plans):
        raise TypeError("comparison: it needs at least one estimate, and the plan of each")

    def row(label: str, cell: Callable[[Estimate], str]) -> list[str]:
        return [label, *map(cell, estimates)]

    first, train = estimates[0], plans[0].train
    unit, limit = facts.rate_of(first)[0], size_text(first.cluster.device.memory)
    times = list(map(facts.time_parts, estimates))
    memories = [facts.memory_parts(e.stages[facts.fullest_stage(e)].memory) for e in estimates]
    lines: list[Line] = [
        row("mesh", lambda e: str(e.mesh)),
        *([["layout", *layouts]] if layouts else []),
        row("step time", lambda e: time_text(e.step_seconds)),
        row(f"{unit} a second", lambda e: three_digits(facts.rate_of(e)[1])),
        row("MFU", lambda e: f"{e.mfu:.1%}"),
        row(f"fits in {limit}", lambda e: ("yes" if e.fits else "no") + "?" * facts.is_close(e)),
        "",
        *([part, *[time_text(own[part]) for own in times]] for part in times[0]),
        "",
        *(
            [part, *[size_text(own[part]) for own in memories]]
            for part in memories[0]
            if any([own[part] for own in memories])
        ),
        row("reserved memory", lambda e: size_text(e.reserved_bytes)),
        "",
        row("devices", lambda e: f"{e.mesh.size:,}"),
        row("batch", lambda e: f"{e.job.batch:,}"),
        row("micro-batches", lambda e: f"{e.micro_batches:,} of {e.job.micro_batch:,}"),
        row("ZeRO", lambda e: str(e.job.zero)),
    ]
    names = [f"{e.mesh}{under(name)}" for e, name in zip_longest(estimates, layouts or ())]
    compared = f"in {len(plans)} ways" if layouts else f"on {len(plans)} meshes"
    settings = facts.settings_text(first, train, with_zero=False)
    notes = [_fastest(estimates, names), facts.error_text(train)]
    notes += ["A ? is a verdict within that error."] * any(map(facts.is_close, estimates))
    return joined(
        [
            text.heading(plans[0], f"{compared}, on {first.cluster.device.name}", settings),
            table(lines, "<" + ">" * len(estimates)),
            wrapped(" ".join(notes)),
            text.unruled(plans[0]),
            *(
                listed(f"Warnings on {name}", [*facts.warnings_of(e), *totals.warnings_of(plan)])
                for name, e, plan in zip(names, estimates, plans)
            ),
        ]
    )


def _fastest(estimates: Sequence[Estimate], names: Sequence[str]) -> str:
    """By rate, as their batches may differ."""
    rates = {name: facts.rate_of(e)[1] for name, e in zip(names, estimates) if e.fits}
    if not rates:
        return "None of them fits."
    best, *others = sorted(rates, key=lambda name: -rates[name])
    if not others:
        return f"Only {best} fits."
    return f"Of those that fit, {best} is the fastest, by {rates[best] / rates[others[0]] - 1:.0%}."


def _lead(estimate: Estimate, train: bool) -> Iterator[str]:
    unit, rate = facts.rate_of(estimate)
    each, peak = rate / estimate.mesh.size, estimate.cluster.device.bf16 / 1e12
    yield from table(
        [
            ["Step time", time_text(estimate.step_seconds)],
            [f"{unit.title()} a second", f"{three_digits(rate)}, or {three_digits(each)} a device"],
            ["MFU", f"{estimate.mfu:.1%} of {three_digits(peak)} TFLOP/s"],
            ["Memory", f"{size_text(estimate.reserved_bytes)} reserved on the fullest device"],
        ],
        "<<",
    )
    for sentence in facts.verdict(estimate, train), facts.error_text(train):
        yield from wrapped(sentence, "  ", "  ")


def _time(estimate: Estimate) -> Iterator[str]:
    yield "Time" + ", on the busiest stage" * (len(estimate.stages) > 1)
    parts, step = facts.time_parts(estimate).items(), estimate.step_seconds
    yield from table([[part, time_text(own), f"{own / step:.1%}"] for part, own in parts], "<>>")


def _memory(estimate: Estimate) -> Iterator[str]:
    """Of a long pipeline: the first stage, the last and the fullest."""
    stages, last = estimate.stages, len(estimate.stages) - 1
    shown = range(last + 1) if last < 6 else sorted({0, facts.fullest_stage(estimate), last})
    parts = [facts.memory_parts(stages[at].memory) for at in shown]
    lines = [["stage", *map(str, shown)], ["layers", *[str(stages[at].layers) for at in shown]]]
    lines *= last > 0
    for part in parts[0]:
        if any(sizes := [own[part] for own in parts]):
            lines.append([part, *map(size_text, sizes)])
    lines.append(["reserved", *[size_text(stages[at].memory.reserved) for at in shown]])
    yield "Memory per device, at its peak (--why peak lists the tensors)"
    yield from table(lines, "<" + ">" * len(parts))
    yield from wrapped(facts.peak_sentence(estimate), "  ", "  ")
