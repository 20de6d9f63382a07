from dataclasses import replace
from itertools import product

import pytest

from benchmarks.enumeration import Transformer, enumerated
from shardwise import Mesh, ShardingError
from shardwise.cost import Cluster, Device, Estimator, Job, Trainer
from shardwise.plan import Layout
from shardwise.search import search
from shardwise.search.outer.floors import Floors
from shardwise.search.outer.layouts import source_of
from shardwise.search.outer.limits import limits_of
from shardwise.search.outer.space import Family, Pins, Space

pytest.importorskip("highspy")

MEGATRON, JOB = Trainer.load("megatron"), {"batch": 8, "seq": 128}


def cluster(gib=80, node=4):
    return Cluster(replace(Device.load("h100-sxm"), memory=int(gib * 2**30)), node)


@pytest.fixture(scope="module")
def estimator():
    return Estimator(Transformer())


@pytest.fixture(scope="module")
def everything(estimator):
    layouts = "data-parallel", "tensor-parallel", "sequence-parallel"
    return list(enumerated(estimator, cluster(), 4, Job(**JOB), MEGATRON, layouts, (0, 1)))


@pytest.mark.parametrize("share", [1, 0.5, 0.2, 0.05, 0])
def test_pruning_finds_what_enumeration_finds(estimator, everything, share):
    sizes = sorted(each.reserved_bytes for each in everything)
    cap = sizes[int(share * (len(sizes) - 1))]
    best = min(each.step_seconds for each in everything if each.reserved_bytes <= cap)
    found = search(estimator, cluster(cap / 2**30), 4, trainer=MEGATRON, margin=0, **JOB)
    assert found.best.estimate.step_seconds == pytest.approx(best)
    assert all(each.estimate.reserved_bytes <= cap for each in found.candidates)
    assert len(found.tried) < len(everything)


@pytest.mark.parametrize("recompute", ["none", "selective", "full"])
def test_the_bound_of_a_setting_is_under_all_its_estimates(estimator, recompute):
    pins = Pins(None, (), None, None, None, None, None)
    space = Space(estimator, cluster(), Job(**JOB), None, limits_of(None), pins)
    family = Family(source_of("data-parallel"), (), dp=1, pp=1)
    for size, zero in product((1, 8), (0, 3)):
        job = Job(micro_batch=size, zero=zero, recompute=recompute, **JOB)
        estimate = estimator.estimate(cluster(), Mesh(dp=1), family.source.layout, job)
        assert Floors(space).step(family, size, recompute) <= estimate.step_seconds


def test_the_same_input_gives_the_same_answer_whatever_came_before(estimator):
    def answer(estimator):
        found = search(estimator, cluster(2), 4, **JOB).candidates
        return [(each.estimate, each.layout_name, each.layout_text) for each in found]

    assert answer(estimator) == answer(Estimator(Transformer()))


def test_ties_have_the_simplest_first_and_candidates_the_fastest(estimator):
    found = search(estimator, cluster(), 8, trainer=MEGATRON, batch=64, seq=128)
    times = [each.estimate.step_seconds for each in found.candidates]
    assert times == sorted(times) and len(times) > 3
    assert sum(map(len, found.ties())) == len(times) > len(found.ties())
    for group in found.ties():
        own = [each.estimate.step_seconds for each in group]
        assert max(own) <= 1.1 * min(own)
        assert [each.complexity for each in group] == sorted(each.complexity for each in group)


@pytest.mark.parametrize("pin", [{"micro_batch": 2}, {"zero": 1}, {"recompute": "full"}])
def test_a_given_setting_is_kept(estimator, pin):
    ((name, value),) = pin.items()
    found = search(estimator, cluster(), 4, trainer=MEGATRON, **pin, **JOB)
    assert {getattr(each.job, name) for each in found.tried} == {value}


def test_a_mesh_pins_its_own_axes_and_a_trainer_limits_the_rest(estimator):
    found = search(estimator, cluster(), 8, mesh=Mesh(tp=2), trainer=MEGATRON, **JOB)
    assert {each.mesh.axes["tp"] for each in found.tried} == {2}
    assert len({each.mesh for each in found.tried}) > 1
    found = search(estimator, cluster(), 4, trainer=Trainer.load("deepspeed"), **JOB)
    assert {each.mesh for each in found.tried} == {Mesh(dp=4)}


def test_a_model_that_no_layout_knows_is_as_fast_as_one_that_they_do(estimator):
    job = {"mesh": Mesh(tp=4), "batch": 1, "seq": 128}
    named = search(estimator, cluster(), layout="tensor-parallel", **job).best
    found = search(Estimator(Transformer(is_named=False)), cluster(), **job).best
    assert found.layout_text and not named.layout_text
    assert found.estimate.step_seconds <= named.estimate.step_seconds * 1.001


def test_a_found_layout_is_listed_only_where_it_gains(estimator):
    found = search(estimator, cluster(), mesh=Mesh(tp=2), **JOB)
    assert any(each.layout_text for each in found.tried)
    assert not any(each.layout_text for each in found.candidates[1:])


def test_every_shipped_trainer_has_limits():
    assert all(limits_of(name) != limits_of("a user's own") for name in Trainer.shipped())


def test_a_partial_layout_is_kept_and_completed(estimator):
    partial = Layout(parameters={"*.fc1.weight": [None, "tp"]})
    best = search(estimator, cluster(), mesh=Mesh(tp=4), layout=partial, batch=1).best
    specs = estimator.plan(cluster(), best.mesh, best.layout, best.job).specs
    assert str(specs["layers.1.fc1.weight"]) == "bf16[8192, 2048@tp]"
    assert "@tp" in str(specs["layers.1.q_proj.weight"])


def test_if_nothing_fits_it_gives_the_closest_and_the_fewest_devices(estimator, everything):
    least = min(each.reserved_bytes for each in everything)
    small = cluster(least * 0.8 / 2**30)
    found = search(estimator, small, 4, trainer=MEGATRON, margin=0, **JOB)
    assert found.best is None
    assert found.closest.estimate.reserved_bytes == pytest.approx(least, rel=0.02)
    assert found.smallest_fit.mesh.size > 4 and 16 % found.smallest_fit.mesh.axes.get("tp", 1) == 0
    assert found.smallest_fit.estimate.fits


def test_a_time_limit_gives_an_answer_with_a_true_gap(estimator, everything):
    shares = []
    options = {"trainer": MEGATRON, "progress": shares.append, **JOB}
    found = search(estimator, cluster(), 4, time_limit=1e-9, **options)
    best = min(each.step_seconds for each in everything)
    assert not found.is_complete
    assert found.best.estimate.step_seconds * (1 - found.gap) <= best
    assert shares == sorted(shares) and shares[-1] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"devices": 0}, "from 1 to 1,048,576"),
        ({"devices": 4, "mesh": Mesh(tp=3)}, "does not divide 4"),
        ({"devices": 4, "margin": 5}, "margin is 5"),
        ({"devices": 4, "time_limit": 0}, "time limit is 0"),
        ({"mesh": Mesh(tp=2), "target": "deepspeed"}, "mesh axes are dp, without tp"),
        ({"devices": 2, "target": "deepspeed", "zero": 1, "precision": "bf16"}, "cannot express"),
        ({"devices": 4, "micro_batch": 3}, "nothing can run on 4 devices"),
    ],
)
def test_bad_input_is_refused(estimator, options, message):
    with pytest.raises(ShardingError, match=message):
        search(estimator, cluster(), **options, **JOB)
