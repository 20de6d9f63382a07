"""The stages in order: read, link, bind, render, and then write or compare."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from shardwise.rules import KERNELS

from .check.binding import bind, kernel_table
from .check.findings import findings, unused_rules
from .check.links import link
from .diagnostics import Fault, GenerationError, Place, Report, Source, counted
from .emit.formatting import Formatter
from .emit.render import render
from .model import BoundOp
from .output import differences, strays, with_manifest, write
from .parse.entries import read_entries

AnyPath = str | PathLike[str]


@dataclass(frozen=True)
class Outcome:
    """What a run found. Each op's name is in one of the first three fields."""

    with_rule: tuple[str, ...]
    with_default: tuple[str, ...]
    lacking_rule: tuple[str, ...]  # they name a rule that no kernel serves, and get the default
    warnings: tuple[str, ...]
    changed: tuple[str, ...] = ()  # the files written or deleted
    diff: str = ""  # from a check: how the package differs from the YAML

    @property
    def summary(self) -> str:
        rule, default, lacking = map(len, (self.with_rule, self.with_default, self.lacking_rule))
        return (
            f"{counted(rule + default + lacking, 'op')}: {rule} with a rule, {default} with the "
            f"replicated default, {lacking} with a rule that shardwise lacks"
        )


def generate(
    ops: Sequence[AnyPath],
    backward: Sequence[AnyPath] = (),
    *,
    out: AnyPath,
    rules: Sequence[str] = (),
    templates: AnyPath | None = None,
    lenient: bool = False,
    check: bool = False,
    targets: Sequence[str] = (),
    strict: bool = False,
) -> Outcome:
    """Write a typed package for the ops in the YAML files, or with `check` only compare it.

    `rules` names importable modules that hold more kernels, and `targets` the other frameworks to
    write the rules for. With `strict`, likely slips are errors. Raises `GenerationError`, with
    every fault of the input, before anything is written.
    """
    lists = {"ops": ops, "backward": backward, "rules": rules, "targets": targets}
    for name, value in lists.items():
        if isinstance(value, str | PathLike):
            raise TypeError(f"{name} is {value!r}, but it must be a list, even of one")
    sources, directory = [Path(path) for path in (*ops, *backward)], Path(out)
    report = Report(lenient=lenient, strict=strict)
    bound = analyse(sources, rules, report)
    formatter = Formatter(directory / "__pycache__" / "black.shardwise")
    overrides = None if templates is None else Path(templates)
    warnings, changed, diff = list(report.shown_warnings()), [], ""
    files = with_manifest(render(bound, sources, overrides, formatter, targets, warnings.append))
    if check:
        diff = differences(directory, files)
    else:
        changed = write(directory, files)
        formatter.save()
        warnings += [
            f"{path}: warning: shardwise did not write this, so it is kept; a check will fail"
            for path in strays(directory, files)
        ]
    return Outcome(
        with_rule=tuple(op.name for op in bound if op.kernel),
        with_default=tuple(op.name for op in bound if not op.rule),
        lacking_rule=tuple(op.name for op in bound if op.rule and not op.kernel),
        warnings=tuple(warnings),
        changed=tuple(changed),
        diff=diff,
    )


def analyse(sources: Sequence[Path], rules: Sequence[str], report: Report) -> list[BoundOp]:
    """The checked ops of the files, each with its kernel."""
    if len({path.resolve() for path in sources}) < len(sources):
        raise GenerationError(f"a file is given twice among {', '.join(map(str, sources))}")
    files = [read_entries(path, report) for path in sources]
    entries = [entry for file in files for entry in file or ()]
    # Links into a file that could not be read would all look broken.
    linked = link(entries, Report() if None in files else report)
    kernels = kernel_table(rules)
    bound = bind(linked, kernels, report)
    report.raise_errors()
    theirs = [kernel for kernel in kernels if kernel not in KERNELS]
    for fault in (*findings(linked, bound), *unused_rules(theirs, bound)):
        report.suspect(fault)
    report.raise_errors()
    report.warnings += [
        Fault(Place(Source(str(path), []), 0, 0), "the file defines no op")
        for path, file in zip(sources, files)
        if not file
    ]
    return bound
