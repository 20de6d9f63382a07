"""What eager Python can do with a module under `apply_plan`. Each function runs on two ranks."""

import random
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_model_state_dict,
    set_model_state_dict,
)
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.utils.checkpoint import checkpoint

from shardwise import Mesh, ShardingError
from shardwise.cli.importing import load_registry
from shardwise.cost import Job
from shardwise.frontend import from_module
from shardwise.plan import Layout, make_plan
from shardwise.torch import apply_plan, observe
from shardwise.torch.trial import furthest
from tests.runtime.applied import (
    LAYOUTS,
    applied,
    build,
    check_step,
    device_mesh,
    own_part,
    planned,
)
from tests.runtime.ranks import assert_close, gradients, whole

SPLIT = Layout(parameters={"a.weight": ["tp", None], "b.weight": [None, "tp"]})


class Pair(nn.Module):
    def __init__(self, between):
        super().__init__()
        torch.manual_seed(0)
        self.a, self.between, self.b = nn.Linear(4, 8), between, nn.Linear(8, 4)
        self.scale = nn.Parameter(torch.tensor(2.0))

    def forward(self, x):
        return self.b(self.between(self.a(x))) * self.scale


def sharded(module, mesh, layout):
    graph = from_module(module, (torch.ones(4, 4),))
    plan = make_plan(graph, Mesh.from_string(mesh), layout, train=True)
    return apply_plan(module, plan, device_mesh(mesh))


def check_hooks_and_other_shapes():
    (plain, next_batch), model = build("llama"), applied("llama", "tp=2", "sequence-parallel")
    for each in plain, model:
        mlp = each.model.layers[0].mlp
        mlp.act_fn.register_forward_hook(lambda _, __, out: out * torch.arange(48) / 24)
        mlp.register_full_backward_hook(lambda _, given, __: (given[0] * 0.5,))
        mlp.forward = partial(checkpoint, mlp.forward, use_reentrant=False)
    for batch in next_batch(3, 5), next_batch(1, 1):
        outputs = [each(batch["input_ids"], use_cache=False).logits for each in (model, plain)]
        assert type(outputs[0]) is torch.Tensor
        assert_close(*[{"logits": logits} for logits in outputs])
        torch.autograd.backward([logits.sin().sum() for logits in outputs])
    assert_close(gradients(model), gradients(plain))


def check_generate_and_save():
    (plain, next_batch), model = build("gpt2"), applied("gpt2", "tp=2", "sequence-parallel")
    prompt, options = next_batch(2, 4)["input_ids"], {"max_new_tokens": 3, "num_beams": 2}
    assert torch.equal(*[each.eval().generate(prompt, **options) for each in (model, plain)])
    state = get_model_state_dict(model, options=StateDictOptions(full_state_dict=True))
    with TemporaryDirectory() as folder:
        model.save_pretrained(folder, state_dict=state)
        if dist.get_rank() == 0:
            assert_close(type(plain).from_pretrained(folder).state_dict(), plain.state_dict())


def check_accumulation():
    (plain, next_batch), model = build("dit"), applied("dit", "dp=2", "fully-sharded")
    for is_last in False, True:
        batch = next_batch()
        plain(**batch)["loss"].backward()
        model.set_requires_gradient_sync(is_last)
        with observe(device_mesh("dp=2")) as seen:
            model(**own_part(batch, "dp=2"))["loss"].backward()
        assert any(each.kind == "reduce_scatter" for each in seen.collectives) == is_last
    assert_close(gradients(model), gradients(plain))


def check_loading_onto_the_meta_device():
    (plain, next_batch), plan = build("dit"), planned("dit", "dp=1,tp=2", "dit-tensor")
    model = apply_plan(build("dit")[0].to("meta"), plan, device_mesh("dp=1,tp=2"))
    options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
    state = {} if dist.get_rank() else plain.state_dict()
    set_model_state_dict(model.to_empty(device="cpu"), state, options=options)
    batch = next_batch()
    with torch.inference_mode():
        assert_close(model(**batch), plain(**batch))


def check_job():
    counts = {}
    for settings in {}, {"zero": 2}, {"zero": 3}, {"zero": 3, "recompute": "selective"}:
        seen = check_step("dit", "dp=2", "data-parallel", **settings)
        counts[tuple(settings.values())] = sum(each.kind == "all_gather" for each in seen)
    assert counts == {(): 0, (2,): 3, (3,): 5, (3, "selective"): 5}
    seen = [check_step("dit", "tp=2", "dit-sequence", recompute=kind) for kind in ("none", "full")]
    assert len(seen[0]) < len(seen[1])

    plain, next_batch = build("llama")
    batch = next_batch() | {"use_cache": True}
    model = applied("llama", "tp=2", "tensor-parallel", precision="bf16-mixed", recompute="full")
    outputs = [each(**batch) for each in (model, plain)]
    torch.autograd.backward([each.loss for each in outputs])
    assert outputs[0].logits.dtype == torch.bfloat16
    assert {x.dtype for x in (*model.parameters(), *gradients(model).values())} == {torch.float32}
    assert 1e-4 < furthest(whole(gradients(model)), gradients(plain))[1] < 0.1


