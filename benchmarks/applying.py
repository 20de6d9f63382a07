"""A training step under `apply_plan`, beside its layout written by hand with FSDP2 and DTensor.

`python -m benchmarks.applying` runs both in turn on four gloo ranks. A step is the forward and
backward passes, clipping and AdamW. Its time is the median of the ranks' total CPU time.
"""

import argparse
from collections.abc import Callable
from contextlib import nullcontext
from copy import deepcopy
from functools import partial
from statistics import median
from time import process_time
from typing import Any

import torch
import torch.distributed as dist
import transformers
from torch.distributed import _functional_collectives as collectives
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor import parallel as styles

from shardwise import Mesh
from shardwise.exchange.dtensor import to_mesh
from shardwise.frontend import from_module
from shardwise.plan import Layout, make_plan
from shardwise.torch import apply_plan, observe
from shardwise.torch.launch import launch

TARGET = 1.1
BATCH = 4


def build(name: str, width: int) -> Any:
    torch.manual_seed(0)
    options = {"num_local_experts": 4} if name == "mixtral" else {}
    config = transformers.AutoConfig.for_model(
        name,
        hidden_size=width,
        intermediate_size=2 * width,
        vocab_size=4 * width,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        **options,
    )
    return transformers.AutoModelForCausalLM.from_config(config)


def with_fsdp(model: Any, mesh: Any) -> None:
    for module in *model.model.layers, model:
        fully_shard(module, mesh=mesh["dp"])


def with_tensor_parallelism(model: Any, mesh: Any, on_sequence: bool = False) -> None:
    """As torchtitan does it: attention and activations run on plain shards."""
    between = Shard(1) if on_sequence else Replicate()
    rows = partial(styles.RowwiseParallel, output_layouts=between, use_local_output=not on_sequence)
    plan = {
        "model.embed_tokens": rows(input_layouts=Replicate()),
        "model.layers.*.self_attn.[qkv]_proj": styles.ColwiseParallel(),
        "model.layers.*.mlp.[gu]*_proj": styles.ColwiseParallel(),
        "model.layers.*.self_attn.o_proj": rows(),
        "model.layers.*.mlp.down_proj": rows(),
        "lm_head": styles.ColwiseParallel(input_layouts=between, use_local_output=False),
        # One copy of the input for all projections, and so one reduction of its gradient.
        "model.layers.*.self_attn": styles.PrepareModuleInput(
            input_kwarg_layouts={"hidden_states": between},
            desired_input_kwarg_layouts={"hidden_states": Replicate()},
        ),
        "model.layers.*.mlp": styles.PrepareModuleInput(
            input_layouts=between, desired_input_layouts=Replicate()
        ),
    }
    for norms in "model.layers.*.*norm", "model.norm":
        if on_sequence:
            plan[norms] = styles.SequenceParallel()
    styles.parallelize_module(model, mesh["tp"], plan)
    for module in model.modules():  # clipping needs all parameters on one mesh
        for name, parameter in list(module.named_parameters(recurse=False)):
            if type(parameter) is torch.nn.Parameter:
                setattr(module, name, torch.nn.Parameter(distribute_tensor(parameter, mesh["tp"])))
                module.register_forward_pre_hook(partial(_as_dtensor, mesh["tp"]))
                module.register_forward_hook(lambda _, __, out: out.to_local())
    with_fsdp(model, mesh)


def _as_dtensor(mesh: Any, module: Any, args: Any) -> Any:
    return torch.distributed.tensor.DTensor.from_local(args[0], mesh, run_check=False)


def with_expert_parallelism(model: Any, mesh: Any) -> None:
    """Each rank has one expert, and the other parameters are fully sharded."""
    for layer in model.model.layers:
        experts = layer.mlp.experts
        for name, parameter in list(experts.named_parameters()):
            shard = torch.nn.Parameter(distribute_tensor(parameter, mesh, [Shard(0)]))
            shard.register_hook(lambda gradient: gradient / mesh.size())
            setattr(experts, name, shard)
        experts.forward = partial(_routed, experts, mesh)
    own = {x for name, x in model.named_parameters() if ".experts." in name}
    for module in *model.model.layers, model:
        fully_shard(module, mesh=mesh, ignored_params=own)


