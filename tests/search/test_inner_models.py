"""Small versions of real models. `benchmarks/inner_search.py` has them at full size."""

import pytest

from benchmarks.search_graphs import H100, SLOW, TRAINERS, shipped_estimates
from shardwise import Mesh
from shardwise.cost import Estimator, Job
from shardwise.plan import Layout, make_plan
from shardwise.search import find_layout
from tests.plan.helpers import assert_runs_as_on_one_device

pytest.importorskip("highspy")
pytest.importorskip("transformers")
from benchmarks.search_models import graph_of


@pytest.mark.parametrize("name", ["llama", "mixtral", "t5", "vit", "dit", "unet"])
def test_no_shipped_layout_is_faster_and_the_plan_computes_the_same(name):
    graph, mesh = graph_of(name, small=True), Mesh(tp=2)
    estimator = Estimator(graph)
    job = Job(zero=0)  # a fully sharded layout would change the stage, and with it the precision
    found = find_layout(estimator, SLOW, mesh, job=job)
    shipped = [each.step_seconds for each in shipped_estimates(estimator, SLOW, mesh, job).values()]
    assert found.estimate.step_seconds <= min(shipped) * (1 + 1e-6)
    assert found.strays == ()
    if name not in ("dit", "unet"):  # NumPy's convolutions are too slow; the benchmark runs those
        assert_runs_as_on_one_device(make_plan(graph, mesh, Layout.parse(found.text), train=True))


def test_a_step_that_the_host_bounds():
    """With the batch on `tp`, the kernels are quicker, but only the weights' own time counts."""
    estimator, where = Estimator(graph_of("vit")), (H100, Mesh(tp=8))
    how = Job(zero=0), TRAINERS["megatron"]
    by_hand = estimator.estimate(*where, Layout.load("tensor-parallel"), *how)
    found = find_layout(estimator, *where, None, *how)
    assert found.estimate.step_seconds <= by_hand.step_seconds * (1 + 1e-6)
