"""The Python objects that a module's code can reach, and a fingerprint of them.

The walk follows containers, attributes, closures and globals. It stops at modules, whose attributes
are watched one by one, and at the code of the standard library, PyTorch, NumPy and transformers.
"""

import dis
import io
import logging
import os
import pickle
import random
import sys
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from functools import cache, partial
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple
from zlib import crc32

import torch
from torch import Tensor, nn
from torch._subclasses import FakeTensorMode
from torch.distributed.device_mesh import DeviceMesh

__all__: list[str] = []


class ABSENT:
    """In place of an attribute or a key that there is not."""


CONTAINERS = dict, list, set, deque

# PEFT's code leads to these, whose state other threads and the garbage collector change.
_PLUMBING = {"filelock", "huggingface_hub", "tqdm"}
_LIBRARIES = sys.stdlib_module_names | {"numpy", "shardwise", "torch", "transformers"} | _PLUMBING
_PLAIN = frozenset({type(None), bool, int, str, bytes, torch.dtype, torch.device, torch.Size})
# No result depends on what is inside these, and they lead to half of the program.
_SEALED = (
    BuiltinFunctionType,
    Enum,
    logging.Logger,
    io.IOBase,
    DeviceMesh,
    FakeTensorMode,
    torch.Generator,
)
# A trace only names an operator. These hold caches, which tracing fills.
_OPERATORS = torch._ops.OperatorBase, torch._ops.OpOverloadPacket, torch.library.CustomOpDef
_METHODS = FunctionType, staticmethod, classmethod, property


class Variable(NamedTuple):
    """An attribute of a class, a cell or an object with slots, or a key of a dict of globals."""

    owner: Any
    name: str

    def get(self) -> Any:
        if isinstance(self.owner, dict | type):
            names = vars(self.owner) if isinstance(self.owner, type) else self.owner
            return names.get(self.name, ABSENT)
        try:
            return getattr(self.owner, self.name)
        except (AttributeError, ValueError):  # an empty slot or cell
            return ABSENT


class _Pickled(NamedTuple):
    """An object whose changes can be seen, but not undone."""

    kind: type
    checksum: int


class State:
    """Two walks with equal `tokens` met equivalent objects at the same positions of `objects`."""

    def __init__(self, modules: Mapping[int, int]) -> None:
        """`modules` has, by `id`, the position of each module in the one that is called."""
        self.tokens: list[Any] = []
        self.objects: list[Any] = []
        self.positions: dict[int, int] = {}  # by `id`
        self.names: list[str] = []  # per object: the attribute or variable that leads to it
        self.variables: list[Variable] = []
        self.opaque: dict[int, tuple[_Pickled, str]] = {}  # by `id`, with their names
        self._modules = modules

    def add(self, root: Any, name: str) -> None:
        tokens, pending = self.tokens, [(root, name)]
        while pending:
            value, name = pending.pop()
            kind = type(value)
            if kind in _PLAIN:
                tokens += kind, value
            elif kind is float or kind is complex:
                tokens.append((repr(value),))  # NaN equals itself so, and -0.0 is not 0.0
            elif kind is Variable:
                self.variables.append(value)
                self._number(value.owner, name)
                is_global = isinstance(value.owner, dict)
                pending.append((value.get(), value.name if is_global else name))
            elif issubclass(kind, tuple):  # whether two are one object makes no difference
                tokens += kind, len(value)
                pending += [(item, name) for item in value]
            elif issubclass(kind, nn.Module):
                tokens.append(("module", self._modules.get(id(value), id(value))))
            elif id(value) in self.positions:
                tokens.append(("again", self.positions[id(value)]))
            else:
                self._number(value, name)
                token, parts = _opened(value)
                tokens.append(token)
                if type(token) is _Pickled:
                    self.opaque[id(value)] = token, name
                pending += [(part, name) for part in parts]

    def _number(self, value: Any, name: str) -> None:
        if self.positions.setdefault(id(value), len(self.objects)) == len(self.objects):
            self.objects.append(value)
            self.names.append(name)


def is_library(module_name: object) -> bool:
    return str(module_name).partition(".")[0] in _LIBRARIES


def class_variables(cls: type, *, methods: bool) -> Iterator[Variable]:
    for base in _own_classes(cls):
        for name, value in vars(base).items():
            if methods if isinstance(value, _METHODS) else not name.startswith(("__", "_abc_")):
                yield Variable(base, name)


def inherited(cls: type, name: str) -> list[Variable]:
    """Every definition of an attribute, since a method may call those that it overrides."""
    return [Variable(base, name) for base in _own_classes(cls)]


