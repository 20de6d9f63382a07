"""Gives our op to the transformers models whose attention PyTorch's cannot express.

They cap their scores or have sinks, and so write attention out, with every score in memory.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

Eager = Callable[..., Any]


@contextmanager
def attention_as_one_op() -> Iterator[None]:
    """No config changes, so that the model runs as before once it has been traced."""
    table = getattr(sys.modules.get("transformers.modeling_utils"), "ALL_ATTENTION_FUNCTIONS", None)
    find = getattr(table, "get_interface", None)
    if find is None:
        yield
        return

    def ours(name: str, eager: Eager) -> Any:
        found = find(name, eager)
        return partial(_forward, eager) if found is eager and _lacks_sdpa(eager) else found

    _define_op()
    with patch.object(table, "get_interface", ours):
        yield


def _lacks_sdpa(eager: Eager) -> bool:
    """Where a model has both, eager attention is the user's choice."""
    home = getattr(eager, "__module__", "")
    classes = [each for each in vars(sys.modules[home]).values() if isinstance(each, type)]
    return any(c.__module__ == home and vars(c).get("_supports_sdpa") is False for c in classes)


def _forward(
    eager: Eager, module: Any, q: Tensor, k: Tensor, v: Tensor, *rest: Any, **options: Any
) -> Any:
    scale, softcap, sinks = map(options.get, ("scaling", "softcap", "s_aux"))
    config = getattr(module, "config", None)
    is_wanted = options.get("output_attentions", getattr(config, "output_attentions", False))
    is_usual = len(rest) == 1 and (rest[0] is None or rest[0].is_floating_point())
    is_usual = is_usual and isinstance(scale, float) and sinks is getattr(module, "sinks", None)
    if is_wanted or not is_usual or not _is_our_op(eager, options):
        return eager(module, q, k, v, *rest, **options)
    kind = q.device.type
    is_autocast = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    q, k, v = (x.to(torch.get_autocast_dtype(kind) if is_autocast else q.dtype) for x in (q, k, v))
    dropout = float(options.get("dropout", 0) * module.training)
    out = torch.ops.shardwise.attention(q, k, v, rest[0], dropout, scale, softcap or 0.0, sinks)
    return out.transpose(1, 2).contiguous(), None


class _Unread:
    """Stands for an argument that our op knows nothing of."""

    def __bool__(self) -> bool:
        raise TypeError("it is read")


def _is_our_op(eager: Eager, options: dict[str, Any]) -> bool:
    """Whether the model's own function gives what our op does, as tried on real numbers."""
    scale, softcap = options["scaling"], options.get("softcap")
    with torch._C.DisableTorchFunction(), _disable_current_modes(), torch.no_grad():
        draw = partial(
            torch.randn,
            generator=torch.Generator().manual_seed(0),
            dtype=torch.float64,
            device="cpu",
        )
        q, k, v, mask = draw(2, 4, 3, 4), draw(2, 2, 5, 4), draw(2, 2, 5, 4), draw(2, 1, 3, 5)
        q = q * torch.logspace(-1, 2, 3, device="cpu")[:, None] / scale  # up to beyond any cap
        sinks = None if options.get("s_aux") is None else draw(4)
        module = SimpleNamespace(num_key_value_groups=2, training=False, sinks=sinks)
        given = {name: None if value is None else _Unread() for name, value in options.items()}
        known = {"scaling": scale, "softcap": softcap, "s_aux": sinks, "dropout": 0.0}
        try:
            expected = eager(module, q, k, v, mask, **{n: known.get(n, given[n]) for n in given})[0]
        except (AttributeError, TypeError, RuntimeError, ValueError, IndexError):
            return False
        scores = q @ k.repeat_interleave(2, 1).mT * scale
        scores = (softcap * (scores / softcap).tanh() if softcap else scores) + mask
        total = scores.logsumexp(-1, keepdim=True)
        total = total if sinks is None else total.logaddexp(sinks[:, None, None])
        found = ((scores - total).exp() @ v.repeat_interleave(2, 1)).transpose(1, 2)
        # The margin is for code that computes in float32.
        return bool(found.shape == expected.shape and found.allclose(expected.double(), 1e-4, 1e-4))


@cache
def _define_op() -> Any:
    """It is only traced. A plan runs it with kernels of its own."""
    library = torch.library.Library("shardwise", "FRAGMENT")
    library.define(
        "attention(Tensor query, Tensor key, Tensor value, Tensor? attn_mask, float dropout_p, "
        "float scale, float softcap, Tensor? sinks) -> Tensor"
    )
    library.impl("attention", lambda q, k, v, *_: q.new_empty(*q.shape[:3], v.shape[3]), "Meta")
    return library  # its op lasts as long as it does
