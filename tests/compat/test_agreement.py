import json
import re
from importlib.util import find_spec
from pathlib import Path

import pytest

from shardwise.compat.paddle import contains_spmd_rule
from tests.compat.agreement import NO_ANSWER, SAME, SOUND, Agreement
from tests.compat.cases import random_cases
from tests.compat.shapes import DRAWS
from tests.compat.wheel import with_paddles_answers

ROOT = Path(__file__).parents[2]
RECORDED = ROOT.parent / "shared/conformance/paddle-3.3.1.jsonl"
MOST_ELEMENTS = 30_000


def test_every_rule_of_paddles_is_there():
    assert [name for name in DRAWS if not contains_spmd_rule(name)] == []


@pytest.mark.skipif(not RECORDED.exists(), reason="the recorded calls are not here")
def test_recorded_calls():
    cases = [json.loads(line) for line in RECORDED.read_text().splitlines()]
    assert {case["rule"] for case in cases} == DRAWS.keys()
    agreement = Agreement(cases, MOST_ELEMENTS)
    assert (agreement.faults, agreement.inexact) == ([], [])
    # Many are too large to simulate here, so the counts are held, and not the docs' share.
    assert agreement.counts[SAME] >= 4037
    assert agreement.counts[SOUND] <= 23


@pytest.mark.skipif(not find_spec("paddle"), reason="needs paddlepaddle")
def test_fresh_calls_agree_as_often_as_the_docs_say():
    """Other calls than those that the docs count, on which Paddle is wrong a little more often."""
    agreement = Agreement(with_paddles_answers(random_cases(seed=1, each=10)), MOST_ELEMENTS)
    assert (agreement.faults, agreement.inexact) == ([], [])
    assert agreement.counts[SAME] >= stated("README.md", "of the random calls") * agreement.sound
    assert agreement.counts[SAME] >= 0.925 * agreement.answered
    assert agreement.unjudged <= 60  # those of the rules that stand for no op


def test_the_stated_shares_follow_from_the_table():
    page = (ROOT / "docs/paddle.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| \[?([\w ]+)\S* \| ([\d,]+) \|$", page, re.MULTILINE)
    counts = {kind: int(count.replace(",", "")) for kind, count in rows}
    answered = sum(count for kind, count in counts.items() if kind not in NO_ANSWER.values())
    sound = counts[SAME] + counts[SOUND]
    for share, total in [
        (stated("docs/paddle.md", "of Paddle's answers"), answered),
        (stated("docs/paddle.md", "of its sound ones"), sound),
        (stated("README.md", "of the random calls"), sound),
    ]:
        assert share == pytest.approx(counts[SAME] / total, abs=0.0005)


def stated(page, words):
    text = " ".join((ROOT / page).read_text(encoding="utf-8").split())
    return float(re.search(rf"([\d.]+)% {words}", text)[1]) / 100
