"""Pictures of how a tensor lies on the mesh. Their size does not grow with the mesh."""

from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import NamedTuple

from shardwise.cuts import piece_count, pieces
from shardwise.plan.report.markup import Markup, tag
from shardwise.plan.report.totals import counted
from shardwise.plan.specs import local_bytes, used_axes
from shardwise.plan.units import size_text
from shardwise.spec import TensorSpec

_COLOURS = 8  # as in page.css
_MOST_COLUMNS, _MOST_ROWS = 12, 8
_ELLIPSIS = "\N{HORIZONTAL ELLIPSIS}"


class Band(NamedTuple):
    """A row or a column of tiles."""

    indices: Mapping[int, range]  # by tensor axis
    coordinates: Mapping[str, int]  # of the devices that hold it


def _shown(count: int, most: int) -> list[int | None]:
    """All positions, or the first few, a gap and the last."""
    return list(range(count)) if count <= most else [*range(most // 2), None, count - 1]


def _digits(position: int, radices: Sequence[int]) -> list[int]:
    digits = []
    for radix in reversed(radices):
        position, digit = divmod(position, radix)
        digits.append(digit)
    return digits[::-1]


def _sides(spec: TensorSpec) -> tuple[list[int], list[int]]:
    """The sharded axes that run down the picture, and the one that runs across."""
    sharded = [axis for axis, cuts in enumerate(spec.cuts) if cuts]
    is_rows = len(sharded) == 1 and sharded[0] < spec.ndim - 1
    return (sharded, []) if is_rows else (sharded[:-1], sharded[-1:])


def _count(spec: TensorSpec, axes: Sequence[int]) -> int:
    return prod(piece_count(spec.cuts[axis], spec.mesh.axes) for axis in axes)


def band(spec: TensorSpec, axes: Sequence[int], position: int) -> Band:
    """The band at a position, in the order of the indices along these axes."""
    # A stride's blocks are named too, as if they were a mesh axis, so that one can be picked.
    names = {
        axis: tuple(
            c if isinstance(c, str) else f"{axis} {at}" for at, c in enumerate(spec.cuts[axis])
        )
        for axis in axes
    }
    sizes = {
        name: spec.mesh.axes[cut] if isinstance(cut, str) else cut
        for axis in axes
        for name, cut in zip(names[axis], spec.cuts[axis])
    }
    at = dict(zip(sizes, _digits(position, list(sizes.values()))))
    indices = {axis: pieces(spec.shape[axis], names[axis], sizes, at)[0] for axis in axes}
    return Band(indices, {name: digit for name, digit in at.items() if name in spec.mesh.axes})


def _bands(spec: TensorSpec, axes: Sequence[int], most: int) -> list[Band | None]:
    return [None if at is None else band(spec, axes, at) for at in _shown(_count(spec, axes), most)]


def _shard(spec: TensorSpec, coordinates: Mapping[str, int]) -> int:
    """The number of the shard that the devices at these coordinates hold."""
    number = 0
    for axis, size in spec.mesh.axes.items():
        if any(axis in axes for axes in spec.dims):
            number = number * size + coordinates[axis]
    return number


def _colour(spec: TensorSpec, shard: int) -> str:
    # The shift keeps a tile apart from the one below it, when a row is a multiple of the palette.
    return f"c{(shard + 3 * (shard // _COLOURS)) % _COLOURS}" if any(spec.cuts) else "whole"


def glyph(spec: TensorSpec, name: str) -> Markup:
    """A thumbnail of the tiles, as an SVG symbol."""
    down, across = _sides(spec)
    rows = [band(spec, down, at) for at in range(min(_count(spec, down), 4))]
    columns = [band(spec, across, at) for at in range(min(_count(spec, across), _MOST_COLUMNS))]
    width, height = 40 / len(columns), 20 / len(rows)
    cells = [
        tag(
            f"rect.{_colour(spec, _shard(spec, {**row.coordinates, **column.coordinates}))}",
            x=f"{x * width:.3g}",
            y=f"{y * height:.3g}",
            width=f"{width:.3g}",
            height=f"{height:.3g}",
        )
        for y, row in enumerate(rows)
        for x, column in enumerate(columns)
    ]
    pending = tag("text", "\N{N-ARY SUMMATION}", x=20, y=14) if spec.partial else None
    return tag("symbol", cells, pending, id=name, viewBox="0 0 40 20")


def picture(spec: TensorSpec, pipeline: str | None = None) -> Markup:
    """The tensor's tiles, beside the mesh with each device in its tile's colour."""
    return tag(
        "div.picture",
        tag("figure", tag("figcaption", "Tiles of the tensor"), tag("div.scrolls", _tiles(spec))),
        tag("figure", tag("figcaption", "Devices of the mesh"), tag("div.scrolls", _devices(spec))),
        tag("p", " ".join(_facts(spec, pipeline))),
    )


def _facts(spec: TensorSpec, pipeline: str | None) -> Iterator[str]:
    yield f"A device holds up to {list(spec.local_shape())}, {size_text(local_bytes(spec))}."
    if pipeline:
        yield f"Along {pipeline}, only the stage that runs its layer holds it."
    used = {*used_axes(spec), pipeline}
    copies = {axis: size for axis, size in spec.mesh.axes.items() if axis not in used and size > 1}
    if copies:
        yield f"{counted(prod(copies.values()), 'device')} along {', '.join(copies)} hold the same."
    for axis, kind in spec.partial.items():
        yield f"The devices along {axis} each hold a part of a pending {kind}."


def _tiles(spec: TensorSpec) -> Markup:
    down, across = _sides(spec)
    rows, columns = _bands(spec, down, _MOST_ROWS), _bands(spec, across, _MOST_COLUMNS)

    def tile(row: Band | None, column: Band | None) -> Markup:
        if row is None or column is None:
            return tag("td.gap", _ELLIPSIS)
        at = {**row.coordinates, **column.coordinates}
        shard, holders = _shard(spec, at), _coordinates_text(at) or "every device"
        is_empty = not all([*row.indices.values(), *column.indices.values()])
        return tag(f"td.{'empty' if is_empty else _colour(spec, shard)}", holders, data_shard=shard)

    def heading(given: Band | None) -> Markup:
        held = given.indices.values() if given else ()
        return tag("th", ", ".join(f"{r.start}:{r.stop}" if r else "empty" for r in held))

    corner = [
        f"{arrow} axis {', '.join(map(str, axes))}"
        for arrow, axes in (("↓", down), ("→", across))
        if axes
    ]
    return tag(
        "table.grid.tiles",
        tag("tr", tag("th", "\n".join(corner)), map(heading, columns)) if corner else None,
        (tag("tr", heading(row), (tile(row, column) for column in columns)) for row in rows),
    )


def _devices(spec: TensorSpec) -> Markup:
    mesh = spec.mesh
    *major, minor = mesh.names
    width = mesh.axes[minor]
    columns = _shown(width, _MOST_COLUMNS)

    def device(row: int | None, column: int | None) -> Markup:
        if row is None or column is None:
            return tag("td.gap", _ELLIPSIS)
        position = row * width + column
        at = mesh.coordinates(position)
        shard, is_empty = _shard(spec, at), _holds_nothing(spec, at)
        colour = "empty" if is_empty else _colour(spec, shard)
        return tag(f"td.{colour}", str(mesh.device_ids[position]), data_shard=shard)

    def heading(row: int | None) -> Markup:
        at = {} if row is None else dict(zip(major, _digits(row, mesh.shape[:-1])))
        return tag("th", _coordinates_text(at, " "))

    return tag(
        "table.grid.devices",
        tag(
            "tr", tag("th", f"→ {minor}"), (tag("th", "" if c is None else str(c)) for c in columns)
        ),
        (
            tag("tr", heading(row), (device(row, column) for column in columns))
            for row in _shown(mesh.size // width, _MOST_ROWS)
        ),
    )


def _holds_nothing(spec: TensorSpec, at: Mapping[str, int]) -> bool:
    return any(
        cuts and not any(pieces(size, cuts, spec.mesh.axes, at))
        for size, cuts in zip(spec.shape, spec.cuts)
    )


def _coordinates_text(at: Mapping[str, int], separator: str = "\n") -> str:
    return separator.join(f"{axis}={index}" for axis, index in at.items())
