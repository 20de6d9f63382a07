"""Copies the example project that `shardwise init` starts from."""

import os
import re
import sys
from pathlib import Path

from .diagnostics import GenerationError
from .render import HOME

_PLAIN_PATH = re.compile(r"[\w/.+-]+")  # nothing that make or a shell would act on


def start_project(directory: str | os.PathLike[str]) -> list[Path]:
    """Write one custom op with its rule, reference, test and Makefile. No file is replaced."""
    sources = [*(HOME / "templates" / "starter").iterdir(), HOME / "generator" / "ops.schema.json"]
    files = {Path(directory, path.name): _text(path) for path in sorted(sources) if path.is_file()}
    if present := [str(path) for path in files if os.path.lexists(path)]:
        raise GenerationError(
            f"nothing was written, so as not to replace {', '.join(present)}; give a new directory"
        )
    Path(directory).mkdir(parents=True, exist_ok=True)
    try:
        for path, text in files.items():
            path.write_text(text, encoding="utf-8", newline="\n")
    except BaseException:
        for path in files:
            path.unlink(missing_ok=True)
        raise
    return list(files)


def _text(path: Path) -> str:
    text = path.read_text(encoding="utf-8")
    if path.name != "Makefile" or not _PLAIN_PATH.fullmatch(sys.executable):
        return text
    # So that `make` works on this machine without activating the environment.
    return text.replace("?= python3", f"?= $(or $(wildcard {sys.executable}),python3)")
