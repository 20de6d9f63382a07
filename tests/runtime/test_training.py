"""What a training script does around the call: accumulating, stepping, saving, generating."""

import io
from contextlib import nullcontext
from unittest.mock import Mock, patch

import pytest

from shardwise import ShardingError

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402

from shardwise.exchange.dtensor import to_mesh  # noqa: E402
from shardwise.torch import devices, full_module, observe, parallelize  # noqa: E402
from tests.runtime.ranks import assert_close, gradients, on_two_ranks  # noqa: E402
from tests.runtime.twins import DP, STRIDED, TP, assert_same_step, batch, mlp, twins  # noqa: E402


@pytest.mark.parametrize("layout", ["data-parallel", "fully-sharded"])
@on_two_ranks
def test_micro_batches_are_reduced_once(layout):
    plain, mesh = mlp(), to_mesh(DP)
    parallel = parallelize(plain, batch(), mesh, layout)
    reductions = []
    for _ in range(2):  # the second time, onto gradients that have been reduced
        for at, x in enumerate(batch(16).chunk(4)):
            with observe(mesh) as seen, parallel.no_sync() if at < 3 else nullcontext():
                parallel(x).square().to_local().sum().backward()
            plain(x).square().sum().backward()
            reductions.append(sum("reduce" in made.kind for made in seen.collectives))
            assert_close(gradients(parallel), gradients(plain))
        assert all(p.grad.placements == p.placements for p in parallel.parameters())
    assert reductions[:4] == [0, 0, 0, 4]


@on_two_ranks
def test_a_step_reduces_what_no_sync_left():
    plain = mlp()
    parallel = parallelize(plain, batch(), DP, "data-parallel")
    with parallel.no_sync():
        assert_same_step(parallel, plain)
    for module in parallel, plain:
        nn.utils.clip_grad_norm_(module.parameters(), 0.1)
        torch.optim.AdamW(module.parameters()).step()
    assert_close(parallel.named_parameters(), plain.named_parameters())


OPTIMIZERS = ["SGD", "AdamW", "Adafactor", "Adagrad", "RMSprop", "Adamax", "NAdam", "Muon"]


@on_two_ranks
def test_optimizers_take_plain_pytorchs_steps():
    for name in OPTIMIZERS:
        plain = mlp()
        modules = parallelize(plain, batch(), TP, STRIDED), plain
        for module in modules:
            matrices = [p for p in module.parameters() if p.ndim == 2 or name != "Muon"]
            optimizer = getattr(torch.optim, name)(matrices, lr=0.01)
            for _ in range(2):
                module(batch()).square().sum().backward()
                optimizer.step()
                optimizer.zero_grad()
        assert_close(*[{f"{name} {k}": p for k, p in m.named_parameters()} for m in modules])
    with pytest.raises(ShardingError, match="LBFGS"):
        torch.optim.LBFGS(modules[0].parameters()).step(lambda: 0)


@on_two_ranks
def test_pickling_names_the_way_out_which_works():
    parallel, plain = twins()
    with pytest.raises(ShardingError, match="full_module"):
        torch.save(parallel, io.BytesIO())
    file = io.BytesIO()
    torch.save(full_module(parallel), file)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert type(loaded) is nn.Sequential
    assert torch.equal(loaded(batch()), plain(batch()))


@on_two_ranks
def test_a_submodule_can_be_called_alone():
    parallel, plain = twins()
    assert_same_step(parallel[0], plain[0])
    assert_same_step(parallel, plain)


@on_two_ranks
def test_under_torch_compile():
    parallel, plain = twins()
    parallel.compile(backend="eager")
    assert_same_step(parallel, plain)


@on_two_ranks
def test_another_dtype_after_parallelize():
    parallel, plain = twins()
    assert_same_step(parallel.double(), plain.double(), batch().double())


@pytest.mark.parametrize(
    ("held", "served", "chosen"),
    [
        (None, ["cuda"], "cuda"),
        ("cpu", ["cuda"], "cuda"),
        ("cuda", ["cpu", "cuda"], "cuda"),
        ("cpu", ["cpu", "cuda"], "cpu"),
    ],
)
def test_the_device_type_is_one_that_the_group_serves(held, served, chosen):
    with patch.object(torch.cuda, "is_available", return_value=True):
        assert devices.choose_device_type(held and torch.device(held), served) == chosen


@pytest.mark.parametrize(("current", "held", "chosen"), [(0, 0, [3]), (0, 2, [2]), (1, 0, [])])
def test_each_rank_takes_a_device_of_its_own(monkeypatch, current, held, chosen):
    monkeypatch.setenv("LOCAL_RANK", "3")
    monkeypatch.setattr(torch.distributed, "get_rank", lambda: 11)
    cuda = Mock(current_device=lambda: current, device_count=lambda: 8)
    devices.choose_device(cuda, torch.device("cuda", held))
    assert [call.args[0] for call in cuda.set_device.call_args_list] == chosen
