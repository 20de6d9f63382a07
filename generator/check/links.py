"""Checks what only several entries can tell: repeated names, and forward and backward links."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from shardwise.errors import did_you_mean

from ..diagnostics import Fault, Report, Text, quoted
from ..model import Entry, LinkedEntry
from ..parse.signature import Signature, gradient_name, python_name


def link(entries: Iterable[Entry], report: Report) -> list[LinkedEntry]:
    """The entries in the order written, but with each gradient right after its forward op."""
    by_name = _by_name(entries, report)
    _check_torch_ops(by_name.values(), report)
    for entry in by_name.values():
        if fault := _backward_fault(entry, by_name):
            report.tolerate(fault)
    gradients: dict[str, Entry] = {}  # by the name of their forward op
    for entry in by_name.values():
        if forward := _forward_of(entry, by_name, gradients, report):
            gradients[forward.schema.name] = entry

    linked: dict[str, LinkedEntry] = {}
    followers = {entry.schema.name for entry in gradients.values()}
    for name, entry in by_name.items():
        if name not in followers:
            linked[name] = LinkedEntry(entry, None)
            while gradient := gradients.get(name):
                linked[gradient.schema.name] = LinkedEntry(gradient, name)
                name = gradient.schema.name
    for name, entry in by_name.items():
        if name not in linked:
            hint = "Its chain of `forward` lines must end at an `op`."
            report.error(Fault(entry.name, f"{name} is its own gradient", hint))
    return list(linked.values())


def _by_name(entries: Iterable[Entry], report: Report) -> dict[str, Entry]:
    by_name: dict[str, Entry] = {}
    for entry in entries:
        name = entry.schema.name
        if first := by_name.get(name):
            hint = f"It is also at {first.name.place}. Rename or remove one."
            fault = Fault(entry.name, f"the op {name} is defined twice", hint)
            if first.name.origin.source is entry.name.origin.source:
                report.error(fault)
                continue
            report.tolerate(fault)  # Paddle's legacy files redefine ops, so the later file wins
        by_name[name] = entry
    return by_name


def _check_torch_ops(entries: Iterable[Entry], report: Report) -> None:
    """A call of a PyTorch operator must lead to one op."""
    first: dict[str, Text] = {}
    for entry in entries:
        name, written = entry.schema.torch_op, entry.torch_op
        if name and written and first.setdefault(name, written) is not written:
            hint = f"It is also at {first[name].place}. Keep one of the two."
            report.error(Fault(written, f"two ops have the torch_op {name}", hint))


def _backward_fault(entry: Entry, by_name: Mapping[str, Entry]) -> Fault | None:
    if entry.backward is None:
        return None
    backward = by_name.get(python_name(entry.backward.value))
    if backward is None or not backward.is_backward:
        known = [name for name, other in by_name.items() if other.is_backward]
        hint = did_you_mean(entry.backward.value, known) or "Add it, or remove `backward`."
        return Fault(
            entry.backward, f"no backward_op is named {quoted(entry.backward.value)}", hint
        )
    if backward.forward and python_name(backward.forward.value) != entry.schema.name:
        message = f"{backward.schema.name} is the gradient of {backward.forward.value}"
        hint = f"Its `forward` line says so, at {backward.forward.place}. Correct one of the two."
        return Fault(entry.backward, f"{message}, not of {entry.schema.name}", hint)
    return None


def _forward_of(
    entry: Entry, by_name: Mapping[str, Entry], gradients: Mapping[str, Entry], report: Report
) -> Entry | None:
    """The op that the entry's `forward` line names, if the two can be matched."""
    line, restated, name = entry.forward, entry.forward_signature, entry.schema.name
    if line is None or restated is None:
        return None
    forward = by_name.get(python_name(line.value))
    if forward is None:
        hint = did_you_mean(line.value, by_name) or "Add it, or give the file that defines it."
        report.tolerate(Fault(line, f"no op is named {line.value!r}", hint))
        return None
    if forward.backward is None or python_name(forward.backward.value) != name:
        hint = f"Write `backward : {name}` in its entry, at {forward.name.place}."
        report.tolerate(Fault(line, f"{line.value} does not name {name} as its backward op", hint))
        if forward.backward or forward.schema.name in gradients:
            return None
    if entry.is_valid and forward.is_valid:
        if fault := _disagreement(line, restated, forward, _tensors):
            report.tolerate(fault)
            return None
        if fault := _disagreement(line, restated, forward, _types):
            report.tolerate(fault)  # gradients take attributes by name, so the link still holds
        for fault in _strangers(entry, restated):
            report.tolerate(fault)
    return forward


def _disagreement(
    line: Text, restated: Signature, forward: Entry, outline: Callable[[Signature], object]
) -> Fault | None:
    """The line matches the op by position, so its names are free."""
    if outline(restated) == outline(forward.signature):
        return None
    message = f"{line.value} is {_types(forward.signature)}, but this line says {_types(restated)}"
    return Fault(line, message, f"Copy the signature from {forward.name.place}.")


def _tensors(signature: Signature) -> object:
    inputs = [(at, arg.type) for at, arg in enumerate(signature.args.values()) if arg.is_tensor]
    return inputs, [output.type for output in signature.outputs.values()]


def _types(signature: Signature) -> str:
    args = ", ".join(arg.type for arg in signature.args.values())
    return f"({args}) -> ({', '.join(output.type for output in signature.outputs.values())})"


def _strangers(entry: Entry, restated: Signature) -> Iterator[Fault]:
    """The backward op's tensors that play no role in its `forward` line."""
    inputs = [arg.name for arg in restated.args.values() if arg.is_tensor]
    outputs = [output.name for output in restated.outputs.values()]
    readable = [*inputs, *outputs, *map(gradient_name, outputs)]
    for text, arg in entry.signature.args.items():
        if arg.is_tensor and arg.name not in readable:
            message = f"{arg.name} is no input, output or output's gradient of the `forward` line"
            yield Fault(text, message, _choices(arg.name, readable))
    writable = list(map(gradient_name, inputs))
    for text, output in entry.signature.outputs.items():
        if output.name not in writable:
            message = f"{output.name} is not the gradient of an input of the `forward` line"
            yield Fault(text, message, _choices(output.name, writable))


def _choices(name: str, known: list[str]) -> str:
    return did_you_mean(name, known) or f"Use one of: {', '.join(known)}."
