"""What a parallel module does beyond a plain training step, on small modules."""

from copy import deepcopy

import pytest

from shardwise import ShardingError

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.distributed import get_rank  # noqa: E402
from torch.distributed.tensor import DTensor, Shard, distribute_tensor  # noqa: E402

from shardwise.exchange.dtensor import to_mesh  # noqa: E402
from shardwise.plan import Layout  # noqa: E402
from shardwise.torch import ParallelModule, observe, parallelize  # noqa: E402
from tests.runtime.ranks import assert_close, gradients, on_ranks, whole  # noqa: E402
from tests.runtime.twins import (  # noqa: E402
    COLUMNS_THEN_ROWS,
    DP,
    STRIDED,
    TP,
    assert_same_step,
    mlp,
)


def new_shapes_are_planned_and_gradients_accumulate():
    model = mlp()
    parallel = parallelize(model, torch.randn(4, 4), TP, COLUMNS_THEN_ROWS)
    assert isinstance(parallel, ParallelModule) and isinstance(parallel, nn.Sequential)
    assert not isinstance(model[0].weight, DTensor)
    for shape in (4, 4), (3, 2, 4), (4, 4):
        assert_same_step(parallel, model, torch.randn(shape))
    norms = [nn.utils.clip_grad_norm_(m.parameters(), 0.1) for m in (parallel, model)]
    assert_close({"norm": norms[0]}, {"norm": norms[1]})
    assert_close(gradients(parallel), gradients(model))


def a_sharded_output_is_a_dtensor_and_an_input_may_be_one():
    model, mesh, x = mlp(), to_mesh(DP), torch.randn(5, 4, requires_grad=True)
    parallel = parallelize(model, x, mesh, "fully-sharded")
    sharded = distribute_tensor(x.detach(), mesh, [Shard(0)]).requires_grad_()
    output = parallel(sharded)
    assert output.placements == (Shard(0),)
    output.full_tensor().square().sum().backward()
    model(x).square().sum().backward()
    assert_close(gradients(parallel) | {"x": sharded.grad}, gradients(model) | {"x": x.grad})


def a_loss_outside_the_module_reads_whole_logits():
    x, labels = torch.linspace(-1, 1, 20).view(5, 4), torch.tensor([0, 2, -100, 1, 1])
    for outputs, gather in ({}, DTensor.full_tensor), ({"*": "replicated"}, lambda y: y):
        model = mlp()
        parallel = parallelize(model, x, DP, Layout(inputs={"*": ["dp", ...]}, outputs=outputs))
        losses = [nn.functional.cross_entropy(y, labels) for y in (gather(parallel(x)), model(x))]
        torch.autograd.backward(losses)
        assert losses[0].item() == pytest.approx(losses[1].item())
        assert_close(gradients(parallel), gradients(model))


def frozen_parameters_and_inference_cost_no_backward():
    model, mesh, x = mlp(), to_mesh(DP), torch.randn(4, 4)
    model[0].requires_grad_(False)
    parallel = parallelize(model, x, mesh, "data-parallel")
    with torch.no_grad(), observe(mesh) as seen:
        assert not parallel(x).requires_grad
    assert seen.collectives == []
    assert_same_step(parallel, model, x)
    for module in parallel, model:
        module.requires_grad_(True)
    assert_same_step(parallel, model, x)


def batch_norm_pools_its_statistics_and_follows_eval():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(2, 4, 2), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2))
    x = torch.randn(3, 2, 5, 5)
    parallel = parallelize(model, x, DP, "data-parallel")
    for is_training in True, True, False:
        assert_same_step(parallel.train(is_training), model.train(is_training), x)
        assert_close(parallel.named_buffers(), model.named_buffers())
    assert parallel.get_buffer("1.num_batches_tracked").full_tensor() == 2


def dropout_is_shared_by_replicas_only():
    torch.manual_seed(get_rank())
    x = torch.ones(2, 200, requires_grad=True)
    replicated = parallelize(nn.Dropout(0.25), x, DP)
    first, second = replicated(x), replicated(x)
    assert not torch.equal(first, second)
    assert 0.15 < (first == 0).float().mean() < 0.35
    first.sum().backward()
    assert torch.equal(x.grad, first)
    halves = parallelize(nn.Dropout(), x, DP, "data-parallel")(x).full_tensor()
    assert not torch.equal(*halves)
    return first.tolist()


class WithoutRules(nn.Module):
    def forward(self, x):
        return torch.special.i1(x) * torch.linalg.svdvals(x)[0]


