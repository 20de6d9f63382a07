"""Verifies many ops, on several cores."""

import os
import signal
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from multiprocessing import get_context, parent_process
from threading import Thread

from shardwise.engine import Op
from shardwise.errors import ShardingError
from shardwise.sim.compare import quiet
from shardwise.verify.calls.cases import DEFAULT, THOROUGH, Case, Effort
from shardwise.verify.report import OpReport, Report
from shardwise.verify.verifier import Verifier

__all__ = ["assert_verified", "verify_ops"]


def verify_ops(
    ops: Iterable[Op],
    *,
    seed: int = 0,
    thorough: bool = False,
    jobs: int | None = 1,
    references: Sequence[str] = (),
    progress: Callable[[OpReport], None] | None = None,
    options: Sequence[str] = (),
) -> Report:
    """Check these ops' rules against their references.

    jobs:       how many processes to use; None for one per core.
    references: modules that declare references. Other processes see only these and our own.
    progress:   is given each op's report in turn.
    options:    what `shardwise verify` needs to find these ops, for the line under a fault.
    """
    chosen = list(ops)
    if jobs is not None and jobs < 1:
        raise ShardingError(f"jobs is {jobs}, but it must be at least 1")
    _import_all(references)
    task = partial(_verify, seed=seed, effort=THOROUGH if thorough else DEFAULT, options=options)
    reports = []
    for report in _each(task, chosen, min(jobs or _cores(), len(chosen)), references):
        reports.append(report)
        if progress:
            progress(report)
    return Report(reports, seed, thorough)


def assert_verified(*ops: Op, seed: int = 0, thorough: bool = False) -> None:
    """For a test: fail unless each op has a rule without faults."""
    __tracebackhide__ = True  # pytest then shows the test's line
    report = verify_ops(ops, seed=seed, thorough=thorough)
    # An operator for inference has no gradient to check.
    unchecked = [op for op, its in zip(ops, report.ops) if not (its.cases or op.schema.by_autograd)]
    if report.faults or not ops or unchecked:
        raise AssertionError(f"\n{report}")


def verify_case(
    op: Op, case: str, seed: int, references: Sequence[str], options: Sequence[str]
) -> Report:
    """Check the one case that is printed under a fault."""
    _import_all(references)
    with quiet():
        return Report([Verifier(op, seed, options).run_case(Case.from_text(case))], seed, False)


def _verify(op: Op, seed: int, effort: Effort, options: Sequence[str]) -> OpReport:
    with quiet():
        return Verifier(op, seed, options).run(effort)


def _each(
    task: Callable[[Op], OpReport], ops: Sequence[Op], jobs: int, references: Sequence[str]
) -> Iterator[OpReport]:
    if jobs <= 1:
        yield from map(task, ops)
        return
    # Forking is unsafe once a library such as PyTorch has started threads.
    pool = ProcessPoolExecutor(jobs, get_context("spawn"), _start_worker, (references,))
    try:
        yield from pool.map(task, ops)
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(references: Sequence[str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches us too, but the parent acts on it
    Thread(target=_exit_with_parent, daemon=True).start()
    _import_all(references)


def _exit_with_parent() -> None:
    """A pool's worker would wait for ever if its parent were killed."""
    if parent := parent_process():
        parent.join()
        os._exit(1)


def _import_all(modules: Sequence[str]) -> None:
    for module in modules:
        import_module(module)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
