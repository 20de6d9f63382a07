# NVIDIA A100 SXM with 40 GB, in a DGX A100.
version: 1
extends: a100-80gb

memory: 39.39 GiB
memory_bandwidth: 1555 GB/s

sources:
  memory: the capacity in PyTorch's out-of-memory messages
  memory_bandwidth: NVIDIA's datasheet, through stas00/ml-engineering, compute/accelerator
