"""Compares estimates with PyTorch's own counts of one training step.

python -m benchmarks.against_pytorch [MODEL ...]
"""

import sys
from contextlib import nullcontext

import torch
from torch.distributed._tools.mem_tracker import MemTracker
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only
from torch.utils.flop_counter import FlopCounterMode
from transformers import AutoConfig

from shardwise import Mesh
from shardwise.cost import Cluster, Device, Estimator, Job
from shardwise.cost.job import PRECISIONS
from shardwise.frontend import from_config
from shardwise.frontend.huggingface.building import build_model, example_inputs

BATCH, SEQ = 4, 256
_DECODER = {
    "hidden_size": 256,
    "num_hidden_layers": 4,
    "num_attention_heads": 8,
    "vocab_size": 2048,
}
IMAGES = ("vit", "resnet")
CONFIGS = {
    "llama": {**_DECODER, "intermediate_size": 704, "num_key_value_heads": 2},
    "mixtral": {**_DECODER, "intermediate_size": 256, "num_key_value_heads": 2},
    "gpt2": {
        "n_embd": 256,
        "vocab_size": 2048,
        "n_layer": 4,
        "n_head": 8,
        "attn_pdrop": 0.0,
        "resid_pdrop": 0.0,
        "embd_pdrop": 0.0,
    },
    "t5": {
        "num_layers": 3,
        "d_model": 256,
        "d_ff": 1024,
        "d_kv": 32,
        "vocab_size": 2048,
        "decoder_start_token_id": 0,
        "dropout_rate": 0.0,
    },
    "vit": {
        "hidden_size": 192,
        "intermediate_size": 768,
        "num_attention_heads": 3,
        "num_hidden_layers": 4,
        "architectures": ["ViTForImageClassification"],
    },
    "resnet": {
        "hidden_sizes": [64, 128, 256, 512],
        "embedding_size": 16,
        "depths": [2, 2, 2, 2],
        "architectures": ["ResNetForImageClassification"],
    },
}


class _WithoutProducts(TorchDispatchMode):
    """Only sizes matter to memory, and a processor is slow to multiply in bf16.

    Fake tensors would not do: transformers takes other paths for them, with a dense mask.
    """

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if not any(
            word in str(op) for word in (".mm.", "addmm", "bmm", "convolution", "attention")
        ):
            return op(*args, **(kwargs or {}))
        args, kwargs = tree_map_only(torch.Tensor, lambda x: x.to("meta"), (args, kwargs or {}))
        shapes = op(*args, **kwargs)
        return tree_map_only(torch.Tensor, lambda x: torch.zeros_like(x, device="cpu"), shapes)


class _AttentionAsOnGpus(TorchFunctionMode):
    """A processor has no fused attention whose mask has a gradient, as T5's has, but a GPU does."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        mask = kwargs.get("attn_mask")
        if function is not scaled_dot_product_attention or mask is None or not mask.requires_grad:
            return function(*args, **kwargs)
        dtype = torch.bfloat16 if torch.is_autocast_enabled("cpu") else args[0].dtype
        q, k, v, mask = (each.to(dtype) for each in (*args, mask))
        mask = mask.expand(*q.shape[:3], k.shape[2])
        return torch.ops.aten._scaled_dot_product_efficient_attention(q, k, v, mask, True)[0]


def estimate(graph, precision="fp32", recompute="none"):
    job = Job(precision=precision, recompute=recompute)
    return Estimator(graph).estimate(Cluster(Device.load("h100-sxm")), Mesh(dp=1), job=job)


def counted_flops(config, batch, seq) -> int:
    """With math attention and eager experts, as PyTorch counts the fused ones as nothing."""
    model = build_model(config, dtype="fp32", train=True)
    if getattr(config, "num_experts_per_tok", None):
        model.set_experts_implementation("eager")
    inputs = example_inputs(model, labels=True, batch=batch, seq=seq)
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        model(**inputs).loss.backward()
    return counter.get_total_flops()


def tracked_peak(config, batch, seq, precision, recompute) -> int:
    """Of the second step, when the optimizer has its state."""
    dtype, is_mixed, *_ = PRECISIONS[precision]
    model = build_model(config, dtype="fp32" if is_mixed else dtype, train=True)
    if recompute == "full":
        contexts = lambda: (nullcontext(), _AttentionAsOnGpus())  # noqa: E731
        model.gradient_checkpointing_enable({"use_reentrant": False, "context_fn": contexts})
    inputs = example_inputs(model, labels=True, batch=batch, seq=seq)
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    for parameter in model.parameters():
        parameter.grad = torch.zeros_like(parameter)
    optimizer.step()
    optimizer.zero_grad()
    tracker = MemTracker()
    tracker.track_external(model, optimizer, *inputs.values())
    with _WithoutProducts(), tracker:
        with torch.autocast("cpu", torch.bfloat16, enabled=is_mixed), _AttentionAsOnGpus():
            loss = model(**inputs).loss
        loss.backward()
        optimizer.step()
    return tracker.get_tracker_snapshot("peak")[torch.device("cpu")]["Total"]


def flops_ratio(name: str, batch: int = 2, seq: int = 64) -> float:
    """Ours leave out what a causal mask hides, and PyTorch's do not, so that is added back."""
    config, seq = config_of(name), None if name in IMAGES else seq
    graph = from_config(config, batch=batch, seq=seq, dtype="fp32", train=True)
    masked = 0
    for node in graph.nodes:
        if node.op == "scaled_dot_product_attention" and node.attributes.get("causal"):
            rows, heads, length, width = graph.values[node.inputs["q"]].shape
            masked += 12 * rows * heads * width * length * (length - 1) // 2
    return (estimate(graph).flops + masked) / counted_flops(config, batch, seq)


def peak_ratios(name: str, precision: str, batch: int = BATCH, seq: int = SEQ) -> dict[str, float]:
    """By recomputation."""
    config, seq = config_of(name), None if name in IMAGES else seq
    dtype = PRECISIONS[precision].dtype
    graph = from_config(config, batch=batch, seq=seq, dtype=dtype, train=True)
    return {
        recompute: estimate(graph, precision, recompute).peak_bytes
        / tracked_peak(config, batch, seq, precision, recompute)
        for recompute in (("none",) if name == "resnet" else ("none", "full"))  # it has no option
    }


def config_of(name: str):
    return AutoConfig.for_model(name, **CONFIGS[name])


def main() -> None:
    print("Ours over PyTorch's")
    for name in sys.argv[1:] or CONFIGS:
        print(f"{name:8} FLOPs {flops_ratio(name):.4f}", flush=True)
        for precision in "fp32", "bf16", "bf16-mixed":
            ratios = [f"{key} {ratio:.3f}" for key, ratio in peak_ratios(name, precision).items()]
            print(f"{name:8} peak in {precision}, recomputing: {', '.join(ratios)}", flush=True)


if __name__ == "__main__":
    main()
