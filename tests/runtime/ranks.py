"""Runs a test's function on several ranks, and compares their tensors with one process's."""

from functools import partial
from importlib.util import find_spec

from torch.distributed.tensor import DTensor

from shardwise.torch.launch import launch
from shardwise.torch.trial import furthest

TOLERANCE = 1e-4
# One server forks all ranks of a session, and imports these once.
_MODELS = ("llama", "gpt2") if find_spec("transformers") else ()
_PRELOAD = [f"transformers.models.{name}.modeling_{name}" for name in _MODELS]


def on_ranks(count, function, *args, timeout=300):
    return launch(partial(function, *args), count, timeout=timeout, preload=_PRELOAD)


def whole(named):
    return {
        name: (x.full_tensor() if isinstance(x, DTensor) else x).detach()
        for name, x in dict(named).items()
    }


def assert_close(actual, expected):
    actual, expected = whole(actual), whole(expected)
    assert actual.keys() == expected.keys()
    name, error = furthest(actual, expected)
    assert error < TOLERANCE, f"{name} is off by {error}"
    return error


def gradients(model):
    return {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
