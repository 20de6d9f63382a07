# A model's own code in eager PyTorch, with autocast and DDP, or with FSDP2 from ZeRO stage 2 on.
version: 1

fused_attention: true
selective: per-op
copies_gradients: true
optimizer_kernel: foreach
data_overlap: 0.83
allocator_slack: 0.077
spare_blocks: 0.72

sources:
  fused_attention: torch.nn.functional.scaled_dot_product_attention
  selective: the policy of torchtitan's activation_checkpoint.py
  copies_gradients: DistributedDataParallel's default, gradient_as_bucket_view=False
  optimizer_kernel: torch.optim's default on a GPU
  data_overlap, allocator_slack, spare_blocks: fitted to published runs
