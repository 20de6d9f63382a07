"""Finds the kernel that serves each op."""

import traceback
from collections.abc import Iterable
from importlib import import_module
from types import ModuleType
from typing import Any

from shardwise.engine import BindingError, Kernel, KernelTable, Op
from shardwise.rules import KERNELS

from .diagnostics import Fault, GenerationError, Report
from .model import BoundOp, LinkedEntry


def bind(entries: Iterable[LinkedEntry], kernels: KernelTable, report: Report) -> list[BoundOp]:
    """`entries` holds each forward op before its gradient."""
    ops: dict[str, Op] = {}
    bound: dict[str, BoundOp] = {}
    for linked in entries:
        entry, schema = linked.entry, linked.entry.schema
        forward = ops[linked.forward] if linked.forward else None
        rule = entry.rule.value if entry.rule else None
        kernel = _kernel(linked, forward, kernels, report)
        op = ops[schema.name] = Op(schema, rule, kernel, forward)
        bound[schema.name] = BoundOp(schema, linked.forward, rule, kernel, False, op.has_reverse)
    return list(bound.values())


def _kernel(
    linked: LinkedEntry, forward: Op | None, kernels: KernelTable, report: Report
) -> Kernel[Any] | None:
    entry = linked.entry
    if entry.rule is None:
        return None
    is_sound = entry.is_valid and (forward is not None or not entry.is_backward)
    if not is_sound and entry.rule.value in kernels.names:
        return None  # why is already reported
    try:
        return kernels.choose(entry.rule.value, entry.schema, forward)
    except BindingError as error:
        report.tolerate(Fault(entry.rule, str(error)))
        return None


def kernel_table(modules: Iterable[str]) -> KernelTable:
    """Our kernels and the user's. The user's are tried first."""
    return KERNELS | KernelTable.of_modules([_imported(name) for name in modules])


def _imported(name: str) -> ModuleType:
    try:
        return import_module(name)
    except Exception as error:  # the user's module can raise anything
        frames = traceback.extract_tb(error.__traceback__)
        places = [f"{at.filename}:{at.lineno}: " for at in frames if at.name == "<module>"]
        raise GenerationError(
            f"{''.join(places[-1:])}cannot import the rules in {name!r}: "
            f"{type(error).__name__}: {error}"
        ) from error
