"""Times and rates as people write them, and the options that have units."""

import re
from collections.abc import Callable, Sequence
from math import isfinite

from shardwise.errors import ShardingError, did_you_mean
from shardwise.mesh import Mesh
from shardwise.plan.units import three_digits
from shardwise.resharding import Link

_TIMES = {"s": 1, "ms": 1e-3, "us": 1e-6, "\N{GREEK SMALL LETTER MU}s": 1e-6, "ns": 1e-9, "min": 60}
_DATA = re.compile(r"(?:([kmgt])(i)?)?(b|bits?|bytes?)?", re.IGNORECASE)
_PER_SECOND = re.compile(r"(.*)(?:/s|/sec|/second|ps)", re.IGNORECASE)
_FLOPS = re.compile(r"([kmgtp])?flop(?:s|s?/s|s?/sec)", re.IGNORECASE)
_QUANTITY = re.compile(r"\s*((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(\D*)")
_COMMA_IN_NUMBER = re.compile(r"(?<![\w.])\d+,\d+")

_Unit = Callable[[str], float]  # its worth; raises ValueError with a hint, which may be empty


def time_text(seconds: float) -> str:
    unit = "s" if seconds >= 1 or not seconds else "ms" if seconds >= 1e-3 else "us"
    return f"{three_digits(seconds / _TIMES[unit])} {unit}"


def link_text(link: Link) -> str:
    return f"{time_text(link.latency)}, {three_digits(link.bandwidth / 1e9)} GB/s"


def read_size(text: str, option: str) -> int:
    return int(_quantity(text, _size_unit, option, "80GiB"))


def read_time(text: str, option: str, example: str) -> float:
    return _quantity(text, _time_unit, option, example)


def read_rate(text: str, option: str) -> float:
    return _quantity(text, _rate_unit, option, "450GB/s or 3200Gbit/s")


def read_flops(text: str, option: str) -> float:
    return _quantity(text, _flops_unit, option, "989 TFLOP/s")


def read_links(
    latencies: Sequence[str], bandwidths: Sequence[str], meshes: Sequence[Mesh]
) -> list[dict[str, Link]]:
    """Each mesh's links."""
    latency, bandwidth = read_link_figures(latencies, bandwidths, meshes)
    default = Link()
    return [
        {
            axis: Link(latency.get(axis, default.latency), bandwidth.get(axis, default.bandwidth))
            for axis in mesh.names
            if axis in latency or axis in bandwidth
        }
        for mesh in meshes
    ]


def read_link_figures(
    latencies: Sequence[str], bandwidths: Sequence[str], meshes: Sequence[Mesh]
) -> tuple[dict[str, float], dict[str, float]]:
    """By axis, from items such as `tp=2us,dp=20us`. A bare value is for every axis."""
    axes = list(dict.fromkeys(axis for mesh in meshes for axis in mesh.names))
    latency = _by_axis(latencies, axes, _time_unit, "--latency", "tp=2us,dp=20us")
    bandwidth = _by_axis(bandwidths, axes, _rate_unit, "--bandwidth", "tp=300GB/s,dp=400Gbit/s")
    if 0 in bandwidth.values():
        raise ShardingError("--bandwidth must be more than 0")
    return latency, bandwidth


def _by_axis(
    given: Sequence[str], axes: Sequence[str], unit: _Unit, option: str, example: str
) -> dict[str, float]:
    amounts: dict[str, float] = {}
    for items in given:
        _refuse_comma_in_number(items, option)
        # A space separates items only before a name, since one may stand before a unit.
        for item in re.split(r"[,;]|(?<=[^,;\s])\s+(?=\w+\s*=)", items.strip().rstrip(",;")):
            axis, _, text = (part.strip() for part in item.rpartition("="))
            amount = _quantity(text, unit, option, example)
            if axis and axis not in axes:
                raise ShardingError(
                    f"{option}: {axis!r} is not one of the mesh's axes ({', '.join(axes)})."
                    + did_you_mean(axis, axes)
                )
            if amounts.setdefault(axis, amount) != amount:
                raise ShardingError(
                    f"{option}: it has two values for {axis or 'every axis'}; "
                    f"give each axis one, as in {example}"
                )
    everywhere = dict.fromkeys(axes, amounts.pop("")) if "" in amounts else {}
    return everywhere | amounts


def _quantity(text: str, unit: _Unit, option: str, example: str) -> float:
    _refuse_comma_in_number(text, option)
    hint = ""
    if found := _QUANTITY.fullmatch(re.sub(r"(?<=\d)_(?=\d)", "", text)):
        number, name = float(found[1]), "".join(found[2].split())
        try:
            amount = number * unit(name) if number or name else 0.0
            if isfinite(amount):
                return amount
        except ValueError as error:
            hint = str(error)
    raise ShardingError(
        f"{option}: cannot read {text!r}; give a number and its unit, as in {example}.{hint}"
    )


def _refuse_comma_in_number(text: str, option: str) -> None:
    if found := _COMMA_IN_NUMBER.search(text):
        raise ShardingError(
            f"{option}: cannot read {found[0]!r}; write a number with no comma, like 1500 or 1.5"
        )


def _time_unit(name: str) -> float:
    short = re.sub(r"sec(ond)?s?$", "s", name.casefold())
    if short not in _TIMES:
        raise ValueError(did_you_mean(name, _TIMES))
    return _TIMES[short]


def _flops_unit(name: str) -> float:
    if not (found := _FLOPS.fullmatch(name)):
        raise ValueError("")
    return float(1000 ** " kmgtp".index((found[1] or " ").lower()))


def _size_unit(name: str) -> float:
    """In bytes. Nobody counts memory in bits, so 80gb and 80G are bytes, and 80Gb is a slip."""
    scale, base = _data_unit(name)
    if base.lower().startswith("bit") or (base == "b" and not name.islower()):
        raise ValueError(f" {name} would be bits; for bytes, write a capital B.")
    return scale


def _rate_unit(name: str) -> float:
    """In bytes a second. Both bits and bytes are usual, so the spelling must tell them apart."""
    found = _PER_SECOND.fullmatch(name)
    scale, base = _data_unit(found[1] if found else name)
    if found and len(base) > 1:
        return scale / 8 if base.lower().startswith("bit") else scale
    if found and base == "b" and (name.endswith("bps") or name[0].isupper()):
        return scale / 8
    if found and base == "B" and not name.endswith("BPS"):
        return scale
    if len(base) > 1:
        raise ValueError(f" {name} is an amount; for a rate, write {name}/s.")
    raise ValueError(f" {name} may be bits or bytes a second; write it like Gbit/s or GB/s.")


def _data_unit(name: str) -> tuple[int, str]:
    """The prefix's worth, and the word for bits or bytes as it was typed, if there is one."""
    found = _DATA.fullmatch(name)
    if not name or not found:
        raise ValueError("")
    power = " kmgt".index((found[1] or " ").lower())
    return (1024 if found[2] else 1000) ** power, found[3] or ""
