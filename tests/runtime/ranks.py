"""Runs a test's function on several ranks, and compares their tensors with one process's."""

import pickle
from concurrent.futures import Future
from functools import partial, wraps
from importlib.util import find_spec
from multiprocessing import Pipe
from multiprocessing.connection import wait
from threading import Thread

import pytest
import torch
from torch.distributed.tensor import DTensor

from shardwise.torch.communicator import Communicator
from shardwise.torch.launch import launch
from shardwise.torch.trial import furthest

TOLERANCE = 1e-4
_IS_OLD = torch.__version__ < (2, 13)
needs_torch_2_13 = pytest.mark.skipif(_IS_OLD, reason="DTensor lacks strides and orders of ranks")
# One server forks all ranks of a session, and imports these once.
_MODELS = ("llama", "gpt2") if find_spec("transformers") else ()
_PRELOAD = [f"transformers.models.{name}.modeling_{name}" for name in _MODELS]


_groups = {}


def on_new_ranks(count, function, *args, timeout=120):
    return launch(partial(function, *args), count, timeout=timeout, preload=_PRELOAD)


def on_ranks(count, function, *args):
    """Ranks take seconds to start, so a group serves one test after another until one fails."""
    group = _groups.pop(count, None) or _Group(count)
    answers = group.run(partial(function, *args))
    _groups[count] = group
    return answers


def on_two_ranks(test):
    """The body of the test runs on each rank."""

    @wraps(test)
    def run(**arguments):
        on_ranks(2, _run_body, run, arguments)

    return run


def _run_body(test, arguments):
    test.__wrapped__(**arguments)


def dismiss_ranks():
    while _groups:
        _groups.popitem()[1].close()


class _Group:
    def __init__(self, count):
        self._pipes, theirs = zip(*[Pipe() for _ in range(count)])
        self._outcome, (self._ended, end) = Future(), Pipe()
        Thread(target=self._launch, args=(theirs, end), daemon=True).start()

    def _launch(self, pipes, end):
        try:
            self._outcome.set_result(on_new_ranks(len(pipes), _serve, pipes))
        except Exception as error:
            self._outcome.set_exception(error)
        end.send(None)

    def run(self, work):
        answers = []
        for pipe in self._pipes:
            pipe.send_bytes(pickle.dumps(work))
        for pipe in self._pipes:
            if pipe not in wait([pipe, self._ended]):
                raise self._outcome.exception()
            answers.append(pickle.loads(pipe.recv_bytes()))
        return answers

    def close(self):
        for pipe in self._pipes:
            pipe.send_bytes(pickle.dumps(None))
        self._outcome.result()


def _serve(pipes):
    pipe = pipes[torch.distributed.get_rank()]
    while work := pickle.loads(pipe.recv_bytes()):
        torch.manual_seed(0)
        pipe.send_bytes(pickle.dumps(work()))


def whole(named):
    return {
        name: (_gathered(x) if isinstance(x, DTensor) else x).detach()
        for name, x in dict(named).items()
    }


def _gathered(x):
    if _IS_OLD and any(hasattr(each, "split_factor") for each in x.placements):
        return Communicator(x.device_mesh).whole(x)
    return x.full_tensor()


def assert_close(actual, expected):
    actual, expected = whole(actual), whole(expected)
    assert actual.keys() == expected.keys()
    name, error = furthest(actual, expected)
    assert error < TOLERANCE, f"{name} is off by {error}"
    return error


def gradients(model):
    return {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
