# DeepSpeed around a model's own code, with its fused Adam.
version: 1

recomputes_whole_layers: false
master_weights: true
fp32_gradients: false
fp32_reduction: false
keeps_gradients: true
reshards_in_pipeline: true
optimizer_kernel: fused
