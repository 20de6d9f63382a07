"""Partitions a JAX function by an op's rule."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial, wraps
from typing import Any

import jax
import jax.numpy as jnp

from shardwise.engine import Op
from shardwise.memo import Memo
from shardwise.schema import REQUIRED
from shardwise.targets.jax.call import Call
from shardwise.targets.strategy import labels, relabelled

__all__: list[str] = []

Kernel = Callable[..., Any]


def partitioned(op: Op, kernel: Kernel, variant: Kernel | None = None) -> Kernel:
    """`kernel`, which `jax.jit` and `jax.grad` then run on each device's shards.

    It takes the op's arguments, of which all but the tensors are static. `variant` runs in its
    place where the rule asks for that.
    """
    kernels = _taking_names(op, kernel), variant and _taking_names(op, variant)
    names = [argument.name for argument in op.schema.args]
    compiled: Memo[Kernel] = Memo(1 << 8)

    def traced(static: dict[str, Any], arrays: dict[str, Any]) -> Any:
        return Call(op, *kernels, static, arrays)(arrays)

    @wraps(kernel, updated=())
    def run(*args: Any, **keywords: Any) -> Any:
        values = dict(zip(names, op.bind(*args, **keywords)))
        for name in (name for name, value in values.items() if value is REQUIRED):
            raise TypeError(f"{op.name}: {name} is missing")
        tensors = labels((a.name, values[a.name]) for a in op.schema.args if a.is_tensor)
        blanks = dict.fromkeys(tensors, ...)
        static = {name: relabelled(name, value, blanks) for name, value in values.items()}
        key = tuple(_hashable(op, name, value) for name, value in static.items())
        function = compiled.get(key) or compiled.keep(key, jax.jit(partial(traced, static)))
        return function({label: jnp.asarray(x) for label, x in tensors.items()})

    return run


def _hashable(op: Op, name: str, value: Any) -> object:
    """1 and 1.0 are equal, but may give outputs of different dtypes."""
    if isinstance(value, list | tuple):
        return type(value), *(_hashable(op, name, item) for item in value)
    if isinstance(value, jax.Array):
        raise TypeError(
            f"{op.name}: {name} is an array, but an attribute must be a Python value; "
            "under jax.jit, list it in static_argnames"
        )
    return type(value), value


def _taking_names(op: Op, kernel: Kernel) -> Kernel:
    """The kernel, as a function of all the op's arguments by name.

    It gets them in order, or by name from where its own order differs. It need not take one that
    has its default.
    """
    if not callable(kernel):
        raise TypeError(f"{op.name}: the kernel must be a function, not {type(kernel).__name__}")
    parameters = inspect.signature(kernel).parameters
    kinds = [parameter.kind for parameter in parameters.values()]
    slots = [name for name, p in parameters.items() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    by_position = 0
    for at, argument in enumerate(op.schema.args):
        has_slot = at < len(slots) or inspect.Parameter.VAR_POSITIONAL in kinds
        is_elsewhere = argument.name in parameters and slots[at : at + 1] != [argument.name]
        if not has_slot or (is_elsewhere and not argument.is_tensor):
            break
        by_position += 1

    def call(values: Mapping[str, Any], **keywords: Any) -> Any:
        for argument in op.schema.args[by_position:]:
            name, default = argument.name, None if argument.optional else argument.default
            if name in parameters or inspect.Parameter.VAR_KEYWORD in kinds:
                keywords[name] = values[name]
            elif not _is_same(values[name], default):
                raise TypeError(f"{op.name}: the kernel has no parameter for {name}; add one")
        return kernel(*[values[a.name] for a in op.schema.args[:by_position]], **keywords)

    return call


def _is_same(value: Any, default: object) -> bool:
    return (
        not isinstance(value, jax.Array)
        and (tuple(value) if isinstance(value, list) else value) == default
    )
