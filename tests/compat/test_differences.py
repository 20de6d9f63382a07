"""Every row of the tables in docs/paddle.md is true."""

import re
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.compat.agreement import NO_ANSWER, SOUND, Agreement
from tests.compat.cases import answer, text
from tests.compat.notation import parse_answer, parse_case
from tests.compat.wheel import with_paddles_answers

PAGE = Path(__file__).parents[2] / "docs/paddle.md"
ROW = re.compile(r"\| `(\w+ (?:forward|reverse) .*?)` \| `?(.*?)`? \| `(.*?)` \|")


def documented():
    """The kind of difference, the call with Paddle's answer, and our answer."""
    for line in PAGE.read_text().splitlines():
        if line.startswith("### "):
            kind = line.removeprefix("### ")
        elif row := ROW.match(line):
            expect = row[2] if row[2] in NO_ANSWER else parse_answer(row[2])
            yield pytest.param(kind, parse_case(row[1]) | {"expect": expect}, row[3], id=row[1])


@pytest.mark.parametrize(("kind", "case", "ours"), list(documented()))
def test_the_difference_is_of_its_kind_and_our_answer_is_sound(kind, case, ours):
    assert text(answer(case)) == ours
    agreement = Agreement([case], most_elements=10_000)
    assert [found.lower() for found in agreement.counts] == [kind.lower()]
    assert (agreement.faults, agreement.unjudged) == ([], 0)


def test_the_tables_are_read():
    kinds = {row.values[0].lower() for row in documented()}
    assert {SOUND, "wrong values", "paddle crashes"} < kinds


@pytest.mark.skipif(not find_spec("paddle"), reason="needs paddlepaddle")
def test_paddle_answers_as_documented():
    # A crash comes of a write out of bounds, which need not crash every time.
    cases = [row.values[1] for row in documented() if row.values[1]["expect"] != "crashes"]
    assert with_paddles_answers(cases) == cases
