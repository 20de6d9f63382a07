"""The random numbers that the importer makes all of PyTorch's distributions from."""

from shardwise.torch.kernels.table import kernels

kernels(rand_like=lambda noise: noise)
