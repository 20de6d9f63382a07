"""Comparable copies of whatever a layer is given or reads, to tell when two calls must be alike."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Container, Hashable, Mapping
from enum import Enum
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch._subclasses import FakeTensor

_PLAIN = {type(None), bool, int, str, bytes, range, torch.dtype, torch.device}
_UNCHANGING = (type, Enum, BuiltinFunctionType, ModuleType)
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


class Fingerprinter:
    """Equal fingerprints mean that code cannot tell the values apart. If in doubt, they differ."""

    def __init__(self, known: Mapping[int, Hashable], submodules: Container[int]) -> None:
        """By `identity`: the fingerprints of the layer's own parts, and all the model's modules."""
        self._submodules = submodules
        self._seen: dict[int, Any] = dict(known)
        self._alive: list[Any] = []  # so that no id is used twice
        self.tensors: list[Any] = []  # those that `of_arguments` met, in order
        self._takes_tensors = False

    def of_arguments(self, arguments: Any) -> Any:
        """A traced tensor counts by its metadata here, and elsewhere by its identity."""
        self._takes_tensors = True
        try:
            return self.of(arguments)
        finally:
            self._takes_tensors = False

    def of(self, value: Any) -> Any:
        kind = type(value)
        if kind in _PLAIN:
            return kind, value
        if (kind is dict or kind is OrderedDict) and not value:  # as most of a module's tables are
            return kind
        if kind is float:
            return repr(value)
        if kind in _SYMBOLIC:
            return kind, value.node.expr
        key = identity(value)
        if key not in self._seen:
            self._alive.append(value)
            self._seen[key] = object()  # for a value that contains itself
            self._seen[key] = self._of_compound(value)
        return self._seen[key]

    def _of_compound(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, torch.Tensor):
            if not (self._takes_tensors and is_traced(value)):
                return _Same(value)
            self.tensors.append(value)
            return len(self.tensors), metadata(value)
        if isinstance(value, _UNCHANGING):
            return _Same(value)
        if isinstance(value, FunctionType):
            return _Same(value), [self.of(cell.cell_contents) for cell in value.__closure__ or ()]
        if identity(value) in self._submodules:  # outside the layer
            return object()
        if isinstance(value, MethodType):
            return _Same(value.__func__), self.of(value.__self__)
        if kind is partial:
            return self.of(value.func), self.of(value.args), self.of(value.keywords)
        fields = self._items(vars(value)) if hasattr(value, "__dict__") else None
        if isinstance(value, dict):
            return kind, fields, self._items(value)
        if isinstance(value, tuple | list | set | frozenset):
            return kind, fields, [self.of(item) for item in value]
        return (kind, fields) if fields is not None and _has_only_fields(kind) else object()

    def _items(self, mapping: Mapping[Any, Any]) -> list[Any]:
        return [(self.of(key), self.of(item)) for key, item in mapping.items()]


class _Same:
    """Equal only for the very same object, which it keeps alive."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other._value is self._value


def _has_only_fields(kind: type) -> bool:
    """Whether an object's `__dict__` is all of its state: it has no slots and no native part."""
    return kind.__basicsize__ <= _Same.__basicsize__


def identity(value: Any) -> int:
    """As `id`, but the same for a module and the proxy that export may put in its place."""
    is_module = isinstance(value, torch.nn.Module)
    return id(object.__getattribute__(value, "__dict__") if is_module else value)


def is_traced(value: Any) -> bool:
    """Whether it is a tensor of the trace, whose elements no code can read."""
    return isinstance(value, FakeTensor) and value.constant is None


def metadata(tensor: Any) -> Hashable:
    """All that code can learn of a tensor without its elements. Symbolic sizes add no guard."""
    with torch._C.DisableTorchFunction():  # or the tracer would record these calls
        sizes = (*tensor.shape, *tensor.stride(), tensor.storage_offset())
        exact = tuple([size if type(size) is int else size.node.expr for size in sizes])
        return exact, tensor.dtype, tensor.device, tensor.requires_grad
