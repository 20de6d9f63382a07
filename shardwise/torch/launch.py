"""Runs a function on local processes that talk over loopback."""

import gc
import multiprocessing
import os
import pickle
import shutil
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from datetime import timedelta
from functools import cache
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from multiprocessing.util import get_temp_dir
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from shardwise.errors import ShardingError
from shardwise.frontend.modules import summary
from shardwise.scratch import abandoned, scratch_folder

__all__: list[str] = []

Answer = TypeVar("Answer")

# What tracing and planning import when they first run.
_NEEDED_BY_ALL = ("shardwise.registry", "shardwise.torch", "torch.export._trace", "networkx")
_GRACE_SECONDS = 1.0  # for a rank to exit, or to report a failure that others noticed first
_until_exit = ExitStack()


class RankFailure(RuntimeError):
    """A process died, or raised something that is not the user's mistake."""


def launch(
    work: Callable[[], Answer], count: int, *, timeout: float = 600, preload: Sequence[str] = ()
) -> list[Answer]:
    """What `work` returns on each of `count` ranks, in a gloo process group.

    The first failure ends all the processes. `timeout` is the longest that a rank waits for the
    others, in seconds. The modules in `preload` are imported once rather than by every rank.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([*_NEEDED_BY_ALL, *preload])
    with TemporaryDirectory(dir=_temporary_folder()) as folder, ExitStack() as cleanup:
        ranks: dict[Connection, tuple[int, BaseProcess]] = {}
        for rank in range(count):
            ours, theirs = context.Pipe()
            arguments = work, rank, count, Path(folder, "store"), timeout, theirs
            process = context.Process(target=_serve, args=arguments)
            process.start()
            theirs.close()
            cleanup.callback(_end, process, ours)
            ranks[ours] = rank, process
        answers = _answers(dict(ranks))
        for pipe in ranks:
            pipe.send_bytes(b"you may go")
        for _, leaving in ranks.values():
            leaving.join(_GRACE_SECONDS)
        return answers


@cache
def _temporary_folder() -> Path:
    """The folder where multiprocessing keeps the fork server's socket, and removes at exit.

    A scratch folder inside it shows whether this process lives, in case it is killed.
    """
    _remove_folders_of_killed_runs()
    folder = Path(get_temp_dir())
    if multiprocessing.parent_process() is None:  # or else the folder may be the parent's
        _until_exit.enter_context(scratch_folder(folder))
    return folder


def _remove_folders_of_killed_runs() -> None:
    for marker in abandoned(Path(gettempdir()), within="pymp-*"):
        shutil.rmtree(marker.parent, ignore_errors=True)


def _end(process: BaseProcess, pipe: Connection) -> None:
    process.kill()
    process.join()
    pipe.close()


def _answers(ranks: dict[Connection, tuple[int, BaseProcess]]) -> list[Any]:
    answers: dict[int, Any] = {}
    deaths: list[Exception] = []
    errors: list[Exception] = []
    while ranks:
        ready: list[Any] = wait(list(ranks), _GRACE_SECONDS if errors else None)
        for pipe in ready:
            rank, process = ranks.pop(pipe)
            try:
                answers[rank], error = pickle.loads(pipe.recv_bytes())
                errors += [error] if error else []
            except (EOFError, ConnectionError):
                process.join()
                deaths.append(RankFailure(f"rank {rank} died with exit code {process.exitcode}"))
        if deaths or not ready:
            break
    if deaths or errors:
        raise [*deaths, *errors][0]
    return [answers[rank] for rank in sorted(answers)]


def _serve(
    work: Callable[[], Any], rank: int, count: int, store: Path, timeout: float, pipe: Connection
) -> None:
    gc.freeze()  # or each full collection walks the frameworks' objects, and copies their pages
    watcher = threading.Thread(target=_await_dismissal, args=[pipe], daemon=True)
    watcher.start()
    os.environ["GLOO_SOCKET_IFNAME"] = next(n for _, n in socket.if_nameindex() if n[:2] == "lo")
    torch.set_num_threads(1)
    _keep_threads_from_preempting()
    patience = timedelta(seconds=timeout)
    dist.distributed_c10d.default_pg_timeout = patience  # a DeviceMesh's groups don't inherit one
    outcome: tuple[Any, Exception | None]
    try:
        shared = dist.FileStore(str(store), count)
        dist.init_process_group("gloo", store=shared, rank=rank, world_size=count, timeout=patience)
        outcome = work(), None
    except (ShardingError, OSError, ModuleNotFoundError) as error:
        outcome = None, error
    except Exception as error:
        failure = RankFailure(f"rank {rank} failed with {type(error).__name__}: {summary(error)}")
        failure.add_note(traceback.format_exc())
        outcome = None, failure
    with suppress(ConnectionError):  # the parent is gone, and the watcher is cleaning up
        pipe.send_bytes(pickle.dumps(outcome))
    watcher.join()  # to leave now would break the connections of ranks that are still at work


def _keep_threads_from_preempting() -> None:
    """On shared cores, gloo's poller would wake, preempt the holder of its lock, and spin on it."""
    if sys.platform == "linux":
        with suppress(OSError):  # a sandbox may forbid it
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def _await_dismissal(pipe: Connection) -> None:
    try:
        pipe.recv_bytes()
    except (EOFError, ConnectionError):  # the parent is gone
        try:
            time.sleep(_GRACE_SECONDS / 2)  # a dying process may close its pipes before its lock
            _remove_folders_of_killed_runs()
        finally:
            os._exit(1)
