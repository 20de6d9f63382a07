"""The option --emit, for `plan` and `search`."""

import argparse
import sys
from dataclasses import fields

from shardwise.cost import Job
from shardwise.emit import TARGETS, Emitted
from shardwise.files import reading, show
from shardwise.plan.plan_file import VERSION
from shardwise.plan.report.text import printable

__all__: list[str] = []


def add_emit_option(group: argparse._ArgumentGroup) -> None:
    group.add_argument(
        "--emit",
        type=lambda text: text.strip().lower(),
        choices=TARGETS,
        metavar="TARGET",
        help=f"in place of the report, print the settings for one of {', '.join(TARGETS)}",
    )


def show_emitted(emitted: Emitted) -> None:
    """JSON has no comments, so its notes go to standard error."""
    if not emitted.text.startswith("#"):
        print(*map(printable, emitted.notes), sep="\n", file=sys.stderr)
    show(emitted.text.removesuffix("\n"))


def saved_job(path: str) -> Job:
    """That of the estimate in a saved plan, if it has one."""
    with reading(path, "plan", VERSION) as document:
        estimate = document.get("estimate", {})
        return Job(**{f.name: estimate[f.name] for f in fields(Job) if f.name in estimate})
