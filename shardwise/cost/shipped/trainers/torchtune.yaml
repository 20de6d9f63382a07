# torchtune's recipes. They train in bf16 with no fp32 weights, which is `--precision bf16`.
version: 1
extends: pytorch

repeats_keys: true
optimizer_kernel: fused

sources:
  repeats_keys: its MultiHeadAttention expands them before the kernel
  optimizer_kernel: its configs give AdamW fused=True
