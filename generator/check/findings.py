"""Finds what generates, but is likely a slip: each is a warning, or in a strict run an error."""

import linecache
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from shardwise.engine import Kernel
from shardwise.engine.bind.binding import bind_forward
from shardwise.schema import REQUIRED, Argument

from ..diagnostics import Fault, Place, Source
from ..model import BoundOp, Entry, LinkedEntry

_NAMES_SHOWN = 6
_OPT_OUT = "Give {} an `spmd_rule`, or write `replicated : true` if that is meant."


def findings(linked: Sequence[LinkedEntry], bound: Sequence[BoundOp]) -> Iterator[Fault]:
    entries = {each.entry.schema.name: each.entry for each in linked}
    yield from _missing_rules(entries, {op.name: op for op in bound})
    for op in bound:
        if op.forward:
            yield from _reordered_line(entries[op.name], entries[op.forward])
            yield from _changed_attributes(entries[op.name], entries[op.forward])
        elif op.kernel and not op.is_notation:
            yield from _reordered_rule(entries[op.name], op.kernel)


def unused_rules(kernels: Iterable[Kernel[Any]], bound: Sequence[BoundOp]) -> Iterator[Fault]:
    used = {op.kernel for op in bound}
    for kernel in kernels:
        if kernel.names and kernel not in used:
            code = kernel.describe.__code__
            source = Source(code.co_filename, linecache.getlines(code.co_filename))
            yield Fault(
                Place(source, code.co_firstlineno - 1, 0),
                f"no op uses the rule {kernel.attribute}",
                f"Write `spmd_rule : {kernel.names[0]}` in an op's entry, or remove the rule.",
            )


def _missing_rules(entries: Mapping[str, Entry], ops: Mapping[str, BoundOp]) -> Iterator[Fault]:
    """A backward op whose forward op has no rule either goes with that one."""
    lacking = [op for op in ops.values() if not op.rule and not entries[op.name].is_replicated]
    alone = []  # Paddle's files have hundreds, so they share one message
    for op in lacking:
        forward = ops.get(op.forward or "")
        if forward and forward.kernel and not forward.forward:
            names = forward.kernel.gradient_names
            hint = _OPT_OUT.format("it") + (f" Its rule is {names[0]}." if names else "")
            message = f"{op.name} has no rule, though {forward.name} has one"
            yield Fault(entries[op.name].name, f"{message}, so it gathers every tensor", hint)
        elif forward is None or forward.kernel:
            alone.append(op.name)
    if alone:
        more = len(alone) - _NAMES_SHOWN
        listed = ", ".join(alone[:_NAMES_SHOWN]) + f" and {more} more" * (more > 0)
        message = f"without a rule, every tensor is gathered for {listed}"
        hint = _OPT_OUT.format("each" if alone[1:] else "it")
        yield Fault(entries[alone[0]].name, message, hint)


def _reordered_line(entry: Entry, forward: Entry) -> Iterator[Fault]:
    schema = entry.schema
    for restated, real in (
        (schema.forward_args, [argument.name for argument in forward.schema.args]),
        (schema.forward_outputs, [output.name for output in forward.schema.outputs]),
    ):
        if moved := _moved(restated, real):
            message = f"this line matches {forward.schema.name} by position, so its {moved}"
            hint = f"Keep the order that is at {forward.name.place}."
            yield Fault(entry.forward or entry.name, message, hint)


def _reordered_rule(entry: Entry, kernel: Kernel[Any]) -> Iterator[Fault]:
    schema = entry.schema
    sources = bind_forward(schema, kernel).sources
    for own, real in (
        (list(sources), [schema.args[position].name for position in sources.values()]),
        ([name.removesuffix("[]") for name in kernel.outputs], [o.name for o in schema.outputs]),
    ):
        if moved := _moved(own, real):
            message = f"the rule {kernel.attribute} matches the op by position, so its {moved}"
            yield Fault(entry.rule or entry.name, message, "Put the two in the same order.")


def _moved(names: Sequence[str], real: Sequence[str]) -> str | None:
    """Names are free, but one that stands for another of the op's own is hardly meant."""
    pairs = [(name, other) for name, other in zip(names, real) if name != other and name in real]
    return "{} is the op's {}".format(*pairs[0]) if pairs else None


def _changed_attributes(entry: Entry, forward: Entry) -> Iterator[Fault]:
    real = {argument.name: (text, argument) for text, argument in forward.signature.args.items()}
    real |= dict(zip(entry.schema.forward_args, list(real.values())))
    for text, argument in entry.signature.args.items():
        if argument.is_tensor or argument.name not in real:
            continue
        there, other = real[argument.name]
        if difference := _difference(argument, other):
            message = f"{argument.name} {difference} in {forward.schema.name}"
            yield Fault(text, message, f"Declare it as at {there.place}.")


def _difference(argument: Argument, other: Argument) -> str | None:
    types = sorted([argument.type, other.type])
    is_same_number = types[0] == "Scalar" and types[1].startswith("Scalar(")
    if argument.type != other.type and not is_same_number:
        return f"is {argument.type} here, but {other.type}"
    defaults = (argument.default, other.default)
    # NaN does not equal itself.
    if REQUIRED not in defaults and defaults[0] != defaults[1] and len({*map(repr, defaults)}) > 1:
        return f"defaults to {argument.default!r} here, but to {other.default!r}"
    return None
