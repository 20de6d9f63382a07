# AMD Instinct MI300X. Eight are joined pair by pair, with no switch.
version: 1

bf16: 1307 TFLOP/s
fp8: 2615 TFLOP/s
fp32: 163.4 TFLOP/s
memory: 191.98 GiB
memory_bandwidth: 5300 GB/s
devices_per_node: 8
link_bandwidth: 448 GB/s
has_switch: false
network_bandwidth: 400 Gbit/s
link_efficiency: 0.72

matmul_efficiency: 0.5
attention_efficiency: 0.3

sources:
  bf16, fp8, fp32, memory_bandwidth: AMD's datasheet, through stas00/ml-engineering, compute/accelerator
  devices_per_node, link_bandwidth, has_switch: AMD's platform, through stas00/ml-engineering, network
  memory: the capacity in PyTorch's out-of-memory messages
  link_efficiency: RCCL's all-reduce on 2 and 8 devices, measured in stas00/ml-engineering, network
  matmul_efficiency: the best matrix product measured in stas00/ml-engineering, compute/accelerator
  network_bandwidth, attention_efficiency: assumed; no published run of this device was scored
