"""FLOPs and peaks, against PyTorch's own counts. The benchmark compares more models."""

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")

from torch.utils.checkpoint import checkpoint  # noqa: E402

from benchmarks import against_pytorch  # noqa: E402
from shardwise.frontend import from_module  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


def test_flops_are_those_that_pytorch_counts():
    assert against_pytorch.flops_ratio("llama", seq=16) == pytest.approx(1, rel=1e-3)


def test_the_peak_is_the_one_that_pytorch_tracks():
    ratios = against_pytorch.peak_ratios("llama", "bf16-mixed")
    assert ratios == pytest.approx({"none": 1, "full": 1}, rel=0.02)


class Checkpointing(torch.nn.Module):
    def __init__(self, every):
        super().__init__()
        nn, self.every = torch.nn, every
        self.layers = nn.ModuleList(
            nn.Sequential(nn.Linear(8, 64), nn.GELU(), nn.Linear(64, 8)) for _ in range(8)
        )

    def forward(self, x):
        for at, layer in enumerate(self.layers):
            is_chosen = self.every and at % self.every == 0
            x = checkpoint(layer, x, use_reentrant=False) if is_chosen else layer(x)
        return x.sum()


def test_a_modules_own_checkpoints_count():
    graphs = [from_module(Checkpointing(every), torch.ones(4096, 8)) for every in (0, 2, 1)]
    plain, half, each = (against_pytorch.estimate(graph).peak_bytes for graph in graphs)
    assert each == against_pytorch.estimate(graphs[0], recompute="full").peak_bytes
    assert plain - half == 4 * 2 * (4096 * 64 * 4)  # four layers each free two wide tensors


def test_max_pooling_keeps_its_indices():
    x, nn = torch.ones(8, 4, 32, 32), torch.nn
    graph = from_module(nn.Sequential(nn.Conv2d(4, 4, 1), nn.MaxPool2d(2), nn.Conv2d(4, 64, 1)), x)
    held = against_pytorch.estimate(graph).live_tensors()
    assert [each.bytes for each in held if each.name.endswith("#indices")] == [x.numel() // 4 * 8]
