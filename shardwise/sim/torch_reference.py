"""An op's `torch_op` as its reference."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from shardwise.engine import Op
from shardwise.exchange.torch_kernel import TorchKernel
from shardwise.sim.arrays import Array

__all__: list[str] = []


@lru_cache(maxsize=256)
def torch_reference(op: Op) -> Callable[..., Any]:
    """It runs in double precision, or in single if the operator refuses that."""
    kernel, names = TorchKernel(op), [output.name for output in op.schema.outputs]

    def run(arguments: dict[str, Any], precision: torch.dtype) -> Any:
        def tensor(array: Array) -> torch.Tensor:
            x = torch.from_numpy(np.array(array))
            return x.to(precision) if x.is_floating_point() else x

        return kernel(tree_map_only((np.ndarray, np.generic), tensor, arguments), names)

    def reference(**arguments: Any) -> Any:
        try:
            outputs = run(arguments, torch.float64)
        except (RuntimeError, AssertionError, TypeError):
            outputs = run(arguments, torch.float32)
        arrays = tree_map_only(torch.Tensor, _array, outputs)
        return arrays if len(names) > 1 else arrays[0]

    return reference


def _array(x: torch.Tensor) -> Array:
    wide = torch.complex128 if x.is_complex() else torch.float64 if x.is_floating_point() else None
    array: Array = x.to(dtype=wide).numpy(force=True)
    return array
