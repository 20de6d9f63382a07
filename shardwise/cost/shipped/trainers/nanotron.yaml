# Hugging Face's nanotron.
version: 1

fused_norms: true
master_weights: true
keeps_gradients: true
copies_gradients: true
optimizer_kernel: fused
workspace: 577 MiB

sources:
  fused_norms: its TritonRMSNorm
  master_weights, keeps_gradients: its FP32GradientAccumulator
  copies_gradients: it wraps the model in DistributedDataParallel
  optimizer_kernel: its configs set torch_adam_is_fused
  workspace: fitted to published runs
