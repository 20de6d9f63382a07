"""`apply_plan` on two ranks. `make applied` has the runs on four, and the slower features."""

from collections import Counter

import pytest

torch = pytest.importorskip("torch", minversion="2.13")
pytest.importorskip("transformers")
from shardwise.torch.eager.blocks import blocks_of  # noqa: E402
from tests.runtime import applied, eager_calls, eager_features  # noqa: E402
from tests.runtime.ranks import on_ranks  # noqa: E402


def test_calls_in_random_placements():
    assert on_ranks(2, eager_calls.check_calls, "tp=2", [0])[0] == len(eager_calls.CALLS)


def test_writes_through_views():
    on_ranks(2, eager_calls.check_writes_through_views)


@pytest.mark.parametrize(
    ("name", "mesh", "layout", "counts"),
    [
        # Two for each layer and phase, two for the vocabulary, and two for the loss.
        ("gpt2", "tp=2", "tensor-parallel", {"all_reduce": 12}),
        ("mixtral", "ep=2", "expert-parallel", {"all_to_all": 10, "all_reduce": 3}),
    ],
)
def test_a_step_and_its_collectives(name, mesh, layout, counts):
    seen = on_ranks(2, applied.check_step, name, mesh, layout)[0]
    assert Counter(each.kind for each in seen) == counts


def test_training_resumes_on_another_mesh():
    on_ranks(2, applied.train_and_resume, "dit", ("tp=2", "dit-tensor"), ("dp=2", "fully-sharded"))


@pytest.mark.parametrize("feature", ["accumulation", "scalars_and_dropout", "refusals"])
def test_eager_python(feature):
    on_ranks(2, getattr(eager_features, f"check_{feature}"))


def test_blocks_are_found_by_structure():
    assert list(blocks_of(applied.DiffusionTransformer())) == ["k.0", "k.1"]
    loose = torch.nn.Module()
    loose.p, loose.q = applied.DiffusionBlock(4), applied.DiffusionBlock(4)
    loose.r = torch.nn.Sequential(torch.nn.Linear(4, 4))
    assert list(blocks_of(loose)) == ["p", "q"]
