"""Notes which Python state a trace reads, and which it changes."""

import random
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, ClassVar, NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from torch import nn

from shardwise.errors import ShardingError
from shardwise.torch.overrides import Override
from shardwise.torch.tracing.state import (
    ABSENT,
    CONTAINERS,
    State,
    Variable,
    class_variables,
    inherited,
    is_library,
)

__all__: list[str] = []

_STORES = "__dict__", "_parameters", "_buffers", "_modules"
_SET_ATTRIBUTE = nn.Module.__setattr__

# An action, what it changes, and its further arguments.
Change = tuple[Callable[..., None], Any, *tuple[Any, ...]]


class Reads(NamedTuple):
    """Where the state that a trace depends on is found."""

    attributes: tuple[tuple[int | nn.Module, str], ...]  # a module of the tree, by its position
    roots: tuple[Any, ...]

    def state(self, modules: Sequence[nn.Module]) -> State:
        state = State({id(module): at for at, module in enumerate(modules)})
        for owner, name in self.attributes:
            _add_attribute(state, modules[owner] if isinstance(owner, int) else owner, name)
        for root in self.roots:
            state.add(root, "a hook or a function")
        return state


def _add_attribute(state: State, module: nn.Module, name: str) -> None:
    own = vars(module)
    if name == "__class__":
        state.add(tuple(class_variables(type(module), methods=False)), "a class attribute")
    elif name == "__dict__":
        state.add(tuple([item for item in own.items() if not _is_ours(item[1])]), "vars()")
    elif name in own and not _is_ours(own[name]):
        state.add(own[name], name)
    else:
        stored = [own[store][name] for store in _STORES[1:] if name in own[store]]
        state.add(tuple(stored or inherited(type(module), name)), name)


def _is_ours(value: Any) -> bool:
    return isinstance(value, Override)


def stores_of(module: nn.Module) -> list[dict[str, Any]]:
    return [vars(module), *[vars(module)[store] for store in _STORES[1:]]]


class Watch:
    """Watches a block of code, so that its changes can be listed and then undone."""

    _active: ClassVar[list["Watch | None"]] = []

    def __init__(self, modules: Sequence[nn.Module]) -> None:
        self._positions = {id(module): at for at, module in enumerate(modules)}
        self.state = State(self._positions)
        self._read: dict[tuple[int, str], nn.Module] = {}
        self._written: set[tuple[int, str]] = set()
        self._roots: list[Any] = []
        self._ignored: dict[int, nn.Module] = {}
        self._stores = {id(module): (module, _copies(stores_of(module))) for module in modules}
        self._contents: list[tuple[Any, Any]] = []
        self._variables: list[tuple[Variable, Any]] = []
        self._kept = 0  # how many of the state's objects have been copied
        self._generators = _generator_states()

    @contextmanager
    def watching(self) -> Iterator[None]:
        with ExitStack() as stack:
            if not self._active:
                stack.enter_context(patch.object(nn.Module, "__getattribute__", _get_attribute))
                stack.enter_context(patch.object(nn.Module, "__setattr__", _set_attribute))
            self._active.append(self)
            stack.callback(self._active.pop)
            yield

    @property
    def reads(self) -> Reads:
        places = [(self._positions.get(at, part), name) for (at, name), part in self._read.items()]
        return Reads(tuple(places), tuple(self._roots))

    @property
    def drew_random_numbers(self) -> bool:
        """From Python's or NumPy's global generator."""
        return _generator_states() != self._generators

    def follow(self, root: Any) -> None:
        """Watch an object that no attribute need lead to."""
        self._roots.append(root)
        with self._walking():
            self.state.add(root, "a hook or a function")

    def ignore(self, module: nn.Module) -> None:
        self._ignored[id(module)] = module

    def include(self, inner: "Watch") -> None:
        for (_, name), module in inner._read.items():
            self._on_read(module, name)
        for root in inner._roots:
            self.follow(root)

    def changes(self) -> list[Change]:
        found: list[Change] = []
        for key, (module, before) in self._stores.items():
            for store, now, old in zip(_STORES, stores_of(module), before):
                for name in now | old:
                    value = now.get(name, ABSENT)
                    is_new = value is not old.get(name, ABSENT)
                    if is_new or (store == "__dict__" and (key, name) in self._written):
                        found.append((assign_in_module, module, store, name, value))
        found += [(refill, now, _copy(now)) for now, old in self._contents if _differ(now, old)]
        return found + [
            (assign, *at, at.get()) for at, old in self._variables if at.get() is not old
        ]

    def undo(self) -> None:
        for variable, old in reversed(self._variables):
            if variable.get() is not old:
                assign(variable.owner, variable.name, old)
        pairs = [pair for m, old in self._stores.values() for pair in zip(stores_of(m), old)]
        for container, old in (*self._contents, *pairs):
            if _differ(container, old):
                refill(container, old)

    def _on_read(self, module: nn.Module, name: str) -> None:
        key = id(module), name
        if key in self._read or key in self._written or not self._meet(module):
            return
        self._read[key] = module
        self._on_read(module, "__class__")
        with self._walking():
            _add_attribute(self.state, module, name)

    def _on_write(self, module: nn.Module, name: str) -> None:
        if self._meet(module):
            self._written.add((id(module), name))

    def _meet(self, module: nn.Module) -> bool:
        """Whether the module was there before the block."""
        if id(module) not in self._stores and id(module) not in self._ignored:
            if "_modules" in vars(module):
                self._stores[id(module)] = module, _copies(stores_of(module))
            else:
                self.ignore(module)
        return id(module) in self._stores

    @contextmanager
    def _walking(self) -> Iterator[None]:
        """Nothing sees the walk itself. What it finds is copied, before the code can change it."""
        state = self.state
        self._active.append(None)
        try:
            with torch._C.DisableTorchFunction():
                yield
        finally:
            self._active.pop()
        owners = {id(variable.owner) for variable in state.variables[len(self._variables) :]}
        self._contents += [
            (value, _copy(value))
            for value in state.objects[self._kept :]
            if isinstance(value, CONTAINERS) and id(value) not in owners
        ]
        self._variables += [(at, at.get()) for at in state.variables[len(self._variables) :]]
        self._kept = len(state.objects)


