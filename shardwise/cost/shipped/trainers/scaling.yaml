# Aleph Alpha's Scaling. Its loss takes whole logits, so a layout for it gathers lm_head's output.
version: 1

recomputes_whole_layers: true
master_weights: true
fp32_gradients: false
fp32_reduction: false
keeps_gradients: true
copies_gradients: false
data_overlap: 0
kernel_speed: 0.95
allocator_slack: 0.14
spare_blocks: 2.1
stream_slack: 0.27

sources:
  master_weights, fp32_gradients, fp32_reduction, keeps_gradients, copies_gradients: >-
    assumed to be as in ZeRO stage 1, which it implements
  recomputes_whole_layers, data_overlap: assumed
  kernel_speed, allocator_slack, spare_blocks, stream_slack: fitted to published runs
