"""The pictures show what the specs mean."""

from itertools import product
from xml.etree import ElementTree

import pytest

from shardwise import Mesh
from shardwise.plan.report.tiles import glyph, picture


def grids(spec):
    """The tile and device tables, as rows of cells."""
    return [list(map(list, table)) for table in ElementTree.fromstring(picture(spec)).iter("table")]


@pytest.mark.parametrize(
    "text",
    [
        "f32[5@b, 4]",
        "f32[4, 7@(b,a)]",
        "f32[2@(a,b)]",
        "f32[3@a, 2, 12@(2,b)]",
        "f32[3@a, 4@b]{c:sum}",
        "f32[3@a, 5@c, 4@b]",
    ],
)
def test_each_device_has_the_colour_of_the_tiles_that_it_holds(text):
    mesh = Mesh({"a": 2, "b": 3, "c": 2}, range(100, 112))
    spec = mesh.parse(text)
    (top, *rows), devices = grids(spec)
    sharded = [axis for axis, cuts in enumerate(spec.cuts) if cuts]
    drawn, colours = {}, {}
    for left, *tiles in rows:
        for above, tile in zip(top[1:], tiles, strict=True):
            bounds = ", ".join(filter(None, (left.text, above.text))).split(", ")
            if "empty" not in bounds:
                ranges = tuple(range(*map(int, pair.split(":"))) for pair in bounds)
                drawn.setdefault(tile.get("data-shard"), set()).add(ranges)
            colours[tile.get("data-shard")] = tile.get("class")
    cells = [cell for row in devices[1:] for cell in row[1:]]
    assert [int(cell.text) for cell in cells] == list(mesh.device_ids)
    for position, cell in enumerate(cells):
        held = product(*(spec.local_ranges(position)[axis] for axis in sharded))
        assert drawn.get(cell.get("data-shard"), set()) == set(filter(all, held))
        assert cell.get("class") == colours[cell.get("data-shard")]


def test_a_huge_mesh_is_drawn_by_its_corners():
    spec = Mesh(dp=10**9, tp=10**6).parse("f32[2000000000@dp, 1000000@tp]")
    tiles, devices = grids(spec)
    assert tiles[-1][0].text == "1999999998:2000000000"
    assert devices[-1][-1].text == str(10**15 - 1)
    assert len(picture(spec) + glyph(spec, "g")) < 15_000


def test_copies_and_pending_sums_are_told():
    text = picture(Mesh(dp=2, tp=4).parse("f32[]{tp:sum}"))
    assert "2 devices along dp hold the same" in text
    assert "along tp each hold a part of a pending sum" in text
