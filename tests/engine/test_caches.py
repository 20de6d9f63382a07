import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import numpy as np
import pytest

from shardwise import Mesh, ShardingError, ops, registry, reverse
from shardwise.engine import Policy, clear_caches
from shardwise.engine.dispatch import entry, route
from shardwise.memo import Memo
from tests.engine.calls import WITH_TENSORS, resized, valid_call, wanted_outputs

mesh = Mesh(dp=2, tp=4)
t = mesh.parse


@pytest.fixture(autouse=True)
def compiled_misses(monkeypatch):
    monkeypatch.setattr(route, "_MISSES_PER_COMPILE", 1)


@pytest.fixture
def eager_shortcuts(monkeypatch):
    monkeypatch.setitem(entry.GLOBALS, "MISSES_PER_SHORTCUT", 1)
    clear_caches()


def observed(function, *args):
    try:
        result = function(*args)
    except ShardingError as error:
        return str(error)
    return result, repr(result), repr(result._call)


@pytest.mark.parametrize("op", WITH_TENSORS, ids=lambda op: op.name)
def test_cached_and_uncached_answers_are_equal(op, eager_shortcuts):
    random = Random(op.name)
    for _ in range(3):
        args, policy = valid_call(op, random), Policy(strides=random.random() < 0.3)
        wanted = (
            wanted_outputs(op, args, random) if op.has_reverse and random.random() < 0.4 else None
        )
        for _ in range(8):
            changes = {
                random.randrange(2, 9): random.choice([-1, 0, 1, 2, 5, 12, 24, 48]) for _ in "ab"
            }
            scale = random.choice([1, 1, 2, 6])
            a, w = resized(
                [args, wanted], lambda n, c=changes, s=scale: c.get(n, n * s if n > 3 else n)
            )
            expected = observed(route.uncached, op, a, w, None, policy)
            call = (op.infer, a, None, policy) if w is None else (op.infer_reverse, a, w, policy)
            assert observed(*call) == expected
            assert observed(*call) == expected
    assert route.shortcuts, "the rule cannot be traced"


def test_a_known_layout_with_new_sizes_does_not_run_the_rule(eager_shortcuts, monkeypatch):
    ops.reshape(t("[8@dp, 64@tp]"), [8, 16, 4])
    monkeypatch.setattr(registry.get("reshape").kernel, "describe", None)
    assert ops.reshape(t("[6@dp, 96@tp]"), [6, 12, 8]).outputs.out == t("[6@dp, 12@tp, 8]")


def test_a_shortcut_steps_aside_for_sizes_that_change_the_answer(eager_shortcuts):
    assert ops.mean(t("[8@tp]")).outputs.out == t("[]{tp:avg}")
    assert ops.mean(t("[9@tp]")).outputs.out == t("[]")


def test_a_new_layout_of_known_shapes_does_not_run_the_rule(monkeypatch):
    clear_caches()
    ops.sum(t("[8@dp, 64]"), 1)
    monkeypatch.setattr(registry.get("sum").kernel, "describe", None)
    assert ops.sum(t("[8, 64@tp]"), 1).outputs.out == t("[8]{tp:sum}")
    other = ops.sum(Mesh(x=2).parse("[8@x, 64]"), 1)
    monkeypatch.undo()
    assert other.local().attributes["axis"] == (1,)


def test_calls_that_give_a_mesh_or_a_policy_are_remembered():
    op = registry.get("reshape")

    def call(strides):
        return op.infer([t("[8, 8@tp]"), [64]], Mesh(dp=2, tp=4), Policy(strides=strides))

    assert call(True) is call(True)
    assert (call(True).outputs.out, call(False).outputs.out) == (t("[64@(8,tp)]"), t("[64]"))


