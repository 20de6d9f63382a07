# MosaicML's Composer and LLM Foundry of 2023, on FSDP1.
version: 1
extends: pytorch

fused_norms: true
fused_loss: true
fp32_reduction: false
recomputes_whole_layers: true
optimizer_kernel: loop
attention_gradient_speed: 0.55
kernel_speed: 0.91

sources:
  fused_norms: its low-precision layer norm
  fused_loss: its default loss_fn, fused_crossentropy
  fp32_reduction: its mixed precision reduces in bf16
  recomputes_whole_layers: its checkpoints were reentrant
  optimizer_kernel: its DecoupledAdamW updates one tensor at a time
  attention_gradient_speed, kernel_speed: fitted to published runs