class Noisy(nn.Module):
    def forward(self, x):
        return x * torch.poisson(x * 100)


def ops_without_a_rule_run_on_whole_tensors():
    model, x = mlp(WithoutRules()), torch.randn(4, 4)
    parallel = parallelize(model, x, TP, COLUMNS_THEN_ROWS)
    assert "no_rule" in [warning.kind for warning in parallel.plan.warnings]
    assert_same_step(parallel, model, x)
    torch.manual_seed(get_rank())
    return parallelize(Noisy(), torch.ones(3), TP)(torch.ones(3)).tolist()


def values_come_from_the_first_rank_or_from_a_state_dict():
    model, x = mlp(), torch.randn(4, 4)
    astray = deepcopy(model)
    if get_rank() == 1:
        nn.init.zeros_(astray[0].weight)
    assert_close(parallelize(astray, x, TP, STRIDED).named_parameters(), model.named_parameters())
    parallel = parallelize(astray.to("meta"), x, TP, STRIDED)
    assert parallel(x).isnan().all()
    parallel.load_state_dict(model.state_dict())
    assert_same_step(parallel, model, x)
    torch.testing.assert_close(
        whole(nn.Sequential(parallel).state_dict()), whole(nn.Sequential(model).state_dict())
    )


def hooks_run_once_and_a_copy_is_its_own():
    model, x = mlp(), torch.randn(4, 4)
    for module in model, model[0]:
        module.register_forward_hook(lambda module, args, output: 2 * output)
    parallel = parallelize(model, x, TP, COLUMNS_THEN_ROWS)
    copy = deepcopy(parallel)
    nn.init.zeros_(parallel[0].weight)
    assert_same_step(copy, model, x)


def autocast_is_planned():
    model, x = mlp(), torch.randn(4, 4)
    parallel = parallelize(model, x, TP, COLUMNS_THEN_ROWS)
    with torch.autocast("cpu", torch.bfloat16):
        actual, expected = parallel(x), model(x)
    torch.testing.assert_close(actual, expected, atol=0.02, rtol=0.02)
    actual.sum().backward()
    assert parallel[0].weight.grad.dtype == torch.float32


class WithLoss(nn.Linear):
    def forward(self, x):
        logits = super().forward(x)
        return {"loss": logits.sum(), "logits": logits}


class ChangesItsInput(nn.Module):
    def forward(self, x):
        return x.add_(1)


def what_cannot_work_is_an_error():
    x = torch.ones(4, 4)
    outputs = parallelize(WithLoss(4, 2), x, DP)(x)
    with pytest.raises(ShardingError, match="a gradient reached the output 'logits'"):
        (outputs["loss"] + outputs["logits"].sum()).backward()
    with pytest.raises(ShardingError, match="changes x in place"):
        parallelize(ChangesItsInput(), x, DP)
    with pytest.raises(ShardingError, match="holds DTensors already"):
        parallelize(parallelize(mlp(), x, DP), x, DP)
    with pytest.raises(TypeError, match="DeviceMesh or a Mesh, but got a str"):
        parallelize(mlp(), x, "dp=2")
    unloadable = mlp()
    unloadable.register_buffer("table", torch.ones(2, device="meta"), persistent=False)
    with pytest.raises(ShardingError, match="table is on the meta device"):
        parallelize(unloadable, x, DP)
    parallel = parallelize(mlp(), x.requires_grad_(), TP, COLUMNS_THEN_ROWS)
    output = parallel(x)
    with torch.no_grad():
        parallel[0].weight.add_(1)
    with pytest.raises(RuntimeError, match="modified"):
        output.sum().backward()


@pytest.mark.parametrize(
    "check",
    [
        new_shapes_are_planned_and_gradients_accumulate,
        a_sharded_output_is_a_dtensor_and_an_input_may_be_one,
        a_loss_outside_the_module_reads_whole_logits,
        frozen_parameters_and_inference_cost_no_backward,
        batch_norm_pools_its_statistics_and_follows_eval,
        dropout_is_shared_by_replicas_only,
        ops_without_a_rule_run_on_whole_tensors,
        values_come_from_the_first_rank_or_from_a_state_dict,
        hooks_run_once_and_a_copy_is_its_own,
        autocast_is_planned,
        what_cannot_work_is_an_error,
    ],
    ids=lambda check: check.__name__,
)
def test_on_two_ranks(check):
    first, second = on_ranks(2, check)
    assert first == second
