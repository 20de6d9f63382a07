"""Gives transformers' recurrent layers one op in place of their loops over the tokens.

Those loops stand in for GPU kernels. Traced as they are, they make a graph that grows with the
sequence: over 100,000 nodes for Mamba at 512 tokens.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.nn import functional

_IS_EXPORTING = "is_torchdynamo_exporting"
_DELTA_RULE = "torch_chunk_gated_delta_rule"


@contextmanager
def recurrences_as_one_op(model: Any) -> Iterator[None]:
    """A function is known by its name, which is the same in the file of each model that has it."""
    classes = {type(part) for part in model.modules()}
    classes = {each for each in classes if each.__module__.startswith("transformers.models.")}
    files = {sys.modules[each.__module__] for each in classes}
    with ExitStack() as patches:
        for holder in *files, *classes:
            own = vars(holder)
            for name in _REPLACEMENTS.keys() & own.keys():
                _define_op()
                patches.enter_context(patch.object(holder, name, _REPLACEMENTS[name]))
            if _DELTA_RULE in own and _IS_EXPORTING in own:
                eager = partial(_as_in_eager_mode, holder, own[_DELTA_RULE])
                patches.enter_context(patch.object(holder, _DELTA_RULE, eager))
        yield


def _as_in_eager_mode(file: Any, function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    """In an export it would write a triangular solver out, row by row."""
    with patch.object(file, _IS_EXPORTING, lambda: False):
        return function(*args, **keywords)


def _scan(decay: Tensor, x: Tensor, axis: int) -> Tensor:
    return torch.ops.shardwise.linear_recurrence(decay.expand_as(x).to(x.dtype), x, axis)


def _selective_scan(
    hidden_states: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    delta_softplus: bool = False,
    return_last_state: bool = False,
    **_: Any,
) -> Any:
    """Mamba's. The states are [batch, channels, tokens, state]."""
    x = hidden_states
    step = dt if delta_bias is None else dt + delta_bias.to(dt.dtype).unsqueeze(-1)
    step = (functional.softplus(step) if delta_softplus else step).unsqueeze(-1)
    written = step * B.mT.unsqueeze(1).float() * x.unsqueeze(-1).float()
    states = _scan((step * A.unsqueeze(1)).exp(), written, 2)
    out = torch.einsum("bdtn,bnt->bdt", states.to(x.dtype), C)
    out = out if D is None else out + x * D.unsqueeze(-1)
    out = out if z is None else out * functional.silu(z)
    return (out, states[:, :, -1]) if return_last_state else out


def _gated_scan(
    self: Any,
    hidden_states: Tensor,
    recurrent_gate: Tensor,
    reset: Tensor,
    recurrent_states: Tensor | None,
    acc_dtype: torch.dtype = torch.float32,
) -> tuple[Tensor, Tensor]:
    """Griffin's."""
    decay, x = (recurrent_gate * ~reset).to(acc_dtype), hidden_states.to(acc_dtype)
    if recurrent_states is not None:
        x = torch.cat([x[:, :1] + decay[:, :1] * recurrent_states.unsqueeze(1), x[:, 1:]], 1)
    states = _scan(decay, x, 1)
    return states.to(hidden_states.dtype), states[:, -1]


def _decaying_attention(
    time_decay: Tensor,
    time_first: Tensor,
    key: Tensor,
    value: Tensor,
    state: Any = None,
    return_state: bool = False,
) -> tuple[Tensor, Any]:
    """RWKV's. Both sums are kept relative to their largest exponent, `peak`, which cancels out."""
    rate, logits = -time_decay.exp(), key.float()
    zeros = torch.zeros_like(logits[:, 0])
    top, bottom, first = [each.unsqueeze(1) for each in state or (zeros, zeros, zeros - 1e38)]
    logits = torch.cat([first, logits], 1)  # the state acts as one more token
    elapsed = torch.arange(logits.shape[1], device=key.device).unsqueeze(-1) * rate.float()
    peak = ((logits - elapsed).cummax(1).values + elapsed).detach()
    decay = functional.pad((peak[:, :-1] + rate - peak[:, 1:]).exp(), (0, 0, 1, 0))
    weight = (logits - peak).exp()
    top = _scan(decay, weight * torch.cat([top, value], 1), 1)
    bottom = _scan(decay, weight * torch.cat([bottom, torch.ones_like(value)], 1), 1)
    own = logits[:, 1:] + time_first
    largest = torch.maximum(peak[:, :-1], own).detach()
    past, now = (peak[:, :-1] - largest).exp(), (own - largest).exp()
    out = ((past * top[:, :-1] + now * value) / (past * bottom[:, :-1] + now)).to(key.dtype)
    is_wanted = return_state or state is not None
    return out, [top[:, -1], bottom[:, -1], peak[:, -1]] if is_wanted else None


_REPLACEMENTS: dict[str, Callable[..., Any]] = {
    "mamba_selective_scan": _selective_scan,
    "_rnn_scan": _gated_scan,
    "rwkv_linear_attention_cpu": _decaying_attention,
}


@cache
def _define_op() -> Any:
    """It is only traced. A plan runs it with a kernel of its own."""
    library = torch.library.Library("shardwise", "FRAGMENT")
    library.define("linear_recurrence(Tensor decay, Tensor x, int axis) -> Tensor")
    library.impl("linear_recurrence", lambda decay, x, axis: x.new_empty(x.shape), "Meta")
    return library  # its op lasts as long as it does
