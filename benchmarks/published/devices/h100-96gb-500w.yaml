# Meta's H100 with HBM2e, held to 500 W. Its peak rate is not published.
version: 1
extends: h100-sxm

memory: 95 GiB
memory_bandwidth: 2400 GB/s
