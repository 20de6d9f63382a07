"""Reads layout files."""

import json
import os
from pathlib import Path
from typing import Any

from shardwise.errors import ShardingError, did_you_mean
from shardwise.files import FilePath, is_version
from shardwise.number_text import split_number_hint
from shardwise.plan.layout.entries import Contents, Located, axis_names, entries_of, items_of

__all__: list[str] = []

_VERSION = 1
_SHIPPED = Path(__file__).with_name("shipped")
_FILE_KEYS = ("version", "extends", "optional_axes", "when")
_DEEPEST = 8  # when, its pattern, modules, a pattern, a side, a sharding, an axis's cuts


def shipped_names() -> tuple[str, ...]:
    return tuple(sorted(path.stem for path in _SHIPPED.glob("*.yaml")))


def load_layout(source: FilePath, folder: Path = Path(), above: tuple[Path, ...] = ()) -> Contents:
    """`above` has the files that extend this one."""
    given = os.fspath(source)
    path = folder / given
    name = str(path)
    shipped = given.lower().replace("_", "-")
    if shipped in shipped_names() and not path.is_file():
        path, name = _SHIPPED / f"{shipped}.yaml", f"{shipped}.yaml"
    elif not path.exists():
        raise ShardingError(
            f"there is no layout file {name!r}, and the shipped layouts are "
            f"{', '.join(shipped_names())}.{did_you_mean(given, shipped_names())}"
        )
    if path.resolve() in above:
        raise ShardingError(f"{name} extends itself; remove one `extends`")
    return parse_layout(text_of(path, name), name, path.parent, (*above, path.resolve()))


def text_of(path: Path, name: str) -> str:
    data = path.read_bytes()
    try:
        return data.decode(json.detect_encoding(data))  # UTF-8, 16 or 32, as in YAML
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ShardingError(f"{name}:{line}: this is not UTF-8 text; save it as that") from None


def parse_layout(
    text: str, name: str, folder: Path = Path(), above: tuple[Path, ...] = ()
) -> Contents:
    document = read_yaml(text, name)
    if not isinstance(document, Located) or "version" not in document:
        raise ShardingError(f"{name}:1: a layout must start with the line `version: {_VERSION}`")
    places = document.places
    if not is_version(document["version"], _VERSION):
        raise ShardingError(
            f"{places['version']}: the version is {document['version']!r:.40}, but this shardwise "
            f"reads version {_VERSION}"
        )
    entries = list(entries_of(document, name, other_keys=_FILE_KEYS))
    for pattern, sections, place in items_of(document.get("when"), places.get("when", ""), "when"):
        entries += entries_of(sections, place, pattern)
    optional = axis_names(document.get("optional_axes") or (), places.get("optional_axes", name))
    if "extends" in document:
        if not isinstance(document["extends"], str):
            raise ShardingError(f"{places['extends']}: extends takes one layout's name or file")
        try:
            base = load_layout(document["extends"], folder, above)
        except ShardingError as error:
            raise ShardingError(f"{places['extends']}: {error}") from None
        entries += [entry._replace(may_be_overridden=True) for entry in base.entries]
        optional += base.optional_axes
    return Contents(name, tuple(entries), optional)


def read_yaml(text: str, name: str, kind: str = "layout") -> Any:
    import yaml

    try:
        # Text copied from a web page has spaces that do not break.
        root = yaml.compose(text.replace("\N{NO-BREAK SPACE}", " "), yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        about_alias = "alias" in f"{error.context} {error.problem}"
        hint = "; put a pattern that starts with * in quotes" if about_alias else ""
        hint = "; remove the Markdown fence" if "'`'" in str(error.problem) else hint
        hint = "; YAML takes spaces here, not tabs" if r"'\t'" in str(error.problem) else hint
        raise ShardingError(f"{name}:{line}: not valid YAML: {error.problem}{hint}") from None
    except (yaml.YAMLError, RecursionError):
        raise ShardingError(f"{name}: not a {kind}, which is YAML text") from None
    return None if root is None else _plain(root, name, 0, {})


def _plain(node: Any, name: str, depth: int, seen: dict[int, Any]) -> Any:
    """A YAML node as Python data. A scalar is null, a whole number or text: `on` stays a name."""
    if node.id == "scalar":
        digits = node.value.replace("_", "")
        if node.tag.endswith(":int") and digits.isdecimal() and len(digits) < 20:
            return int(digits)
        return None if node.tag.endswith(":null") else node.value
    if depth > _DEEPEST:
        raise ShardingError(f"{name}:{node.start_mark.line + 1}: nested deeper than a layout is")
    if id(node) not in seen:  # an alias is read once, however often it is used
        if node.id == "sequence":
            words = [item.value if item.id == "scalar" else "" for item in node.value]
            if hint := split_number_hint(",".join(words)):
                raise ShardingError(f"{name}:{node.start_mark.line + 1}: {hint}")
            seen[id(node)] = [_plain(item, name, depth + 1, seen) for item in node.value]
        else:
            seen[id(node)] = _mapping(node, name, depth, seen)
    return seen[id(node)]


def _mapping(node: Any, name: str, depth: int, seen: dict[int, Any]) -> Located:
    mapping = Located()
    mapping.places = {}
    merged: list[Located] = []
    for key, value in node.value:
        place = f"{name}:{key.start_mark.line + 1}"
        if key.id != "scalar":
            raise ShardingError(f"{place}: put a pattern that starts with {{ or [ in quotes")
        if key.tag.endswith(":merge"):
            merged += _bases(_plain(value, name, depth + 1, seen), place)
            continue
        if key.value in mapping:
            raise ShardingError(
                f"{place}: {key.value!r} is also at {mapping.places[key.value]}; keep one"
            )
        mapping[key.value], mapping.places[key.value] = _plain(value, name, depth + 1, seen), place
    for base in merged:  # after the mapping's own patterns, since the first match wins
        for word in base:
            mapping.setdefault(word, base[word])
            mapping.places.setdefault(word, base.places[word])
    return mapping


def _bases(value: Any, place: str) -> list[Located]:
    bases = value if isinstance(value, list) else [value]
    if not all(isinstance(base, Located) for base in bases):
        raise ShardingError(f"{place}: `<<` merges mappings only; write it as `<<: *anchor`")
    return bases
