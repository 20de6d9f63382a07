# NVIDIA B200 with 180 GB, in a DGX B200.
version: 1

bf16: 2250 TFLOP/s
fp8: 4500 TFLOP/s
fp32: 80 TFLOP/s
memory: 178.35 GiB
memory_bandwidth: 8000 GB/s
devices_per_node: 8
link_bandwidth: 900 GB/s
network_bandwidth: 400 Gbit/s
link_efficiency: 0.76
all_reduce_bandwidth: 800 GB/s
link_latency: 35us

matmul_efficiency: 0.44
attention_efficiency: 0.17
tuned_attention_efficiency: 0.49
memory_efficiency: 0.61
network_efficiency: 0.92
kernel_latency: 5.03us
network_latency: 7.48us

sources:
  bf16, fp8, fp32, memory_bandwidth: NVIDIA's datasheet, through stas00/ml-engineering, compute/accelerator
  devices_per_node, link_bandwidth, network_bandwidth: NVIDIA's DGX, through stas00/ml-engineering, network
  memory: the capacity in PyTorch's out-of-memory messages
  link_efficiency, all_reduce_bandwidth, link_latency: NCCL on 8 devices, measured in stas00/ml-engineering, network
  matmul_efficiency, tuned_attention_efficiency, memory_efficiency: fitted to published runs
  attention_efficiency: assumed; FlashAttention-2 gains little over its rate on an H100
  network_efficiency, kernel_latency, network_latency: fitted to published runs
