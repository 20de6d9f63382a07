# NVIDIA H100 SXM with 80 GB, in a DGX H100.
version: 1

bf16: 989 TFLOP/s
fp8: 1979 TFLOP/s
fp32: 67 TFLOP/s
memory: 79.18 GiB
memory_bandwidth: 3350 GB/s
devices_per_node: 8
link_bandwidth: 450 GB/s
network_bandwidth: 400 Gbit/s
link_efficiency: 0.82
all_reduce_bandwidth: 485 GB/s
link_latency: 35us

matmul_efficiency: 0.68
attention_efficiency: 0.29
tuned_attention_efficiency: 0.62
memory_efficiency: 0.61
network_efficiency: 0.92
kernel_latency: 5.03us
network_latency: 7.48us

sources:
  bf16, fp8, fp32, memory_bandwidth: NVIDIA's datasheet, through stas00/ml-engineering, compute/accelerator
  devices_per_node, link_bandwidth, network_bandwidth: NVIDIA's DGX, through stas00/ml-engineering, network
  memory: the capacity in PyTorch's out-of-memory messages
  link_efficiency, all_reduce_bandwidth, link_latency: NCCL on 8 H200, measured in stas00/ml-engineering, network
  matmul_efficiency, attention_efficiency, tuned_attention_efficiency, memory_efficiency: >-
    fitted to published runs
  network_efficiency, kernel_latency, network_latency: fitted to published runs
