# NVIDIA H200 SXM, which is an H100 with more and faster memory.
version: 1
extends: h100-sxm

memory: 139.8 GiB
memory_bandwidth: 4800 GB/s

sources:
  memory: the capacity in PyTorch's out-of-memory messages
  memory_bandwidth: NVIDIA's datasheet, through stas00/ml-engineering, compute/accelerator
