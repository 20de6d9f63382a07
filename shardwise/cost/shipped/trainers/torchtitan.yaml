# torchtitan: FSDP2 and DTensor, with each layer and the loss under torch.compile.
version: 1
extends: pytorch

fused_norms: true
fused_elementwise: true
fused_loss: true
tuned_attention: true
copies_gradients: false
optimizer_kernel: fused
context_overlap: 0.7
pipeline_overlap: 0.5

sources:
  fused_norms, fused_elementwise, fused_loss: its option compile.enable
  tuned_attention: its attention tries cuDNN first
  copies_gradients: FSDP2 keeps no buckets
  optimizer_kernel: the default of its option optimizer.implementation
  context_overlap: assumed; ring attention sends keys and values while it computes
  pipeline_overlap: assumed; torch.distributed.pipelining waits for a transfer only where it is read
