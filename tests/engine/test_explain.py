import logging
import subprocess
import sys
from pathlib import Path

import pytest

from shardwise import Mesh, ops, reverse

t = Mesh(dp=2, tp=4).parse


def test_an_explanation_has_the_notation_the_tensors_and_the_reasons():
    assert ops.matmul(t("[8@dp, 16@tp]"), t("[16, 4@dp]")).explain().splitlines() == [
        "matmul: m k, k n -> m n",
        "  k is reduced (sum)",
        "inputs",
        "  x: f32[8@dp, 16@tp], as given",
        "  y: given f32[16, 4@dp], required f32[16@tp, 4]",
        "    k is sharded on tp, to match x",
        "    n loses dp: dp goes to m, and can shard one factor only",
        "outputs",
        "  out: f32[8@dp, 4]{tp:sum}",
        "    pending sum on tp: k is sharded there",
    ]


@pytest.mark.parametrize(
    ("result", "reason"),
    [
        (lambda: ops.softmax(t("[8@tp]")), "the op needs all of a on each device"),
        (lambda: ops.relu(t("[8]{tp:sum}")), "the pending sum on tp is resolved: it does not pass"),
        (lambda: ops.multiply(t("[8]{tp:sum}"), t("[8@tp]")), "tp is needed for sharding"),
        (lambda: ops.mean(t("[6@tp]")), "needs shards of equal size"),
        (lambda: ops.reshape(t("[6@tp, 8]"), [48]), "would not line up"),
        (lambda: ops.add(t("[1@tp]"), t("[8]")), "an axis of size 1"),
        (lambda: ops.linear_v2(t("[2, 8@tp]"), t("[8, 2]"), t("[2]")), "added only once"),
        (lambda: ops.embedding(t("i64[2]"), t("[8@tp, 2]")), "the variant 'shifted_ids'"),
        (lambda: reverse.softmax(t("[8]"), out=t("[8@tp]")), "wanted f32[8@tp], comes out f32[8]"),
        (lambda: ops.inverse(t("[8@tp, 8]")), "no rule, so every tensor is replicated"),
    ],
)
def test_each_change_has_its_reason(result, reason):
    assert reason in result().explain()


def test_every_call_is_logged_at_debug_level_even_if_remembered(caplog):
    result = ops.relu(t("[8@dp]"))
    assert caplog.messages == []
    with caplog.at_level(logging.DEBUG, "shardwise"):
        ops.relu(t("[8@dp]"))
    assert caplog.messages == [result.explain()]


def test_logging_may_be_imported_after_the_first_call():
    code = (
        "from shardwise import Mesh, ops; x = Mesh(dp=2).parse('[8]'); ops.relu(x)\n"
        "import logging; ops.relu(x); logging.basicConfig(level='DEBUG'); ops.relu(x)"
    )
    root = Path(__file__).parents[2]
    run = subprocess.run([sys.executable, "-c", code], cwd=root, capture_output=True, text=True)
    assert run.stderr.count("DEBUG:shardwise:relu: a -> a") == 1
