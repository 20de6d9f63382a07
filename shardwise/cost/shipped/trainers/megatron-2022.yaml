# Megatron-LM before FlashAttention and Transformer Engine.
version: 1
extends: megatron

fused_attention: false
fused_loss: false
pipeline_overlap: 0.6
launch_time: 60us

sources:
  fused_attention, fused_loss: Korthikanti et al., arXiv 2205.05198
  launch_time: fitted to published runs
  pipeline_overlap: fitted to published runs; it stands for splitting each send among tp
