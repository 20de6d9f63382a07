# Megatron Core with Transformer Engine. Its options for overlap are off, as they are by default;
# `nemo` has them on.
version: 1

fused_norms: true
fused_elementwise: true
fused_loss: true
tuned_attention: true
regathers_activations: true
selective: attention
recomputes_whole_layers: true
master_weights: true
fp32_gradients: true
fp32_reduction: true
keeps_gradients: true
copies_gradients: false
reshards_in_pipeline: true
optimizer_kernel: fused
tensor_overlap: 0.35
context_overlap: 0.5
pipeline_overlap: 0.5
data_overlap: 0
launch_time: 83.7us

sources:
  fused_norms, fused_elementwise, fused_loss, tuned_attention, optimizer_kernel: >-
    Transformer Engine's kernels, and Megatron's fusions
  regathers_activations, selective: Korthikanti et al., arXiv 2205.05198, sections 4.2 and 5
  recomputes_whole_layers: its tensor_parallel.checkpoint runs the whole function again
  master_weights, fp32_gradients, fp32_reduction, keeps_gradients, copies_gradients: >-
    its guide to the distributed optimizer, which counts 18 bytes a weight in bf16
  reshards_in_pipeline: assumed, for Megatron FSDP
  tensor_overlap, launch_time: fitted to published runs
  context_overlap: assumed, between ring attention and all-to-alls
  pipeline_overlap: assumed; it sends and receives in one batch
  data_overlap: overlap_grad_reduce and overlap_param_gather are off by default
