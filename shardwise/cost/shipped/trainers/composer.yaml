# MosaicML's Composer and LLM Foundry of 2023, on FSDP1.
version: 1
extends: pytorch

fused_norms: true
fp32_reduction: false
recomputes_whole_layers: true
optimizer_kernel: loop
attention_speed: 0.6
kernel_speed: 0.95

sources:
  fused_norms: its low-precision layer norm
  fp32_reduction: its mixed precision reduces in bf16
  recomputes_whole_layers: its checkpoints were reentrant
  optimizer_kernel: its DecoupledAdamW updates one tensor at a time
  attention_speed, kernel_speed: fitted to published runs