def _routed(experts: Any, mesh: Any, x: Any, index: Any, weights: Any) -> Any:
    order, counts = index.flatten().argsort(), index.flatten().bincount(minlength=mesh.size())
    sent, received = (
        counts.tolist(),
        collectives.all_to_all_single(counts, None, None, mesh).tolist(),
    )
    rows = collectives.all_to_all_single_autograd(x[order // index.shape[1]], received, sent, mesh)
    gate, up = (rows @ experts.gate_up_proj.to_local()[0].T).chunk(2, -1)
    rows = (experts.act_fn(gate) * up) @ experts.down_proj.to_local()[0].T
    rows = collectives.all_to_all_single_autograd(rows, sent, received, mesh)[order.argsort()]
    return (rows.view(*index.shape, -1) * weights.unsqueeze(-1)).sum(1)


CASES: list[tuple[str, str, str, Callable[[Any, Any], None]]] = [
    ("llama", "dp=4", "fully-sharded", with_fsdp),
    ("llama", "dp=2,tp=2", "fully-sharded-tensor-parallel", with_tensor_parallelism),
    (
        "llama",
        "dp=2,tp=2",
        "fully-sharded-sequence-parallel",
        partial(with_tensor_parallelism, on_sequence=True),
    ),
    ("mixtral", "ep=4", "fully-sharded-expert-parallel", with_expert_parallelism),
]


def compare(case: int, width: int, seq: int, steps: int) -> str:
    name, sizes, layout, by_hand = CASES[case]
    mesh, ours = to_mesh(Mesh.from_string(sizes)), build(name, width)
    tokens, theirs = torch.randint(4 * width, (BATCH, seq)), deepcopy(ours)
    graph = from_module(ours, (), {"input_ids": tokens, "labels": tokens, "use_cache": False})
    plan = make_plan(graph, Mesh.from_string(sizes), Layout.load(layout), train=True)
    apply_plan(ours, plan, mesh)
    by_hand(theirs, mesh)
    own = tokens.chunk(mesh.size(0))[mesh.get_local_rank(0)]
    optimizers = {model: torch.optim.AdamW(model.parameters()) for model in (ours, theirs)}

    def step(model: Any, watch: Any = None) -> float:
        is_sharded = model is theirs and "tp" in sizes
        with styles.loss_parallel() if is_sharded else nullcontext(), watch or nullcontext():
            loss = model(input_ids=own, labels=own, use_cache=False).loss
            loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizers[model].step()
        optimizers[model].zero_grad()
        return float(loss.item())

    seen = [observe(mesh), observe(mesh)]
    for watches in (None, None), seen:
        losses = [step(model, watch) for model, watch in zip(optimizers, watches)]
        assert abs(losses[0] - losses[1]) < 1e-3, losses
    seconds = torch.zeros(2, steps)
    for number in range(steps):
        for side, model in enumerate(optimizers):
            start = process_time()
            step(model)
            seconds[side, number] = process_time() - start
    dist.all_reduce(seconds)
    first, second = (median(side) for side in seconds.tolist())
    counts = [len(each.collectives) for each in (*seen, plan)]
    verdict = "" if first <= TARGET * second and counts[0] <= counts[1] else "  MISSED"
    return (
        f"{name:8}{sizes:10}{layout:32}{width:6}{first * 1e3:8.0f}{second * 1e3:8.0f}"
        f"{first / second:7.2f}{counts[0]:7}{counts[1]:8}{counts[2]:6}{verdict}"
    )


def _compare_all(widths: list[int], seq: int, steps: int) -> None:
    for width in widths:
        for case in range(len(CASES)):
            line = compare(case, width, seq, steps)
            if dist.get_rank() == 0:
                print(line, flush=True)


def main() -> None:
    from benchmarks import applying  # which the ranks can import

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--widths", type=int, nargs="+", default=[32, 512])
    parser.add_argument("--seq", type=int, default=128)
    parser.add_argument("--steps", type=int, default=15)
    options = parser.parse_args()
    print(f"{'':56}{'ms a step':>16}{'':7}{'collectives':>21}")
    print(f"{'':51}width    ours by hand  ratio   ours by hand  plan")
    work = partial(applying._compare_all, options.widths, options.seq, options.steps)
    launch(work, 4, preload=["transformers.models.mixtral.modeling_mixtral"])


if __name__ == "__main__":
    main()
