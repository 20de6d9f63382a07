"""Reads a live `torch.export.ExportedProgram`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from shardwise.errors import ShardingError
from shardwise.frontend.program import (
    Block,
    Call,
    Program,
    Ref,
    Source,
    Symbol,
    module_path,
    output_labels,
)

_ROLES = {
    "USER_INPUT": "input",
    "PARAMETER": "parameter",
    "BUFFER": "buffer",
    "CONSTANT_TENSOR": "constant",
}
_MAX_STORED_ELEMENTS = 1024  # a larger constant stays with the module

Number = Callable[[Any], Any]  # what to read a symbolic number as
_hint: Number = operator.attrgetter("node.hint")  # a dynamic size is planned at its example's value


def read_exported(exported: Any, number: Number = _hint) -> Program:
    block = _block(exported.graph_module, "", number)
    results = list(zip(exported.graph_signature.output_specs, block.outputs))
    returned = [ref for spec, ref in results if spec.kind.name == "USER_OUTPUT"]
    return Program(
        _sources(exported, block),
        block.calls,
        {label: ref for label, ref in zip(labels_of(exported), returned) if ref},
        {spec.target: ref for spec, ref in results if ref and spec.kind.name.endswith("MUTATION")},
    )


def labels_of(exported: Any) -> list[str]:
    """The label of each leaf of what the program returns."""

    def open_node(node: Any) -> tuple[Any, list[Any]] | None:
        if node.is_leaf():
            return None
        fields = getattr(node.context, "_fields", None)
        return (node.context if fields is None else list(fields)), node.children()

    return output_labels(exported.call_spec.out_spec, open_node)


def _sources(exported: Any, block: Block) -> tuple[Source, ...]:
    state = {**exported.constants, **exported.state_dict}
    examples = [node.meta.get("val") for node in exported.graph.find_nodes(op="placeholder")]
    first_names: dict[int, str] = {}
    sources = []
    for spec, ref, example in zip(exported.graph_signature.input_specs, block.inputs, examples):
        if ref is None:
            continue
        if spec.kind.name not in _ROLES:
            raise ShardingError(
                f"the input {ref.name} is a {spec.kind.name.lower()}, which cannot be planned"
            )
        role, name = _ROLES[spec.kind.name], spec.target or ref.name
        tensor = example if role == "input" else state[name]
        first = name if role == "input" else first_names.setdefault(id(tensor), name)
        trainable = role != "constant" and tensor.requires_grad
        data = _elements(tensor) if role == "constant" else None
        sources.append(Source(ref, role, name, trainable, None if first == name else first, data))
    return tuple(sources)


def _elements(tensor: Any) -> Any:
    is_plain = type(tensor) is torch.Tensor and not tensor.is_meta and not tensor.is_complex()
    return tensor.tolist() if is_plain and tensor.numel() <= _MAX_STORED_ELEMENTS else None


def _block(module: Any, scope: str, number: Number) -> Block:
    held: dict[Any, Any] = {}  # what each FX node stands for: a Ref, a list, a number or a Block
    inputs, calls, outputs = [], [], []

    def argument(given: Any) -> Any:
        if isinstance(given, torch.fx.Node):
            return held[given]
        if isinstance(given, list | tuple):
            return [argument(item) for item in given]
        return _plain(given, number)

    for node in module.graph.nodes:
        if node.op == "get_attr":
            held[node] = _block(getattr(module, node.target), f"{scope}{node.name}/", number)
        elif node.op == "output":
            outputs = _flat(argument(node.args[0]))
        elif node.target is operator.getitem:
            held[node] = held[node.args[0]][node.args[1]]
        else:
            held[node] = described(scope + node.name, node.meta.get("val"), number)
            if node.op == "placeholder":
                inputs += _flat([held[node]])
                continue
            names = _argument_names(node)
            given = dict(zip(names, node.args)) | dict(node.kwargs)
            arguments = {name: argument(given[name]) for name in names if name in given}
            path = module_path([path for path, _ in node.meta.get("nn_module_stack", {}).values()])
            results = () if held[node] is None else tuple(_flat([held[node]]))
            changes = written_arguments(node.target) & arguments.keys()
            op = _op_name(node.target)
            is_view = None if changes else _shares_memory(node)
            calls.append(Call(node.name, op, arguments, results, path, frozenset(changes), is_view))
    return Block(tuple(inputs), tuple(calls), tuple(outputs))


def _shares_memory(node: Any) -> bool | None:
    given = getattr(next(iter(node.args), None), "meta", {}).get("val")
    return share_memory([given, *torch.utils._pytree.tree_leaves(node.meta.get("val"))])


def share_memory(tensors: list[Any]) -> bool | None:
    """Whether all are views of the first. None where the examples don't tell."""
    if not all(isinstance(x, torch.Tensor) and x.layout == torch.strided for x in tensors):
        return None
    return len({x.untyped_storage()._cdata for x in tensors}) == 1 < len(tensors) or None


def _op_name(target: Any) -> str:
    if isinstance(target, torch._ops.OpOverload):
        return str(target)
    namespace = getattr(target, "namespace", None) or target.__module__
    return f"{namespace}.{target.__name__}"


def _argument_names(node: Any) -> list[str]:
    if isinstance(node.target, torch._ops.OpOverload):
        return [argument.name for argument in node.target._schema.arguments]
    return [*map(str, range(len(node.args))), *node.kwargs]


def written_arguments(target: Any) -> set[str]:
    if not isinstance(target, torch._ops.OpOverload):
        return set()
    return {argument.name for argument in target._schema.arguments if argument.is_write}


def described(name: str, example: Any, number: Number = _hint) -> Any:
    if isinstance(example, torch.Tensor):
        size = partial(_size, number=number)
        is_dense = example.layout == torch.strided
        strides = tuple(map(size, example.stride())) if is_dense else ()
        offset = size(example.storage_offset()) if is_dense else 0
        dtype = str(example.dtype).removeprefix("torch.")
        return Ref(name, tuple(map(size, example.shape)), dtype, strides, offset)
    if isinstance(example, list | tuple):
        return [described(f"{name}.{at}", item, number) for at, item in enumerate(example)]
    return _plain(example, number)


def _size(size: Any, number: Number) -> Any:
    plain = _plain(size, number)
    return -1 if isinstance(plain, Symbol) else plain


def _plain(value: Any, number: Number) -> Any:
    if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
        is_known = value.node.hint is not None
        return number(value) if is_known else Symbol("unknown", "a number read from a tensor")
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, torch.dtype | torch.layout | torch.memory_format | torch.device):
        return Symbol(type(value).__name__, str(value).removeprefix("torch."))
    return Symbol("unknown", type(value).__name__)


def _flat(held: list[Any]) -> list[Ref | None]:
    flat: list[Ref | None] = []
    for item in held:
        flat += _flat(item) if isinstance(item, list) else [item if isinstance(item, Ref) else None]
    return flat
