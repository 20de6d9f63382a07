"""Small models trained under `apply_plan` on four ranks, against one process.

The tests run a few cases on two ranks. `make applied` runs those listed here, and all of
`eager_calls` and `eager_features`.
"""

from functools import cache
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.nn import functional

from shardwise import Mesh
from shardwise.cost import Job
from shardwise.exchange.dtensor import to_mesh
from shardwise.frontend import from_module
from shardwise.plan import Graph, Layout, make_plan
from shardwise.torch import apply_plan, make_checkpointable, observe
from tests.runtime.ranks import assert_close, gradients, on_ranks


class DiffusionBlock(nn.Module):
    """A DiT block with adaptive norms. No name tells what a part does."""

    def __init__(self, width):
        super().__init__()
        self.a, self.b = nn.Linear(width, 6 * width), nn.Linear(width, 3 * width)
        self.c, self.d = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.e = nn.Linear(2 * width, width)

    def forward(self, x, condition):
        shift, scale, gate, *second = self.a(functional.silu(condition))[:, None].chunk(6, -1)
        y = functional.layer_norm(x, x.shape[-1:]) * (1 + scale) + shift
        q, k, v = self.b(y).reshape(*x.shape[:2], 3, 4, -1).permute(2, 0, 3, 1, 4).unbind()
        y = functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        x = x + gate * self.c(y)
        y = functional.layer_norm(x, x.shape[-1:]) * (1 + second[1]) + second[0]
        return x + second[2] * self.e(functional.gelu(self.d(y), approximate="tanh"))


class DiffusionTransformer(nn.Module):
    def __init__(self, width=32):
        super().__init__()
        self.f, self.g = nn.Conv2d(3, width, 2, 2), nn.Parameter(torch.randn(1, 16, width))
        self.h = nn.Sequential(nn.Linear(8, width), nn.SiLU(), nn.Linear(width, width))
        self.i, self.j = nn.Embedding(10, width), nn.Linear(width, 12)
        self.k = nn.ModuleList(DiffusionBlock(width) for _ in range(2))

    def forward(self, image, time, label, noise):
        angles = time[:, None] * torch.arange(1, 5)
        condition = self.h(torch.cat([angles.sin(), angles.cos()], -1)) + self.i(label)
        x = self.f(image).flatten(2).transpose(1, 2) + self.g
        for block in self.k:
            x = block(x, condition)
        guess = self.j(x).reshape(-1, 4, 4, 2, 2, 3).permute(0, 5, 1, 3, 2, 4).reshape(image.shape)
        return {"loss": functional.mse_loss(guess, noise), "guess": guess}


_DIFFUSION = {"k.*.b.weight": [[3, "tp"], None], "k.*.d.weight": ["tp", None]}
_DIFFUSION |= {"k.*.{c,e}.weight": [None, "tp"]}
_ON_DP = {"inputs": {"*": ["dp", ...]}, "optional_axes": ["dp"]}
LAYOUTS = {
    "dit-tensor": Layout(parameters=_DIFFUSION, fully_shard={"*": "dp"}, **_ON_DP),
    "dit-sequence": Layout(
        parameters=_DIFFUSION, modules={"k.*.c": {"output": ["dp", "tp", None]}}, **_ON_DP
    ),
    "split-experts": Layout(
        parameters={"*.gate_up_proj": ["ep", [2, "tp"], None], "*.down_proj": ["ep", None, "tp"]},
        inputs={"*": ["ep", ...]},
    ),
    "experts-on-tp": Layout(parameters={"*.{gate_up,down}_proj": ["tp", ...]}, **_ON_DP),
    "sequence-only": Layout(inputs={"*": ["dp", "tp"]}, optional_axes=["dp"]),
}


def build(name):
    """A model and a maker of batches."""
    torch.manual_seed(0)
    if name == "dit":

        def images(batch=4):
            image, noise = torch.randn(2, batch, 3, 8, 8)
            label = torch.randint(10, (batch,))
            return {"image": image, "time": torch.rand(batch), "label": label, "noise": noise}

        return DiffusionTransformer(), images
    import transformers

    from tests.runtime import matrix

    if name == "mixtral":
        sizes = {"hidden_size": 32, "intermediate_size": 48, "vocab_size": 64}
        heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
        config = transformers.MixtralConfig(
            num_hidden_layers=2, num_local_experts=4, initializer_range=0.1, **sizes, **heads
        )
        model = transformers.AutoModelForCausalLM.from_config(config)
    else:
        model, _ = matrix.build(name.removesuffix("-uneven"), not name.endswith("-uneven"))

    length = 7 if name.endswith("-uneven") else 8

    def tokens(batch=4, seq=length):
        ids = torch.randint(model.config.vocab_size, (batch, seq))
        return {"input_ids": ids, "labels": ids, "use_cache": False}

    return model, tokens


@cache
def device_mesh(text):
    return to_mesh(Mesh.from_string(text))


def shared(make):
    """What the first rank makes: four of them would take four times as long."""
    made = [make() if dist.get_rank() == 0 else None]
    dist.broadcast_object_list(made)
    return made[0]


@cache
def graph_of(name):
    with TemporaryDirectory() as folder:
        path = Path(folder, "graph.json")

        def traced():
            model, next_batch = build(name)
            from_module(model, (), next_batch()).save(path)
            return path.read_bytes()

        path.write_bytes(shared(traced))
        return Graph.load(path)