@pytest.mark.parametrize("is_known", [False, True])
def test_wrong_calls_are_refused_whether_or_not_their_shapes_are_known(is_known):
    x, elsewhere = t("[8, 8]"), Mesh(dp=4).parse("[8, 8]")
    clear_caches()
    if is_known:
        ops.add(x, x), ops.concat([x, x]), ops.layer_norm(
            x, None, x.replace(shape=[8], dims=[None])
        )
    for call in (
        lambda: ops.add(x, elsewhere),
        lambda: ops.concat([x, elsewhere]),
        lambda: ops.layer_norm(x, None, elsewhere.mesh.parse("[8]")),
        lambda: registry.get("add").infer([x, x], elsewhere.mesh),
    ):
        with pytest.raises(ShardingError, match="must be on one mesh"):
            call()
    for call in (
        lambda: ops.add(x, mesh),
        lambda: ops.concat([x, mesh]),
        lambda: registry.get("add").infer([x, x], "dp=2,tp=4"),
    ):
        with pytest.raises(TypeError, match="but it must be a"):
            call()


def test_a_list_of_tensors_changed_after_a_call_leaves_its_result_alone():
    clear_caches()
    for first in t("[8@dp, 4]"), t("[8@tp, 4]"):  # new shapes, and then known ones
        tensors = [first, first]
        result = ops.concat(tensors, 1)
        before = result.explain()
        tensors.clear()
        assert result.explain() == before


def test_equal_calls_share_one_answer():
    assert ops.sum(t("[8@dp, 4]"), [0]) is ops.sum(t("[8@dp, 4]"), [0])


def test_equal_attributes_of_other_types_are_other_calls(eager_shortcuts):
    x = t("[4, 4]")
    for value in 1, 1.0, True, 0.0, -0.0, 1:
        assert repr(ops.full_like(x, value).local().attributes["value"]) == repr(value)
    for call, good in [(ops.softmax, 1), (lambda x, v: ops.sum(x, [v]), 1), (ops.gelu, True)]:
        call(x, good)
        for bad in {int: (1.0, True), bool: (1, 1.0)}[type(good)]:
            with pytest.raises(TypeError):
                call(x, bad)


def test_numpy_numbers_with_the_same_bytes_are_other_calls():
    tiny = np.int64(1).view(np.float64)
    assert ops.full_like(t("[4]"), np.int64(1)).local().attributes["value"] == 1
    assert ops.full_like(t("[4]"), tiny).local().attributes["value"] == tiny


def test_a_list_changed_after_a_call_is_no_stale_key():
    x, axis = t("[8@dp, 4]"), [0]
    first = ops.sum(x, axis)
    axis[0] = 1
    assert ops.sum(x, axis).outputs.out == t("[8@dp]")
    assert first.outputs.out == t("[4]{dp:sum}")
    assert first.local().attributes["axis"] == (0,)


def test_results_cannot_be_changed():
    result = ops.split(t("[8@dp, 4]"), [2, 2], 1)
    for target, name in (result, "outputs"), (result.outputs, "out"), (result.inputs.x, "shape"):
        with pytest.raises(AttributeError):
            setattr(target, name, None)
        with pytest.raises(AttributeError):
            delattr(target, name)
    assert isinstance(result.outputs.out, tuple)


def test_a_memo_is_bounded():
    memo = Memo(8)
    assert max(len(memo) for key in range(100) if memo.keep(key, True)) == 8


def test_threads_get_the_right_answers_while_caches_are_cleared():
    def work(seed):
        for size in range(1, 300):
            if size % 37 == seed:
                clear_caches()
            result = ops.reshape(mesh.tensor((size * 2, 8), ("dp", None)), [size * 16])
            assert result.outputs.out == mesh.tensor((size * 16,), ("dp",))
            assert result.local(seed).attributes["shape"] == (size * 8,)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)


def test_specs_and_results_pickle_across_processes():
    code = (
        "import pickle, sys; from shardwise import Mesh, ops, reverse\n"
        "x = Mesh(dp=2, tp=4).parse('bf16[8@dp, 8@tp]')\n"
        "values = [x, ops.matmul_grad(x, x, x), reverse.relu(x, out=x)]\n"
        "sys.stdout.buffer.write(pickle.dumps(values))"
    )
    root = Path(__file__).parents[2]
    run = subprocess.run([sys.executable, "-c", code], cwd=root, capture_output=True, check=True)
    x = t("bf16[8@dp, 8@tp]")
    theirs, ours = pickle.loads(run.stdout), [x, ops.matmul_grad(x, x, x), reverse.relu(x, out=x)]
    assert theirs == ours
    assert set(theirs) == set(ours)
    assert theirs[1].explain() == ours[1].explain()
