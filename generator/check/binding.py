"""Finds the kernel that serves each op."""

import re
import sys
import traceback
from collections.abc import Iterable
from importlib import import_module
from types import ModuleType

from shardwise.engine import BindingError, KernelTable, Op
from shardwise.engine.notation import NotationError, is_notation, notation_op
from shardwise.rules import KERNELS

from ..diagnostics import Fault, GenerationError, Report, Text
from ..model import BoundOp, Entry, LinkedEntry


def bind(entries: Iterable[LinkedEntry], kernels: KernelTable, report: Report) -> list[BoundOp]:
    """`entries` holds each forward op before its gradient."""
    ops: dict[str, Op] = {}
    bound = []
    for linked in entries:
        entry, schema = linked.entry, linked.entry.schema
        forward = ops[linked.forward] if linked.forward else None
        rule = entry.rule.value if entry.rule else _inherited_notation(entry, forward)
        op = Op(schema, rule, None, forward)
        try:
            op = _served(op, entry, kernels)
        except NotationError as error:
            report.error(_fault((entry.rule or entry.name).part(*error.span), error))
        except BindingError as error:
            report.tolerate(_fault(entry.rule or entry.name, error))
        ops[op.name] = op
        uses_notation = op.kernel is not None and is_notation(rule or "")
        bound.append(
            BoundOp(schema, linked.forward, rule, op.kernel, uses_notation, op.has_reverse)
        )
    return bound


def _inherited_notation(entry: Entry, forward: Op | None) -> str | None:
    """Notation describes an op's gradient too, but not the gradient of that."""
    if forward is None or not forward.has_reverse or not is_notation(forward.rule or ""):
        return None
    return None if entry.is_replicated else forward.rule


def _served(op: Op, entry: Entry, kernels: KernelTable) -> Op:
    """The op with its kernel, if it has a rule."""
    if op.rule is None:
        return op
    is_whole = entry.is_valid and (op.forward is not None or not entry.is_backward)
    if not is_whole and (op.rule in kernels.names or is_notation(op.rule)):
        return op  # what is wrong with the entry is already reported
    if not is_notation(op.rule):
        return Op(op.schema, op.rule, kernels.choose(op.rule, op.schema, op.forward), op.forward)
    if op.forward and entry.rule:
        raise NotationError(
            "a backward op takes no notation of its own. Write it on the forward op only.",
            (0, len(op.rule)),
        )
    return notation_op(op.schema, op.rule, op.forward)


def _fault(at: Text, error: BindingError) -> Fault:
    """An error's last sentence is its suggestion."""
    message, _, hint = re.sub(r"^(.*[^.])\. (?=[A-Z])", r"\1\n", str(error)).partition("\n")
    return Fault(at, message, hint)


def kernel_table(modules: Iterable[str]) -> KernelTable:
    """Our kernels and the user's. The user's are tried first."""
    theirs = KernelTable.of_modules([_imported(name) for name in modules])
    for kernel in theirs:
        if getattr(sys.modules.get(kernel.module), kernel.attribute, None) is not kernel:
            raise GenerationError(
                f"generated code could not import {kernel.module}.{kernel.attribute}: define each "
                "rule at the top level of its module, under a name of its own"
            )
    return KERNELS | theirs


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
