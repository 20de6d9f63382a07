# Megatron-LM before FlashAttention and Transformer Engine.
version: 1
extends: megatron

fused_attention: false
fused_loss: false
splits_sends: true
pipeline_overlap: 0

sources:
  fused_attention, fused_loss: Korthikanti et al., arXiv 2205.05198
  splits_sends: its option scatter_gather_tensors_in_pipeline
  pipeline_overlap: it waits for each transfer
