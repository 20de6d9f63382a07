"""Reads the files of devices and trainers: named figures, each with its source."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, fields
from math import isfinite
from pathlib import Path
from typing import Any

from shardwise.errors import ShardingError, did_you_mean
from shardwise.files import FilePath, is_version
from shardwise.plan.layout.entries import Located, items_of
from shardwise.plan.layout.reader import read_yaml, text_of

__all__: list[str] = []

_VERSION = 1
_SHIPPED = Path(__file__).with_name("shipped")
_FILE_KEYS = ("version", "extends", "sources")
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

Reader = Callable[[str, str], Any]  # takes a figure's text, and what an error calls it


@dataclass(frozen=True)
class SettingsFiles:
    """The files of one kind."""

    kind: str
    readers: Mapping[str, Reader]

    def shipped(self) -> tuple[str, ...]:
        return tuple(sorted(path.stem for path in self._folder.glob("*.yaml")))

    def load(self, source: FilePath, record: type) -> dict[str, Any]:
        """The fields of the record."""
        found = self._read(os.fspath(source), Path(), ())
        lacking = [f.name for f in fields(record) if f.default is MISSING and f.name not in found]
        if lacking:
            raise ShardingError(
                f"{os.fspath(source)}: the {self.kind} lacks {', '.join(lacking)}; add a line for "
                f"each, or start from a shipped one, as in `extends: {self.shipped()[0]}`"
            )
        return found

    @property
    def _folder(self) -> Path:
        return _SHIPPED / f"{self.kind}s"

    def _path(self, given: str, folder: Path) -> Path:
        path, names = folder / given, self.shipped()
        spelled = shipped_name(given)
        if path.is_file():
            return path
        if spelled not in names:
            longer = " or ".join([repr(name) for name in names if name.startswith(f"{spelled}-")])
            raise ShardingError(
                f"there is no {self.kind} file {given!r}, and the shipped {self.kind}s are "
                f"{', '.join(names)}."
                + (f" Did you mean {longer}?" if longer else did_you_mean(given, names))
            )
        return self._folder / f"{spelled}.yaml"

    def _read(self, given: str, folder: Path, above: tuple[Path, ...]) -> dict[str, Any]:
        path = self._path(given, folder)
        if path.resolve() in above:
            raise ShardingError(f"{path} extends itself; remove one `extends`")
        document = read_yaml(text_of(path, str(path)), str(path), self.kind)
        if not isinstance(document, Located) or "version" not in document:
            raise ShardingError(
                f"{path}:1: a {self.kind} file must start with the line `version: {_VERSION}`"
            )
        places = document.places
        if not is_version(document["version"], _VERSION):
            raise ShardingError(
                f"{places['version']}: the version is {document['version']!r:.40}, but this "
                f"shardwise reads version {_VERSION}"
            )
        found: dict[str, Any] = {"sources": {}}
        if "extends" in document:
            try:
                found = self._read(str(document["extends"]), path.parent, (*above, path.resolve()))
            except ShardingError as error:
                raise ShardingError(f"{places['extends']}: {error}") from None
        keys = (*_FILE_KEYS, *self.readers)
        for key, value, place in items_of(document, str(path), f"a {self.kind}", keys):
            if key in self.readers:
                if not isinstance(value, str | int):
                    raise ShardingError(f"{place}: {key} takes one value")
                found[key] = self.readers[key](str(value), f"{place}: {key}")
                found["sources"].pop(key, None)
        cited = items_of(document.get("sources"), places.get("sources", ""), "sources")
        for figures, source, place in cited:
            for figure in map(str.strip, figures.split(",")):
                if figure not in self.readers:
                    hint = did_you_mean(figure, self.readers)
                    raise ShardingError(f"{place}: a {self.kind} has no figure {figure!r}.{hint}")
                found["sources"][figure] = str(source or "")
        return {**found, "name": path.stem}


def shipped_name(given: str) -> str:
    return "-".join(given.lower().replace("_", " ").split())


def read_flag(text: str, what: str) -> bool:
    if text.lower() not in _TRUTHS:
        raise ShardingError(f"{what}: cannot read {text!r}; write true or false")
    return _TRUTHS[text.lower()]


def read_share(text: str, what: str) -> float:
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        if isfinite(share) and 0 <= share <= 1:
            return share
    except ValueError:
        pass
    raise ShardingError(f"{what}: cannot read {text!r}; give a share from 0 to 1, as 0.8 or 80%")


def read_number(text: str, what: str) -> float:
    if not re.fullmatch(r"\d{1,9}\.?\d*|\.\d+", text):
        raise ShardingError(f"{what}: cannot read {text!r}; give a number, 0 or more")
    return float(text)


def read_count(text: str, what: str) -> int:
    if not (text.isdecimal() and len(text) < 10 and int(text) > 0):
        raise ShardingError(f"{what}: cannot read {text!r}; give a whole number, 1 or more")
    return int(text)


def one_of(*choices: str) -> Reader:
    def read(text: str, what: str) -> str:
        if text.lower() not in choices:
            raise ShardingError(
                f"{what} is {text!r}, but it must be one of {', '.join(choices)}."
                + did_you_mean(text, choices)
            )
        return text.lower()

    return read


def positive(reader: Reader) -> Reader:
    def read(text: str, what: str) -> Any:
        if (amount := reader(text, what)) <= 0:
            raise ShardingError(f"{what} must be more than 0")
        return amount

    return read
