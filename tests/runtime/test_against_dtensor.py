"""A training step communicates no more than PyTorch's own does under the same layout.

`python -m tests.runtime.test_against_dtensor` prints the figures. Only sizes matter here, so one
process stands for the first rank, in a process group that sends nothing.
"""

from contextlib import ExitStack
from functools import partial
from itertools import product
from unittest.mock import patch

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")
import torch.distributed as dist  # noqa: E402
from torch.distributed.fsdp import fully_shard  # noqa: E402
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor  # noqa: E402
from torch.distributed.tensor.experimental import implicit_replication  # noqa: E402
from torch.testing._internal.distributed.fake_pg import FakeStore  # noqa: E402

from shardwise.exchange.dtensor import to_mesh, to_placements  # noqa: E402
from shardwise.frontend import from_module  # noqa: E402
from shardwise.plan import Layout, make_plan  # noqa: E402
from shardwise.torch import observe  # noqa: E402
from tests.runtime.matrix import MESH, build  # noqa: E402

SEQUENCE_SHARDED = ("o_proj", "down_proj", "c_proj", "embed_tokens", "wte")
ATTENTION = torch.nn.functional.scaled_dot_product_attention
ON_BATCH = [Shard(0), Replicate()]


def with_dtensors(model, inputs, plan, layout, mesh):
    """The plan's placements for parameters, and the layout's for activations."""
    placed = {
        id(p): torch.nn.Parameter(
            distribute_tensor(p.detach(), mesh, to_placements(plan.specs[name]), src_data_rank=None)
        )
        for name, p in model.named_parameters()
    }
    for name, module in model.named_modules():
        for attribute, parameter in list(module.named_parameters(recurse=False)):
            setattr(module, attribute, placed[id(parameter)])
        if name.endswith(SEQUENCE_SHARDED):  # as RowwiseParallel does
            wanted = [Shard(0), Shard(1) if layout == "sequence-parallel" else Replicate()]
            module.register_forward_hook(lambda _, __, out, to=wanted: out.redistribute(mesh, to))
        if name.endswith(("attn", "mlp", "lm_head")):  # as PrepareModuleInput does
            module.register_forward_pre_hook(_gathered, with_kwargs=True)
    tokens = distribute_tensor(inputs["input_ids"], mesh, ON_BATCH, src_data_rank=None)
    return model, inputs | {"input_ids": tokens}


def _gathered(module, args, kwargs):
    def gather(x):
        return x.redistribute(placements=ON_BATCH) if x.ndim == 3 and len(x) > 1 else x

    return torch.utils._pytree.tree_map_only(DTensor, gather, (args, kwargs))


def attention_on_shards(layout, q, k, v, *args, **options):
    """As DTensor does on a GPU. It has no rule for the CPU's kernel, and searches for minutes."""
    mesh, on_heads = q.device_mesh, ON_BATCH if layout == "fully-sharded" else [Shard(0), Shard(1)]
    shards = [x.redistribute(placements=on_heads).to_local() for x in (q, k, v)]
    for shard in shards:
        shard.register_hook(torch.Tensor.contiguous)  # as DTensor takes its gradients to be
    return DTensor.from_local(ATTENTION(*shards, *args, **options).contiguous(), mesh, on_heads)


def with_fsdp(model, inputs, mesh):
    """Each module's parameters are gathered when it runs, as the layout has it."""
    for module in model.modules():
        if list(module.parameters(recurse=False)):
            fully_shard(module, mesh=mesh["dp"], reshard_after_forward=True)
    return fully_shard(model, mesh=mesh["dp"]), inputs | {"input_ids": inputs["input_ids"][:2]}


def both_sides(name, layout, fsdp=False):
    """Our collectives and PyTorch's."""
    model, next_batch = build(name)
    tokens = next_batch()["input_ids"]
    mask = torch.ones(8, 8, dtype=torch.bool).tril()[None, None]
    given = {"attention_mask": mask, "position_ids": torch.arange(8)[None], "use_cache": False}
    if fsdp:  # FSDP cannot give one parameter to two of its groups
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.detach().clone())
    graph = from_module(model, (), {"input_ids": tokens, "use_cache": False})
    plan = make_plan(graph, MESH, Layout.load(layout), train=True)
    with ExitStack() as stack:
        dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=MESH.size)
        stack.callback(dist.destroy_process_group)
        mesh, inputs = to_mesh(MESH), given | {"input_ids": tokens}
        if fsdp:
            model, inputs = with_fsdp(model, inputs, mesh)
        else:
            model, inputs = with_dtensors(model, inputs, plan, layout, mesh)
            name = "torch.nn.functional.scaled_dot_product_attention"
            stack.enter_context(patch(name, partial(attention_on_shards, layout)))
        with implicit_replication(), observe(mesh) as seen:
            logits = model(**inputs).logits
            logits.backward(torch.ones_like(logits))
            for parameter in model.parameters():
                parameter.grad.redistribute(placements=parameter.placements)
    return plan.collectives, seen.collectives


def total(collectives):
    return sum(collective.bytes for collective in collectives)


PEERS = [(layout, False) for layout in ("tensor-parallel", "sequence-parallel", "fully-sharded")]
PEERS += [("fully-sharded", True)]


@pytest.mark.parametrize(("layout", "fsdp"), PEERS)
def test_no_more_than_pytorch(layout, fsdp):
    ours, theirs = both_sides("llama", layout, fsdp)
    assert 0 < len(ours) <= len(theirs)
    assert total(ours) <= total(theirs)


if __name__ == "__main__":
    for name, (layout, fsdp) in product(["llama", "gpt2"], PEERS):
        sides = both_sides(name, layout, fsdp)
        ours, theirs = (f"{len(side)} of {total(side):,} bytes" for side in sides)
        print(f"{name} {layout}: shardwise {ours}, {'FSDP2' if fsdp else 'DTensor'} {theirs}")
