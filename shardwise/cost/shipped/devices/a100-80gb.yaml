# NVIDIA A100 SXM with 80 GB, in a DGX A100.
version: 1

bf16: 312 TFLOP/s
fp32: 19.5 TFLOP/s
memory: 79.15 GiB
memory_bandwidth: 2039 GB/s
devices_per_node: 8
link_bandwidth: 300 GB/s
network_bandwidth: 200 Gbit/s
link_efficiency: 0.8
link_latency: 35us

matmul_efficiency: 0.85
attention_efficiency: 0.51
memory_efficiency: 0.61
network_efficiency: 0.92
kernel_latency: 5.03us
network_latency: 7.48us

sources:
  bf16, fp32, memory_bandwidth: NVIDIA's datasheet, through stas00/ml-engineering, compute/accelerator
  devices_per_node, link_bandwidth, network_bandwidth: NVIDIA's DGX, through stas00/ml-engineering, network
  memory: the capacity in PyTorch's out-of-memory messages
  link_efficiency, link_latency: NCCL's all-reduce on 8 devices, measured in stas00/ml-engineering, network
  matmul_efficiency, attention_efficiency, memory_efficiency: fitted to published runs
  network_efficiency, kernel_latency, network_latency: fitted to published runs