def planned(name, mesh, layout):
    layout = LAYOUTS.get(layout) or Layout.load(layout)
    return make_plan(graph_of(name), Mesh.from_string(mesh), layout, train=True)


def applied(name, mesh, layout, **settings):
    plan = planned(name, mesh, layout)
    return apply_plan(build(name)[0], plan, device_mesh(mesh), job=Job(**settings))


def own_part(batch, mesh):
    ranks, at = device_mesh(mesh), 0
    axes = [axis for axis in ("dp", "ep") if axis in ranks.mesh_dim_names]
    for axis in axes:
        at = at * ranks[axis].size() + ranks[axis].get_local_rank()
    count = prod(ranks[axis].size() for axis in axes)
    return {k: x.chunk(count)[at] if torch.is_tensor(x) else x for k, x in batch.items()}


def averaged(loss):
    total = loss.detach().clone()
    dist.all_reduce(total)
    return total / dist.get_world_size()


def check_step(name, mesh, layout, **settings):
    """One step's loss and gradients are the plain module's. Gives its collectives."""
    plain, next_batch = build(name)
    batch, model = next_batch(), applied(name, mesh, layout, **settings)
    expected = plain(**batch)["loss"]
    expected.backward()
    with observe(device_mesh(mesh)) as seen:
        loss = model(**own_part(batch, mesh))["loss"]
        loss.backward()
    assert_close(
        {"loss": averaged(loss), **gradients(model)}, {"loss": expected, **gradients(plain)}
    )
    return seen.collectives


def optimizer_for(model):
    # A large eps, or Adam would blow up the rounding in a gradient that should be zero.
    return torch.optim.AdamW(model.parameters(), lr=0.01, eps=1e-4)


def step(model, optimizer, batch):
    """The loss, and the norm of the gradients, which is above the limit."""
    loss = model(**batch)["loss"]
    loss.backward()
    norm = nn.utils.clip_grad_norm_(model.parameters(), 0.1)
    optimizer.step()
    optimizer.zero_grad()
    return loss, norm


def train_and_resume(name, first, second):
    """Five steps on one mesh and layout, and from a checkpoint two on another."""
    plain, next_batch = build(name)
    batches = [next_batch() for _ in range(7)]
    reference = optimizer_for(plain)

    def train(model, optimizer, mesh, some):
        for batch in some:
            loss, norm = step(model, optimizer, own_part(batch, mesh))
            expected = dict(zip(["loss", "norm"], step(plain, reference, batch)))
            assert expected["norm"] > 0.1
            assert_close({"loss": averaged(loss), "norm": norm}, expected)
        return assert_close(model.state_dict(), plain.state_dict())

    model = applied(name, *first)
    optimizer = optimizer_for(model)
    train(model, optimizer, first[0], batches[:5])
    with TemporaryDirectory() as own:
        folder = shared(lambda: own)
        dcp.save(dict(zip("mo", get_state_dict(model, optimizer))), checkpoint_id=folder)
        model = applied(name, *second)
        optimizer = optimizer_for(model)
        make_checkpointable(optimizer)
        state = dict(zip("mo", get_state_dict(model, optimizer)))
        dcp.load(state, checkpoint_id=folder)
        set_state_dict(model, optimizer, model_state_dict=state["m"], optim_state_dict=state["o"])
        dist.barrier()
    return train(model, optimizer, second[0], batches[5:])


# A model, its mesh and layout, and those on which it resumes.
RUNS = [
    ("llama", ("dp=2,tp=2", "fully-sharded-tensor-parallel"), ("dp=4", "fully-sharded")),
    ("llama-uneven", ("dp=2,tp=2", "fully-sharded-sequence-parallel"), ("dp=4", "data-parallel")),
    ("gpt2", ("dp=2,tp=2", "fully-sharded-tensor-parallel"), ("tp=4", "sequence-parallel")),
    ("gpt2-uneven", ("dp=4", "fully-sharded"), ("dp=2,tp=2", "fully-sharded-sequence-parallel")),
    ("mixtral", ("dp=4", "fully-sharded"), ("dp=2,ep=2", "expert-parallel")),
    ("mixtral", ("dp=2,ep=2", "fully-sharded-expert-parallel"), ("ep=4", "expert-parallel")),
    ("dit", ("dp=2,tp=2", "dit-tensor"), ("dp=1,tp=4", "dit-sequence")),
]
STEPS = [
    ("llama", "dp=2,tp=2", "sequence-only"),
    ("mixtral", "ep=2,tp=2", "sequence-expert-parallel"),
    ("mixtral", "ep=2,tp=2", "split-experts"),
    ("mixtral", "dp=2,tp=2", "experts-on-tp"),
]

if __name__ == "__main__":
    from tests.runtime import applied as this
    from tests.runtime import eager_calls, eager_features, ranks

    for case in RUNS:
        print(*case, f"error {on_ranks(4, this.train_and_resume, *case)[0]:.1e}", flush=True)
    for case in STEPS:
        print(*case, len(on_ranks(4, this.check_step, *case)[0]), "collectives", flush=True)
    for mesh in "tp=4", "cp=2,tp=2":
        print(mesh, on_ranks(4, eager_calls.check_calls, mesh, range(8))[0], "calls", flush=True)
    on_ranks(4, eager_features.check_random_layouts, "cp=2,tp=2", range(8))
    for name, check in list(vars(eager_features).items()):
        if name.startswith("check_") and check.__module__ == eager_features.__name__:
            on_ranks(2, check)
            print(name, flush=True)
    ranks.dismiss_ranks()
