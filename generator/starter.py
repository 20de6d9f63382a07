"""Copies the example project that `shardwise init` starts from."""

import os
import re
import sys
from pathlib import Path

from shardwise.files import write_atomically

from .diagnostics import GenerationError
from .emit.render import HOME

_PLAIN_PATH = re.compile(r"[\w/.+-]+")  # nothing that make or a shell would act on


def start_project(directory: str | os.PathLike[str]) -> list[Path]:
    """Write two custom ops with their rules, tests and Makefile. No file is replaced."""
    sources = [*(HOME / "templates" / "starter").iterdir(), HOME / "generator" / "ops.schema.json"]
    files = {Path(directory, path.name): _text(path) for path in sorted(sources) if path.is_file()}
    present = [path for path in files if os.path.lexists(path)]
    missing = [path for path in files if path not in present]
    # Some of the files, all as we write them, are what a run that was killed leaves.
    if not missing or not all(_holds(path, files[path]) for path in present):
        names = ", ".join(map(str, present))
        raise GenerationError(
            f"nothing was written, so as not to replace {names}; give a new directory"
        )
    Path(directory).mkdir(parents=True, exist_ok=True)
    try:
        for path in missing:
            write_atomically(path, files[path])
    except BaseException:
        for path in missing:
            path.unlink(missing_ok=True)
        raise
    return list(files)


def _holds(path: Path, text: str) -> bool:
    return path.is_file() and path.read_bytes() == text.encode()


def _text(path: Path) -> str:
    text = path.read_text(encoding="utf-8")
    if path.name != "Makefile" or not _PLAIN_PATH.fullmatch(sys.executable):
        return text
    # So that `make` works on this machine without activating the environment.
    return text.replace("?= python3", f"?= $(or $(wildcard {sys.executable}),python3)")
