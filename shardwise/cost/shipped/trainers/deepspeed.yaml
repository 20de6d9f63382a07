# DeepSpeed's ZeRO around a model's own code, as Hugging Face's Trainer runs it.
version: 1
extends: pytorch

master_weights: true
fp32_gradients: false
fp32_reduction: false
keeps_gradients: true
copies_gradients: false
reshards_in_pipeline: true
optimizer_kernel: fused

sources:
  master_weights, fp32_gradients, fp32_reduction, keeps_gradients, copies_gradients: >-
    Rajbhandari et al., arXiv 1910.02054, section 3.1, which counts 16 bytes a weight
  reshards_in_pipeline: assumed; its own pipelines refuse ZeRO stages 2 and 3
  optimizer_kernel: its FusedAdam
