version: 1

bf16: 165.15 TFLOP/s
fp32: 82.58 TFLOP/s
memory: 23.6 GiB
memory_bandwidth: 1008 GB/s