def check_scalars_and_dropout():
    plain, x = Pair(nn.Tanh()), torch.randn(4, 4)
    model = sharded(Pair(nn.Tanh()), "dp=2", Layout.load("fully-sharded"))
    for each, given in (plain, x), (model, x.chunk(2)[dist.get_rank()]):
        each(given).square().mean().backward()
        nn.utils.clip_grad_norm_(each.parameters(), 0.1)
    assert_close(gradients(model), gradients(plain))

    model, masks = sharded(Pair(nn.Dropout(0.5)), "tp=2", SPLIT), []
    assert model.a.weight.placements == (Shard(0),) and model.b.bias.placements == (Replicate(),)
    model.between.register_forward_hook(lambda _, __, out: masks.append(out))
    torch.manual_seed(dist.get_rank())
    model(torch.ones(16, 4))
    assert isinstance(masks[0], DTensor)
    assert not torch.equal(*(masks[0].full_tensor() == 0).chunk(2, 1))
    drawn = [None, None]
    dist.all_gather_object(drawn, torch.rand(()).item())
    assert drawn[0] == drawn[1]


def check_refusals():
    def refused(text, name="dit", mesh="dp=2", planned_for="dp=2", **settings):
        module, plan = build(name)[0], planned("dit", planned_for, "data-parallel")
        with pytest.raises(ShardingError, match=text):
            apply_plan(module, plan, device_mesh(mesh), job=Job(**settings))
        assert not any(isinstance(x, DTensor) for x in module.parameters())

    refused("pipeline of 2 stages.*--emit", mesh="pp=2,dp=1", planned_for="pp=2,dp=1")
    refused("fp8.*--emit", precision="fp8-mixed")
    refused("is for the mesh dp=4", planned_for="dp=4")
    refused("lacks the plan's", name="llama")
    with pytest.raises(ShardingError, match="in between combines the examples"):
        sharded(Pair(nn.BatchNorm1d(8)), "dp=2", Layout.load("data-parallel"))
    model = sharded(Pair(nn.Tanh()), "tp=2", SPLIT)
    with pytest.raises(ShardingError, match="ranks 0 and 1 were given different inputs"):
        model(torch.full((4, 4), float(dist.get_rank())))


class Fused(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.a, self.weight = nn.Linear(4, 4), nn.Parameter(torch.randn(4))

    def forward(self, x):
        return torch.ops.fused.add_rms_norm(self.a(x), x, self.weight)[0].sin().mean()


def check_own_rules():
    """The operator runs on shards of the rows: none is gathered."""
    from tests.runtime import own_ops

    with TemporaryDirectory() as folder:
        registry = load_registry(str(own_ops.write_package(Path(folder))))
    x, plain, layout = torch.randn(1, 6, 4), Fused(), Layout(inputs={"x": [None, "tp", None]})
    plan = make_plan(from_module(plain, (x,), registry=registry), Mesh(tp=2), layout, train=True)
    model = apply_plan(Fused(), plan, device_mesh("tp=2"))
    with observe(device_mesh("tp=2")) as seen:
        torch.autograd.backward([model(x), plain(x)])
    assert {each.kind for each in seen.collectives} == {"all_reduce"}
    assert_close(gradients(model), gradients(plain))


def check_random_layouts(mesh="tp=2", seeds=(0,)):
    """As a search may find them: any parameter and any module's output, cut on any axis."""
    model, axes = build("dit")[0], [axis for axis in Mesh.from_string(mesh).names if axis != "dp"]
    for chance in map(random.Random, seeds):

        def cuts(ndim, chance=chance):
            places = {axis: chance.randrange(ndim + 1) for axis in axes}
            return [[axis for axis in axes if places[axis] == dim] for dim in range(ndim)]

        LAYOUTS["random"] = Layout(
            parameters={name: cuts(x.ndim) for name, x in model.named_parameters()},
            modules={f"k.{at}.{name}": {"output": cuts(3)} for at in "01" for name in "bce"},
        )
        check_step("dit", mesh, "random")


def check_compiled():
    plain, model, x = Pair(nn.Tanh()), sharded(Pair(nn.Tanh()), "tp=2", SPLIT), torch.ones(4, 4)
    part = torch.compile(lambda _, __, out: out.sin().cos() + out.exp(), backend="aot_eager")
    for each in plain, model:
        each.between.register_forward_hook(part)
    assert_close({"y": model(x)}, {"y": plain(x)})
    for mesh, layout in ("dp=2", "fully-sharded"), ("tp=2", "dit-tensor"):
        (plain, next_batch), model = build("dit"), applied("dit", mesh, layout)
        batch = next_batch()
        torch.compile(model, backend="aot_eager")(**own_part(batch, mesh))["loss"].backward()
        plain(**batch)["loss"].backward()
        assert_close(gradients(model), gradients(plain))
