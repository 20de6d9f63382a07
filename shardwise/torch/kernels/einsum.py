"""Products in Einstein's notation."""

import torch

from shardwise.torch.kernels.table import kernels

kernels(einsum=lambda x, equation: (torch.einsum(equation, *x), None, None))
