"""Where a command's files go, and what it says of them."""

import os
import sys

from shardwise.cli.arguments import STANDARD_STREAM
from shardwise.files import STANDARD_OUTPUT, FilePath
from shardwise.plan.report.text import printable

__all__: list[str] = []


def destination(path: str) -> FilePath:
    return STANDARD_OUTPUT if path == STANDARD_STREAM else path


def note(what: str, path: FilePath) -> None:
    if path is not STANDARD_OUTPUT:
        print(printable(f"{what} to {os.fspath(path)}"), file=sys.stderr)
