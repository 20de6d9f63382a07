"""The table from `spmd_rule` names to kernels."""

from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

from shardwise.engine.bind.binding import BindingError, bind_forward, bind_gradient
from shardwise.engine.bind.declaration import Declaration
from shardwise.engine.describe.kernel import Kernel
from shardwise.errors import did_you_mean
from shardwise.schema import Schema

__all__ = ["KernelTable"]


class KernelTable:
    """One name may have several kernels, for several signatures: the first that fits is used."""

    def __init__(self, kernels: Iterable[Kernel[Any]]) -> None:
        self._kernels = tuple(dict.fromkeys(kernels))
        self._by_name: dict[str, list[Kernel[Any]]] = {}
        for kernel in self._kernels:
            for name in (*kernel.names, *kernel.gradient_names):
                self._by_name.setdefault(name, []).append(kernel)

    @classmethod
    def of_modules(cls, modules: Iterable[ModuleType]) -> "KernelTable":
        return cls(
            value
            for module in modules
            for value in vars(module).values()
            if isinstance(value, Kernel)
        )

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(sorted(self._by_name))

    def choose(self, name: str, schema: Schema, forward: Declaration | None = None) -> Kernel[Any]:
        """The kernel of this name that fits the op. A backward op comes with its `forward`."""
        if name not in self._by_name:
            hint = did_you_mean(name, self._by_name) or " Write it, or leave spmd_rule out."
            raise BindingError(f"there is no rule named {name!r}.{hint}", unknown=True)
        problems = []
        for kernel in self._candidates(name, forward):
            try:
                if forward is None:
                    bind_forward(schema, kernel)
                else:
                    bind_gradient(schema, forward.schema, kernel)
                return kernel
            except BindingError as problem:
                problems.append(problem)
        raise BindingError(f"{name} does not fit {schema.name}: {problems[0]}")

    def _candidates(self, name: str, forward: Declaration | None) -> list[Kernel[Any]]:
        named = self._by_name[name]
        if forward is None:
            kernels = [kernel for kernel in named if name in kernel.names]
            if not kernels:
                raise BindingError(f"{name} is a rule for backward ops. Use {named[0].names[0]}")
            return kernels
        # A gradient follows from its forward op's own description, where that has one.
        offered = named if forward.kernel is None else [forward.kernel]
        kernels = [kernel for kernel in offered if name in kernel.gradient_names]
        if not kernels:
            right = offered[0].gradient_names
            hint = f"Use {right[0]}" if right else f"Give the rule of {forward.name} a `grad` name"
            raise BindingError(f"{name} is not a gradient rule for {forward.name}. {hint}")
        return kernels

    def __iter__(self) -> Iterator[Kernel[Any]]:
        return iter(self._kernels)

    def __or__(self, other: "KernelTable") -> "KernelTable":
        return KernelTable((*other, *self))
