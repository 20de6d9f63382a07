"""Keeps the import paths of release 0.1.0 working for the modules that are now elsewhere."""

import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

__all__: list[str] = []

_moved: dict[str, str] = {}


def redirect(names: Mapping[str, str], below: str = "shardwise") -> None:
    """Map old names to new ones, both below one package. The old name's package calls this.

    A name that ends in a dot stands for every module of a package.
    """
    if not _moved:
        sys.meta_path.insert(0, _Redirect())
    _moved.update({f"{below}.{old}": f"{below}.{new}" for old, new in names.items()})


class _Redirect:
    """A finder and loader that makes an old name another name of the same module."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        for old, new in _moved.items():
            if name == old or (old.endswith(".") and name.startswith(old)):
                now = new + name.removeprefix(old)
                return ModuleSpec(name, self, loader_state=now)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        sys.modules[module.__name__] = import_module(module.__spec__.loader_state)
