"""A layout's annotations, and how they are read from mappings."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from shardwise.errors import ShardingError, did_you_mean

__all__: list[str] = []

SECTIONS = ("inputs", "parameters", "modules", "outputs", "tensors", "fully_shard")
REST = "..."  # in a sharding: all other axes, whole
STRIPED = 0  # as the first of an axis's cuts: a number of blocks that suits its size

Dims = tuple[Any, ...]  # per tensor axis: its cuts, or REST


class Entry(NamedTuple):
    """One annotation."""

    section: str  # one of SECTIONS, but "module input" or "module output" for "modules"
    pattern: str
    sharding: Dims  # for "fully_shard", the mesh axes
    where: str  # its file and line
    when: str = ""  # it applies only to a model with a module or parameter of this pattern
    may_be_overridden: bool = False
    may_not_fit: bool = False

    def __str__(self) -> str:
        axes = (cuts if cuts == REST else _axis_text(cuts) for cuts in self.sharding)
        text = ", ".join(self.sharding if self.section == "fully_shard" else axes)
        return f"{self.section} {self.pattern!r}: [{text}] ({self.where})"

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Put the entry's file and line before any error."""
        try:
            yield
        except ShardingError as error:
            raise ShardingError(f"{self.where}: {error}") from None


def _axis_text(cuts: tuple[str | int, ...]) -> str:
    if cuts[:1] == (STRIPED,):
        return f"{{striped: {_axis_text(cuts[1:])}}}"
    if len(cuts) > 1:
        return f"[{', '.join(map(str, cuts))}]"
    return str(cuts[0]) if cuts else "null"


class Contents(NamedTuple):
    """All that a layout is."""

    name: str
    entries: tuple[Entry, ...]
    optional_axes: tuple[str, ...]


class Located(dict[str, Any]):
    """A mapping read from a file, which knows the place of each key."""

    places: dict[str, str]


def items_of(
    mapping: Any, where: str, what: str, keys: Sequence[str] = ()
) -> Iterator[tuple[str, Any, str]]:
    """Each key, its value and its place. With `keys`, no others are allowed."""
    if mapping is None:
        return
    if not isinstance(mapping, Mapping):
        raise ShardingError(f"{where}: {what} must be a mapping, with a `key: value` on each line")
    for key, value in mapping.items():
        place = mapping.places[key] if isinstance(mapping, Located) else where
        if not isinstance(key, str):
            raise ShardingError(f"{place}: {what} has the key {key!r}, but keys must be text")
        if keys and key not in keys:
            raise ShardingError(
                f"{place}: {what} has no key {key!r}; it takes {', '.join(keys)}."
                + did_you_mean(key, keys)
            )
        yield key, value, place


def entries_of(
    sections: Any, where: str, when: str = "", other_keys: Sequence[str] = ()
) -> Iterator[Entry]:
    for section, body, start in items_of(sections, where, "a layout", (*other_keys, *SECTIONS)):
        if section in other_keys:
            continue
        for pattern, value, place in items_of(body, start, section):
            if section == "modules":
                for side, given, line in items_of(value, place, "a module", ("input", "output")):
                    yield Entry(f"module {side}", pattern, _sharding(given, line), line, when)
            elif section == "fully_shard":
                yield Entry(section, pattern, axis_names(value, place), place, when)
            else:
                yield Entry(section, pattern, _sharding(value, place), place, when)


def axis_names(given: Any, where: str) -> tuple[str, ...]:
    names = [given] if isinstance(given, str) else given
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise ShardingError(f"{where}: give a mesh axis, such as dp, or a list of them")
    return tuple(dict.fromkeys(names))


def _sharding(given: Any, where: str) -> Dims:
    if isinstance(given, str) and given.lower() == "replicated":
        return (REST,)
    if not isinstance(given, list | tuple):
        raise ShardingError(
            f"{where}: a sharding is a list with an item per tensor axis, such as [tp, null] or "
            "[dp, ...], or the word replicated"
        )
    sharding = tuple(_cuts(item, where) for item in given)
    if sharding.count(REST) > 1:
        raise ShardingError(f"{where}: a sharding may have {REST} only once")
    return sharding


def _cuts(item: Any, where: str) -> Any:
    if item is ... or item == REST:
        return REST
    if isinstance(item, Mapping):
        axes = item.get("striped") if len(item) == 1 else None
        if not axes:
            raise ShardingError(
                f"{where}: a mapping in a sharding must name the mesh axes to stripe on, as in "
                "{striped: cp}"
            )
        return STRIPED, *axis_names(axes, where)
    cuts = () if item is None else tuple(item) if isinstance(item, list | tuple) else (item,)
    valid = all(isinstance(cut, str) or (type(cut) is int and cut > 0) for cut in cuts)
    if not valid or (cuts and not isinstance(cuts[-1], str)):
        raise ShardingError(
            f"{where}: each item of a sharding must be null, a mesh axis, a list of mesh axes such "
            "as [dp, tp], or a number of blocks and a mesh axis, such as [3, tp]"
        )
    return cuts
