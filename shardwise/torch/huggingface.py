"""The methods of a Hugging Face model that need more than its `forward`."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any

from torch.distributed.tensor import DTensor
from torch.utils._pytree import tree_leaves, tree_map_only

from shardwise.errors import ShardingError
from shardwise.frontend.modules import summary
from shardwise.torch.copying import plain_copy

__all__: list[str] = []


def methods_for(plain: type) -> dict[str, Callable[..., Any]]:
    libraries = {base.__module__.partition(".")[0] for base in plain.__mro__}
    if libraries.isdisjoint({"transformers", "peft", "diffusers", "huggingface_hub"}):
        return {}
    makers = {"generate": _generating, "save_pretrained": _saving}
    return {
        name: make(getattr(plain, name)) for name, make in makers.items() if hasattr(plain, name)
    }


def _generating(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def generate(self: Any, *args: Any, **kwargs: Any) -> Any:
        with self.register_forward_hook(_gather_outputs, prepend=True):
            return method(self, *args, **kwargs | {"use_cache": False})

    return generate


def _gather_outputs(module: object, args: object, output: Any) -> Any:
    return tree_map_only(DTensor, DTensor.full_tensor, output)


def _saving(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def save_pretrained(self: Any, *args: Any, **kwargs: Any) -> Any:
        given: Mapping[str, Any] | None = kwargs.get("state_dict")
        if given is not None and not any(isinstance(x, DTensor) for x in tree_leaves(given)):
            return method(self, *args, **kwargs)  # gathered already, perhaps on one rank alone
        communicator = self._shardwise.communicator
        is_writer = communicator.position == 0
        plain = plain_copy(self, keeps_values=is_writer)
        if given is not None:
            kwargs["state_dict"] = tree_map_only(
                DTensor, lambda x: communicator.whole(x).cpu(), given
            )
        result = None
        try:
            result = method(plain, *args, **kwargs) if is_writer else None
        except Exception as error:
            communicator.share(summary(error))
            raise
        if failure := communicator.share(None)[0]:  # which also waits for the files
            raise ShardingError(f"the first rank cannot save the model: {failure}")
        return result

    return save_pretrained
