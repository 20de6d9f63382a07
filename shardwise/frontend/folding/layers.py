"""Finds a model's layers: the members of its lists of modules."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from shardwise.frontend.folding.fingerprint import metadata

_LISTS = (torch.nn.ModuleList, torch.nn.ModuleDict, torch.nn.Sequential)


class State(NamedTuple):
    """A parameter or buffer that has one name, and so belongs to one layer."""

    name: str  # within the layer
    table: dict[str, Any]  # the `_parameters` or `_buffers` that holds it
    key: str
    tensor: Any
    is_parameter: bool


class Layer(NamedTuple):
    path: str
    modules: dict[str, Any]  # by path within the layer, which is itself ""
    state: tuple[State, ...]
    structure: tuple[Any, ...]  # the classes of the modules, and the metadata of the state


def find_layers(model: Any) -> list[Layer]:
    """The outermost members of lists that have a twin. One with none is searched for smaller ones.

    If it holds none, it is a layer too, as a model may call one layer many times.
    """
    named = list(model.named_modules(remove_duplicate=False))
    names = Counter(id(module) for _, module in named)
    names.update(id(each.tensor) for _, module in named for each in _state("", module))
    members = [
        _layer(f"{path}.{key}".removeprefix("."), member, names)
        for path, module in named
        if isinstance(module, _LISTS)
        for key, member in module.named_children()
        # One with a `forward` of its own keeps it, and a list has none.
        if member._modules and "forward" not in vars(member) and _can_be_called(member)
    ]
    members = [m for m in members if all(names[id(part)] == 1 for part in m.modules.values())]
    twins = Counter(member.structure for member in members)
    have_twins = {id(member.modules[""]) for member in members if twins[member.structure] > 1}
    layers, taken = [], set()
    for member in members:  # outer ones come first
        own, inner = id(member.modules[""]), set(map(id, member.modules.values()))
        if own not in taken and (own in have_twins or have_twins.isdisjoint(inner)):
            layers.append(member)
            taken |= inner
    return layers


def _can_be_called(module: Any) -> bool:
    return type(module).forward is not torch.nn.Module.forward


def _layer(path: str, module: Any, names: Counter[int]) -> Layer:
    modules = dict(module.named_modules())
    state = [each for name, part in modules.items() for each in _state(name, part)]
    own = tuple([each for each in state if names[id(each.tensor)] == 1])
    classes = [(name, type(part)) for name, part in modules.items()]
    tensors = [(each.name, type(each.tensor), metadata(each.tensor)) for each in own]
    return Layer(path, modules, own, (*classes, *tensors))


def _state(path: str, module: Any) -> Iterator[State]:
    for table in (module._parameters, module._buffers):
        for key, tensor in table.items():
            if tensor is not None:
                name = f"{path}.{key}".removeprefix(".")
                yield State(name, table, key, tensor, table is module._parameters)
