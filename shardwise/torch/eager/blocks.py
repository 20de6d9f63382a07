"""Finds the repeated blocks of a module, which are gathered and recomputed one at a time."""

from collections.abc import Callable, Iterator

from torch import nn

__all__: list[str] = []

_CONTAINERS = nn.ModuleList, nn.ModuleDict, nn.Sequential


def blocks_of(module: nn.Module) -> dict[str, nn.Module]:
    """By structure, and not by name. The first test that some part passes decides."""
    tests: list[Callable[[nn.Module, nn.Module], bool]] = [
        lambda parent, part: isinstance(parent, _CONTAINERS) and _has_layers(part),
        lambda parent, part: _has_layers(part) and _has_twin(parent, part),
        lambda parent, part: isinstance(parent, _CONTAINERS) and _has_parameters(part),
    ]
    for test in tests:
        if found := dict(_outermost(module, "", test)):
            return found
    return {}


def _outermost(
    parent: nn.Module, prefix: str, test: Callable[[nn.Module, nn.Module], bool]
) -> Iterator[tuple[str, nn.Module]]:
    for name, part in parent.named_children():
        if type(part).forward is not nn.Module.forward and test(parent, part):
            yield prefix + name, part
        else:
            yield from _outermost(part, f"{prefix}{name}.", test)


def _has_parameters(module: nn.Module) -> bool:
    return next(module.parameters(), None) is not None


def _has_layers(module: nn.Module) -> bool:
    return any(map(_has_parameters, module.children()))


def _has_twin(parent: nn.Module, part: nn.Module) -> bool:
    return sum(type(other) is type(part) for other in parent.children()) > 1
