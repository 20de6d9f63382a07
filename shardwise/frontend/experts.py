"""Gives transformers' experts our op, through the interface where their kernels are registered."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import product
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._python_dispatch import _disable_current_modes

from shardwise.rules.experts import ACTIVATIONS

# They all compute the same. One that a user has registered may not, and is traced as it is.
_IMPLEMENTATIONS = (None, "eager", "auto", "batched_mm", "grouped_mm", "deepgemm", "sonicmoe")


@contextmanager
def experts_as_one_op() -> Iterator[None]:
    """No config changes, so that the model runs as before once it has been traced."""
    moe = sys.modules.get("transformers.integrations.moe")
    if moe is None:
        yield
        return
    _define_ops()
    ours = dict.fromkeys(_IMPLEMENTATIONS, _forward)
    with patch.dict(moe.ALL_EXPERTS_FUNCTIONS._local_mapping, ours):
        yield


def gated(
    hidden: Tensor, activation: str, gate: str, alpha: float, limit: float, shift: float
) -> Tensor:
    """What the op `experts` does between its two products."""
    if gate == "none":
        return _activated(hidden, activation, alpha)
    gates, ups = (
        hidden.tensor_split(2, -1) if gate == "halves" else (hidden[..., ::2], hidden[..., 1::2])
    )
    if limit:
        gates, ups = gates.clamp(max=limit), ups.clamp(-limit, limit)
    return _activated(gates, activation, alpha) * (ups + shift if shift else ups)


def _activated(x: Tensor, activation: str, alpha: float) -> Tensor:
    if activation == "silu":
        return functional.silu(x) if alpha == 1 else x * (x * alpha).sigmoid()
    if activation.startswith("gelu"):
        return functional.gelu(x, approximate="none" if activation == "gelu" else "tanh")
    return x.relu() if activation == "relu" else x.relu().square()


def _forward(
    module: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    first = "gate_up_proj" if getattr(module, "has_gate", True) else "up_proj"
    up, down, kind = getattr(module, first), module.down_proj, hidden_states.device.type
    is_autocast = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    dtype = torch.get_autocast_dtype(kind) if is_autocast else up.dtype
    x, up, down = hidden_states.to(dtype), up.to(dtype), down.to(dtype)
    up_bias = getattr(module, f"{first}_bias").to(dtype) if module.has_bias else None
    given = module, x, top_k_index, top_k_weights, up, down, up_bias
    gating = None if getattr(module, "has_post_expert_norm", False) else _gating_of(module)
    out = _as_one_op(*given, gating) if gating else _as_grouped_products(*given)
    return out.to(hidden_states.dtype)


def _as_one_op(
    module: Any,
    x: Tensor,
    index: Tensor,
    weights: Tensor,
    up: Tensor,
    down: Tensor,
    up_bias: Tensor | None,
    gating: dict[str, Any],
) -> Tensor:
    tensors = x, index, weights, up, down, up_bias
    out = torch.ops.shardwise.experts(*tensors, transposed=module.is_transposed, **gating)
    if not module.has_bias:
        return out
    # A token needs no expert's device to add up the last biases.
    shares = torch.zeros_like(x[:, :1], dtype=weights.dtype).expand(-1, len(down))
    shares = shares.scatter_add(1, index, weights).to(x.dtype)
    return out + shares @ module.down_proj_bias.to(x.dtype)


def _as_grouped_products(
    module: Any,
    x: Tensor,
    index: Tensor,
    weights: Tensor,
    up: Tensor,
    down: Tensor,
    up_bias: Tensor | None,
) -> Tensor:
    """The module's own code runs between them, on rows that stay in the tokens' order."""
    group, picks = index.flatten(), index.shape

    def products(rows: Tensor, matrices: Tensor) -> Tensor:
        given = rows.to(x.dtype), matrices, index, not module.is_transposed
        return torch.ops.shardwise.grouped_matmul(*given).flatten(0, 1)

    rows = products(x.unsqueeze(1).expand(*picks, -1), up)
    rows = _between(module, rows if up_bias is None else rows + up_bias[group])
    rows = products(rows.unflatten(0, picks), down)
    if module.has_bias:
        rows = rows + module.down_proj_bias[group]
    if getattr(module, "has_post_expert_norm", False):
        rows = module._apply_post_expert_norm(rows, group)
    return (rows.unflatten(0, picks) * weights.unsqueeze(-1)).sum(1)


def _between(module: Any, hidden: Tensor) -> Tensor:
    return (
        module._apply_gate(hidden) if getattr(module, "has_gate", True) else module.act_fn(hidden)
    )


def _gating_of(module: Any) -> dict[str, Any] | None:
    """The attributes with which `gated` is the module's own code, as tried on real numbers."""
    for part in module.children():
        if any(True for _ in part.parameters()) or part._forward_hooks or part._forward_pre_hooks:
            return None
    options = {
        "activation": ACTIVATIONS,
        "gate": ("halves", "interleaved") if getattr(module, "has_gate", True) else ("none",),
        "alpha": _numbers(module, "alpha", 1.0),
        "limit": _numbers(module, "limit", 0.0),
        "shift": (0.0, 1.0),
    }
    with torch._C.DisableTorchFunction(), _disable_current_modes(), torch.no_grad():
        sizes = torch.logspace(-2, 5, 64, dtype=torch.float64, device="cpu")
        # Both signs, from far below any limit to far above it, and no two columns alike.
        column = torch.cat([sizes, -sizes])
        probe = torch.stack([column.roll(step) for step in (0, 5, 37, 77)], 1)
        try:
            expected = _between(module, probe.clone())
        except (RuntimeError, ValueError, IndexError):  # it needs its own width, or its weights
            return None
        for values in product(*options.values()):
            gating = dict(zip(options, values))
            found = gated(probe, *values)  # type: ignore[arg-type]
            # The margin is for code that computes in float32.
            if found.shape == expected.shape and found.allclose(expected.double(), 1e-5, 1e-7):
                return gating
    return None


def _numbers(module: Any, name: str, neutral: float) -> list[float]:
    holders = module, getattr(module, "act_fn", None)
    found = [getattr(each, key, 0) for each in holders for key in (name, f"swiglu_{name}")]
    return [neutral, *[float(x) for x in found if isinstance(x, int | float) and x > 0]]


@cache
def _define_ops() -> Any:
    """They are only traced. A plan runs them with kernels of its own."""
    library = torch.library.Library("shardwise", "FRAGMENT")
    library.define(
        "experts(Tensor x, Tensor index, Tensor weights, Tensor up, Tensor down, Tensor? up_bias, "
        "str activation, str gate, bool transposed, float alpha, float limit, float shift) "
        "-> Tensor"
    )
    library.define("grouped_matmul(Tensor x, Tensor y, Tensor group, bool transpose_y) -> Tensor")
    library.impl("experts", _experts_like, "Meta")
    library.impl("grouped_matmul", _product_like, "Meta")
    return library  # its ops last as long as it does


def _experts_like(x: Tensor, *arguments: Any) -> Tensor:
    down, transposed = arguments[3], arguments[7]
    return x.new_empty(x.shape[0], down.shape[1 + transposed])


def _product_like(x: Tensor, y: Tensor, group: Tensor, transpose_y: bool) -> Tensor:
    return x.new_empty(*x.shape[:-1], y.shape[2 - transpose_y])
