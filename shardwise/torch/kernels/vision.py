"""Convolutions and pooling, with channels first as PyTorch has them."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from shardwise.torch.kernels.table import kernel, only

Sizes = Sequence[int]


def _pads_both_sides_alike(attributes: Mapping[str, Any]) -> bool:
    return "strides" not in attributes or len(attributes["paddings"]) <= len(attributes["strides"])


only(
    *("conv2d", "conv3d", "conv2d_transpose", "pool2d"),
    data_format=("NCHW", "NCDHW"),
    padding_algorithm=("EXPLICIT",),
    global_pooling=(False,),
    output_size=((),),
    paddings=_pads_both_sides_alike,
)


@kernel("conv2d", "conv3d", "conv2d_transpose")
def convolution(
    x: Tensor,
    filter: Tensor,
    /,
    strides: Sizes,
    paddings: Sizes,
    dilations: Sizes,
    groups: int,
    output_padding: Sizes | None = None,  # which only a transposed convolution has
    like: Tensor | None = None,
) -> Tensor:
    if like is not None and not filter.numel():  # PyTorch refuses a sum over no channels
        return x.new_zeros(like.shape)
    is_transposed, extra = output_padding is not None, output_padding or [0] * len(strides)
    geometry = strides, paddings, dilations, is_transposed, extra, groups
    return torch.convolution(x, filter, None, *geometry)


@kernel("pool2d")
def pool(
    x: Tensor,
    kernel_size: Sizes,
    strides: Sizes,
    paddings: Sizes,
    ceil_mode: bool,
    exclusive: bool,
    pooling_type: str,
    adaptive: bool,
) -> Tensor:
    if adaptive:
        return getattr(functional, f"adaptive_{pooling_type}_pool2d")(x, kernel_size)
    if pooling_type == "max":
        return functional.max_pool2d(x, kernel_size, strides, paddings, ceil_mode=ceil_mode)
    return functional.avg_pool2d(x, kernel_size, strides, paddings, ceil_mode, not exclusive)
