"""Attention's kernels in blocks and with dropout, and models that share heads or sequences."""

from math import inf

import pytest

from shardwise import Mesh, registry

torch = pytest.importorskip("torch")

from shardwise.exchange.dtensor import to_mesh  # noqa: E402
from shardwise.plan import Layout  # noqa: E402
from shardwise.torch import parallelize  # noqa: E402
from shardwise.torch.kernels import attention as kernels  # noqa: E402
from shardwise.torch.noise import Noise  # noqa: E402
from tests.runtime import test_kernels  # noqa: E402
from tests.runtime.ranks import TOLERANCE, on_ranks, on_two_ranks, whole  # noqa: E402

CPU, EVERYTHING = torch.device("cpu"), 4 * (slice(None),)


@pytest.mark.parametrize("name", ["general_attention", "packed_attention"])
def test_blocks_of_a_few_queries_give_the_same(name, monkeypatch):
    monkeypatch.setattr(kernels, "_BLOCK_ELEMENTS", 16)
    for op in name, f"{name}_grad":
        test_kernels.test_kernel_matches_reference(registry.get(op))


def test_noise_is_uniform_and_the_same_on_any_mesh():
    mesh = Mesh(a=2, b=2)
    whole = Noise(mesh.tensor((2, 6, 32, 40)), 0, 7, CPU)[EVERYTHING]
    assert whole.histc(4, 0, 1) / whole.numel() == pytest.approx(4 * [0.25], abs=0.015)
    assert not whole.equal(Noise(mesh.tensor(whole.shape), 0, 8, CPU)[EVERYTHING])
    shard = Noise(mesh.parse("[2, 6@a, 32@(2,b), 40]"), 3, 7, CPU)
    assert shard[EVERYTHING].equal(whole[:, 3:, [*range(8, 16), *range(24, 32)]])


@pytest.mark.parametrize("dropout", [0.0, 0.5])
@pytest.mark.parametrize("hides", [False, True])
def test_hidden_rows_and_large_scores_stay_finite(dropout, hides):
    q = torch.full((1, 2, 3, 8), 200.0, dtype=torch.float16)  # a score is 113,137
    mask = torch.tensor([0, -inf, 0], dtype=torch.float16)[:, None].expand(1, 1, 3, 3)
    noise = Noise(Mesh(one=1).tensor((1, 2, 3, 3)), 0, 0, CPU)
    call = {"q": q, "k": q, "v": q / 100, "attn_mask": mask if hides else None, "noise": noise}
    call |= {"causal": False, "scale": 0.0, "dropout": dropout, "window": 0, "first_query": 0}
    out, _ = kernels.attention(**call)
    grads = kernels.attention_grad(torch.ones_like(out), ["q_grad", "k_grad", "v_grad"], **call)
    assert all(x.isfinite().all() for x in (out, *grads[:3]))
    assert out.any() and out[:, :, 1].any() != hides


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cu_seqlens_q": [0, 3]}, "query bounds must rise from 0 to at most 2"),
        ({"cu_seqlens_q": [1, 2]}, "query bounds must rise from 0"),
        ({"seqlens_k": [5]}, "seqlens_k: an index is out of range"),
        ({"block_table": [[0, -1]]}, "block_table: an index is out of range"),
    ],
)
def test_bounds_and_pages_that_are_out_of_range_are_refused(change, message):
    def attend(**given):
        cache, options = torch.ones(3, 2, 1, 4), {"causal": True, "scale": 0.0, "window": 0}
        tensors = {name: torch.tensor(value) for name, value in given.items()}
        q = torch.ones(2, 1, 4)
        return kernels.paged_attention(
            cache, cache, q=q, whole={"q": q.shape}, **tensors, **options
        )

    valid = {"cu_seqlens_q": [0, 2], "seqlens_k": [3], "block_table": [[2, 0]]}
    assert attend(**valid).allclose(attend(**valid | {"block_table": [[2, 0, -1]]}))  # unused
    with pytest.raises(IndexError, match=message):
        attend(**valid | change)


class Dropping(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.v = torch.nn.Parameter(torch.arange(64.0).sin().view(1, 2, 8, 4))

    def forward(self, q):
        attend = torch.nn.functional.scaled_dot_product_attention
        return attend(q, q, self.v, dropout_p=0.5, is_causal=True)


@on_two_ranks
def test_the_gradient_drops_what_the_forward_phase_dropped():
    """The output is linear in v, so v and its gradient give its sum back."""
    q, layout = torch.arange(64.0).cos().view(1, 2, 8, 4), Layout(inputs={"q": [..., "cp", None]})
    parallel = parallelize(Dropping(), (q,), Mesh(cp=2), layout)
    first, second = (parallel(q).full_tensor().sum() for _ in range(2))
    assert not first.isclose(second)
    first.backward()
    tensors = whole({"v": parallel.v, "grad": parallel.v.grad})
    assert first.isclose((tensors["v"] * tensors["grad"]).sum(), atol=1e-4)


def train_llama(mesh, layout):
    from tests.runtime.matrix import Case, train_three_steps

    return train_three_steps(Case("llama", layout), to_mesh(mesh))[0]


@pytest.mark.parametrize(
    ("mesh", "layout"), [(Mesh(dp=2, cp=2), "context-parallel"), (Mesh(tp=4), "tensor-parallel")]
)
def test_llama_trains_as_on_one_process(mesh, layout):
    pytest.importorskip("transformers")
    assert on_ranks(mesh.size, train_llama, mesh, layout)[0] < TOLERANCE
