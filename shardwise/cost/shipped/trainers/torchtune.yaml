# torchtune's recipes. They train in bf16 with no fp32 weights, which is `--precision bf16`.
version: 1
extends: pytorch

optimizer_kernel: fused

sources:
  optimizer_kernel: its configs give AdamW fused=True
