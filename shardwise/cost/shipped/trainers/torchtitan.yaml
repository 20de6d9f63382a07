# torchtitan, with FSDP2 and torch.compile.
version: 1

fused_norms: true
fused_elementwise: true
fused_loss: true
optimizer_kernel: fused
context_overlap: 0.7
pipeline_overlap: 0.5
