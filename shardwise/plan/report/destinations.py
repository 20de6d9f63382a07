"""Where a command's files go."""

import os
from collections.abc import Sequence
from pathlib import Path

from shardwise.errors import ShardingError
from shardwise.mesh import Mesh


def path_for(
    path: str,
    mesh: Mesh,
    meshes: Sequence[Mesh],
    layout: str | None = None,
    layouts: Sequence[str | None] = (),
) -> str:
    """The path itself for one plan. For several, it names the layout and the mesh that vary.

    `plan.json` becomes `plan.dp=2,tp=4.json`, or `plan.tensor-parallel.dp=2,tp=4.json`.
    """
    if path == "-":
        return path
    stem, suffix = os.path.splitext(path)
    if len(layouts) > 1:
        names = [Path(str(each)).stem for each in layouts]
        at = layouts.index(layout)
        stem += f".{names[at]}" + f"-{at + 1}" * (names.count(names[at]) > 1)
    return f"{stem}.{mesh}{suffix}" if len(meshes) > 1 else stem + suffix


def check_destinations(written: Sequence[str | None], read: Sequence[str | None]) -> None:
    """Refuse a file that cannot be written, or that would replace an input or another output."""
    inputs = [Path(name) for name in read if name]
    inputs = [path / "config.json" if path.is_dir() else path for path in inputs]
    taken = {os.path.realpath(path): "an input" for path in inputs if path.is_file()}
    for name in filter(None, written):
        path = Path(os.path.realpath(name))
        if path.is_dir() or name.endswith(("/", os.sep)):
            raise ShardingError(f"{name}: this is a folder; give a file's name")
        if not path.parent.is_dir():
            raise ShardingError(f"{name}: its folder does not exist; make it first")
        if str(path) in taken:
            raise ShardingError(
                f"{name}: writing it would replace {taken[str(path)]}; use another name"
            )
        taken[str(path)] = "another output"
