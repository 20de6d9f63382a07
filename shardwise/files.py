"""Writes files whole or not at all, and reads and writes our JSON documents."""

import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from shardwise.errors import ShardingError
from shardwise.scratch import scratch_folder

__all__ = ["write_atomically"]

FilePath = str | os.PathLike[str]


class _StandardOutput(os.PathLike[str]):
    def __fspath__(self) -> str:
        return "standard output"


STANDARD_OUTPUT = _StandardOutput()  # a path to write to


def write_atomically(path: FilePath, text: str) -> None:
    """Replace a file whole, or leave it as it was."""
    with naming(path):
        if path is STANDARD_OUTPUT:
            print(text, end="", flush=True)
        elif os.path.exists(path) and not os.path.isfile(path):  # a pipe cannot be replaced
            Path(path).write_text(text, encoding="utf-8", newline="\n")
        else:
            target = Path(os.path.realpath(path))
            with scratch_folder(target.parent) as folder:
                draft = folder / target.name
                draft.write_text(text, encoding="utf-8", newline="\n")
                if target.exists():
                    draft.chmod(target.stat().st_mode)
                draft.replace(target)


def show(text: object) -> None:
    """As `print`, but a failure names standard output."""
    write_atomically(STANDARD_OUTPUT, f"{text}\n")


@contextmanager
def naming(path: FilePath) -> Iterator[None]:
    """Blame an OSError on this file. A failed write names none, or only a draft."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from None


def write_document(path: FilePath, kind: str, version: int, body: Mapping[str, Any]) -> None:
    document = {"format": f"shardwise-{kind}", "version": version, **body}
    try:
        text = json.dumps(document, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise ShardingError(f"{os.fspath(path)}: cannot save the {kind}: {error}") from None
    write_atomically(path, text + "\n")


@contextmanager
def reading(path: FilePath, kind: str, version: int) -> Iterator[dict[str, Any]]:
    """Give a file's document, and blame the file for whatever goes wrong in taking it apart."""
    name = os.fspath(path)
    try:
        document = json.loads(Path(path).read_bytes())
    except json.JSONDecodeError as error:
        raise ShardingError(
            f"{name}:{error.lineno}: not a saved {kind}, which is JSON: {json_problem(error)}"
        ) from None
    except (ValueError, RecursionError):
        raise ShardingError(f"{name}: not a saved {kind}, which is JSON text") from None
    found = document.get("format") if isinstance(document, dict) else None
    if found != f"shardwise-{kind}":
        raise ShardingError(
            f"{name}: not a saved {kind}: its format is {found!r}, not 'shardwise-{kind}'"
        )
    if not is_version(document.get("version"), version):
        raise ShardingError(
            f"{name}: its version is {document.get('version')!r}, but this shardwise reads version "
            f"{version}; upgrade shardwise, or save the {kind} again"
        )
    try:
        yield document
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ShardingError(f"{name}: the {kind} is damaged: {problem}; save it again") from None


def is_version(found: object, version: int) -> bool:
    return str(found).removesuffix(".0") == str(version)


def not_json_because(text: str) -> str:
    """The cause, if the text starts in one of the ways that a copied or edited file does."""
    start = text.lstrip()
    if start.startswith("```"):
        return "it is inside a Markdown fence; remove that"
    if start.startswith(("//", "/*")):
        return "it starts with a comment, and JSON has none; remove that"
    return "" if start else "it is empty"


def json_problem(error: json.JSONDecodeError) -> str:
    """The cause, in the terms of someone who has edited the file."""
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if rest.startswith(("//", "/*", "#")) and before:
        return "JSON has no comments; remove this one"
    if rest.startswith(("}", "]")) and before.endswith(","):
        return f"remove the comma before the {rest[0]}"
    return not_json_because(error.doc) or error.msg


def typed(value: Any, kind: type, what: str) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"{what} is {value!r:.60}, not a {kind.__name__}")
    return value


def encoded(value: Any) -> Any:
    """An attribute as strict JSON, which has no infinite, undefined or complex numbers."""
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": repr(value)}
    if isinstance(value, complex):
        return {"$complex": repr(value)}
    if isinstance(value, Mapping):
        return {key: encoded(item) for key, item in value.items()}
    return [encoded(item) for item in value] if isinstance(value, list | tuple) else value


def decoded(value: Any, sequence: type = tuple) -> Any:
    if isinstance(value, list):
        return sequence(decoded(item, sequence) for item in value)
    if not isinstance(value, dict):
        return value
    if value.keys() == {"$float"}:
        return float(value["$float"])
    if value.keys() == {"$complex"}:
        return complex(value["$complex"])
    return {key: decoded(item, sequence) for key, item in value.items()}
