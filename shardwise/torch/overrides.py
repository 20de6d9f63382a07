"""Ways to run a module's own Python on other tensors than those that it holds."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils._pytree import tree_flatten, tree_unflatten

__all__: list[str] = []


class Override:
    """Takes the place of a method on one module. A trace and a plain copy do without it."""

    def __init__(self, module: nn.Module, name: str, run: Callable[..., Any]) -> None:
        self._module, self._name, self._run = module, name, run

    @property
    def __wrapped__(self) -> Any:
        """The method. `inspect.signature` looks here too."""
        return getattr(type(self._module), self._name).__get__(self._module)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if any(isinstance(mode, Substitution) for mode in _get_current_function_mode_stack()):
            return self.__wrapped__(*args, **kwargs)
        return self._run(self._module, self.__wrapped__, args, kwargs)


def remove_overrides(module: nn.Module) -> None:
    for name in [name for name, value in vars(module).items() if isinstance(value, Override)]:
        del vars(module)[name]


class Substitution(TorchFunctionMode):  # type: ignore[misc]
    """Gives every function of PyTorch's another tensor in place of each that it is called with."""

    def __init__(self, substitute: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self._substitute = substitute

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = substituted(self._substitute, (args, kwargs or {}))
        return func(*args, **kwargs)


def substituted(substitute: Callable[[Tensor], Tensor], tree: Any) -> Any:
    """The tree with other tensors, or itself if none changes."""
    leaves, form = tree_flatten(tree)
    new = [substitute(leaf) if isinstance(leaf, Tensor) else leaf for leaf in leaves]
    return tree if all(a is b for a, b in zip(leaves, new)) else tree_unflatten(new, form)
