import json
from importlib.util import find_spec
from pathlib import Path

import pytest

from shardwise.compat.paddle import contains_spmd_rule
from tests.compat.agreement import SAME, Agreement
from tests.compat.cases import random_cases
from tests.compat.shapes import DRAWS
from tests.compat.wheel import with_paddles_answers

RECORDED = Path(__file__).parents[3] / "shared/conformance/paddle-3.3.1.jsonl"
MOST_ELEMENTS = 30_000


def test_every_rule_of_paddles_is_there():
    assert [name for name in DRAWS if not contains_spmd_rule(name)] == []


@pytest.mark.skipif(not RECORDED.exists(), reason="the recorded calls are not here")
def test_recorded_calls():
    cases = [json.loads(line) for line in RECORDED.read_text().splitlines()]
    assert {case["rule"] for case in cases} == DRAWS.keys()
    check(Agreement(cases, MOST_ELEMENTS))


@pytest.mark.skipif(not find_spec("paddle"), reason="needs paddlepaddle")
def test_fresh_calls():
    check(Agreement(with_paddles_answers(random_cases(seed=1, each=10)), MOST_ELEMENTS))


def check(agreement):
    assert agreement.faults == []
    assert agreement.inexact == []
    assert agreement.counts[SAME] >= 0.88 * agreement.answered
    assert agreement.counts[SAME] >= 0.95 * agreement.sound
