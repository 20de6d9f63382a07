# Megatron Core with Transformer Engine, and its overlap of data-parallel traffic switched on.
version: 1

fused_norms: true
fused_elementwise: true
fused_loss: true
regathers_activations: true
selective: attention
recomputes_whole_layers: true
master_weights: true
keeps_gradients: true
reshards_in_pipeline: true
optimizer_kernel: fused
tensor_overlap: 0.3
context_overlap: 0.7
pipeline_overlap: 0.5
