"""Targets: files for other frameworks, written only when asked for.

The template `targets/for_NAME.EXT.jinja` makes the target NAME. An emitter, if the target has one,
picks the ops that it can serve and prepares them for the template.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from shardwise.errors import did_you_mean

from ..diagnostics import GenerationError, quoted
from ..model import Selection
from . import dtensor, jax, paddle
from .python import Package

EMITTERS: dict[str, Callable[[Package], Selection[Any]]] = {
    "dtensor": dtensor.select,
    "jax": jax.select,
    "paddle": paddle.select,
}


def target_templates(names: Sequence[str], directories: Sequence[Path]) -> set[str]:
    """The templates of the targets, as paths below the directories. A target may have several."""
    known: dict[str, set[str]] = {}
    for directory in directories:
        for path in directory.glob("targets/for_?*.*.jinja"):
            name = path.name.removeprefix("for_").partition(".")[0]
            known.setdefault(name, set()).add(f"targets/{path.name}")
    for name in names:
        if name not in known:
            raise GenerationError(
                f"error: {quoted(name)} is not a target.{did_you_mean(name, known)} "
                f"Give some of {', '.join(sorted(known))}, separated by spaces; or add "
                "targets/for_NAME.EXT.jinja to the directory of --templates"
            )
    return {template for name in names for template in known[name]}


class Selections(dict[str, Selection[Any]]):
    """Each emitter's result, by its target's name. It is made when it is first read."""

    def __init__(self, package: Package) -> None:
        self._package = package

    def __missing__(self, name: str) -> Selection[Any]:
        return self.setdefault(name, EMITTERS[name](self._package))

    def warnings(self, names: Sequence[str]) -> list[str]:
        """A line for each cause for which one of these targets leaves ops out."""
        causes: dict[tuple[str, str], list[str]] = {}
        for name in sorted(EMITTERS.keys() & names):
            for op, cause in self[name].left_out.items():
                causes.setdefault((name, cause), []).append(op)
        return [
            f"warning: the target {name} leaves out {', '.join(ops)}: {cause}"
            for (name, cause), ops in causes.items()
        ]