@cache
def _own_classes(cls: type) -> list[type]:
    return [base for base in cls.__mro__ if not is_library(base.__module__)]


def _opened(value: Any) -> tuple[Any, Iterable[Any]]:
    """What tells an object from others of its kind, and the objects that it leads to."""
    kind = type(value)
    if issubclass(kind, dict):
        return (kind, len(value)), [*dict.keys(value), *dict.values(value)]
    if issubclass(kind, (*CONTAINERS, frozenset)):
        return (kind, len(value)), value
    if issubclass(kind, Tensor):
        attributes = tuple(attributes_of(value).items())
        return (value.shape, value.dtype, value.requires_grad), [attributes]
    if kind is FunctionType:
        return value.__code__, _reached_by(value)
    if kind is MethodType:
        return kind, [value.__func__, value.__self__]
    if kind is BuiltinFunctionType and isinstance(value.__self__, CONTAINERS):  # as `seen.append`
        return value.__name__, [value.__self__]
    if kind is partial:
        return kind, [value.func, value.args, value.keywords]
    if kind in (staticmethod, classmethod, property):
        return kind, [value.fget if kind is property else value.__func__]
    if kind is weakref.ref:
        return kind, [value()]
    if issubclass(kind, type):
        if issubclass(value, torch.autograd.Function):  # it runs on every call
            return id(value), []
        return id(value), class_variables(value, methods=not issubclass(value, nn.Module))
    if issubclass(kind, ModuleType):
        return id(value), _settings_of(value)
    if issubclass(kind, _SEALED + _OPERATORS):
        return id(value), []
    return _instance(value)


def _instance(value: Any) -> tuple[Any, Iterable[Any]]:
    kind = type(value)
    slots = [name for base in kind.__mro__ for name in _slots_of(base)]
    if isinstance(value, random.Random) or not (slots or hasattr(value, "__dict__")):
        try:  # its state is in C, as an array's or an iterator's is
            return _Pickled(kind, crc32(pickle.dumps(value))), []
        except Exception:  # each type fails in its own way
            return id(value), []
    parts = [Variable(value, name) for name in slots]
    return kind, [kind, getattr(value, "__dict__", None), *parts]


def _slots_of(cls: type) -> list[str]:
    """Not the members of a type written in C, which may be made anew each time they are read."""
    members = vars(cls) if "__slots__" in vars(cls) else {}
    return [name for name, slot in members.items() if isinstance(slot, MemberDescriptorType)]


def attributes_of(tensor: Tensor) -> dict[str, Any]:
    """What a user has set on a tensor."""
    return {name: value for name, value in vars(tensor).items() if name != "_is_param"}


def _settings_of(module: ModuleType) -> list[Variable]:
    if is_library(module.__name__):
        return []
    names = [
        name
        for name, value in vars(module).items()
        if not (name.startswith("__") or callable(value) or isinstance(value, ModuleType))
    ]
    return [Variable(vars(module), name) for name in names]


def _reached_by(function: FunctionType) -> Iterator[Any]:
    cells = [Variable(cell, "cell_contents") for cell in function.__closure__ or ()]
    if is_library(function.__globals__.get("__name__")):  # it may decorate a user's function
        yield from (cell for cell in cells if isinstance(cell.get(), FunctionType | MethodType))
        return
    global_names, attributes = _names_in(function.__code__)
    variables = [*cells, *(Variable(function.__globals__, name) for name in global_names)]
    yield from (function.__defaults__, function.__kwdefaults__, vars(function))
    if "environ" in attributes or "getenv" in attributes:
        yield tuple(os.environ.items())
    opened: set[int] = set()
    for variable in variables:  # which grows, for `package.module.name`
        value = variable.get()
        if isinstance(value, ModuleType):
            if not is_library(value.__name__) and id(value) not in opened:
                opened.add(id(value))
                variables += [Variable(vars(value), name) for name in attributes]
            continue
        yield variable
        if isinstance(value, type) and issubclass(value, nn.Module):
            for base in _own_classes(value):
                yield from (Variable(base, name) for name in attributes if name in vars(base))


@cache
def _names_in(code: CodeType) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The globals and the attributes that some code names, its inner functions included."""
    steps = [step for step in dis.get_instructions(code) if step.opcode in dis.hasname]
    global_names = [step.argval for step in steps if step.opname.endswith("_GLOBAL")]
    attributes = [step.argval for step in steps if not step.opname.endswith("_GLOBAL")]
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            global_names += _names_in(inner)[0]
            attributes += _names_in(inner)[1]
    return tuple(dict.fromkeys(global_names)), tuple(dict.fromkeys(attributes))
