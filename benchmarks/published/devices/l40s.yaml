version: 1

bf16: 362 TFLOP/s
fp8: 733 TFLOP/s
fp32: 91.6 TFLOP/s
memory: 44.4 GiB
memory_bandwidth: 860 GB/s