def _get_attribute(module: nn.Module, name: str) -> Any:
    watch = Watch._active[-1] if Watch._active else None
    is_special = name.startswith("__") and (
        name != "__dict__" or is_library(sys._getframe(1).f_globals.get("__name__"))
    )
    if watch and not is_special:
        watch._on_read(module, name)
    return object.__getattribute__(module, name)


def _set_attribute(module: nn.Module, name: str, value: Any) -> None:
    if Watch._active and (watch := Watch._active[-1]):
        watch._on_write(module, name)
    _SET_ATTRIBUTE(module, name, value)


@contextmanager
def python_generators_kept() -> Iterator[None]:
    own, numpys = _generator_states()
    try:
        yield
    finally:
        random.setstate(own)
        np.random.set_state(numpys)


def _generator_states() -> tuple[Any, Any]:
    state: Any = np.random.get_state()
    kind, key, *position = state
    return random.getstate(), (kind, key.tolist(), *position)


def _copy(container: Any) -> Any:
    return dict(dict.items(container)) if isinstance(container, dict) else list(container)


def _copies(containers: Sequence[Any]) -> list[Any]:
    return [_copy(container) for container in containers]


def _differ(container: Any, copy: Any) -> bool:
    now = _copy(container)
    if isinstance(now, dict):
        now, copy = [*now, *now.values()], [*copy, *copy.values()]
    return len(now) != len(copy) or any(new is not old for new, old in zip(now, copy))


def refill(container: dict[Any, Any] | list[Any] | set[Any] | deque[Any], contents: Any) -> None:
    container.clear()
    if isinstance(container, dict):
        for key, value in contents.items():
            container[key] = value
    elif isinstance(container, set):
        container.update(contents)
    else:
        container.extend(contents)


def assign(owner: Any, name: str, value: Any) -> None:
    if isinstance(owner, dict):
        owner.pop(name, None) if value is ABSENT else owner.update({name: value})
    else:
        delattr(owner, name) if value is ABSENT else setattr(owner, name, value)


def assign_in_module(module: nn.Module, store: str, name: str, value: Any) -> None:
    assign(getattr(module, store), name, value)


def check_structure(changes: Sequence[Change]) -> None:
    for action, module, *place in changes:
        if action is assign_in_module and place[0] in ("_parameters", "_modules"):
            raise ShardingError(
                f"it replaces {type(module).__name__}.{place[1]} as it runs, but parameters and "
                "submodules must stay as they are; make them before parallelize, as by one call "
                "of the plain module"
            )
