# Megatron Core as NVIDIA's tuned recipes run it, with every option for overlap on.
version: 1
extends: megatron

selective: elementwise
fp32_gradients: false
fp32_reduction: false
dispatches_by_node: true
tensor_overlap: 0.82
context_overlap: 0.8
expert_overlap: 0.78
pipeline_overlap: 0.8
data_overlap: 0.83

sources:
  selective: recompute_modules of layernorm and moe_act, as in Megatron-MoE-ModelZoo
  fp32_gradients, fp32_reduction: its recipes set grad_reduce_in_fp32 to false
  dispatches_by_node: DeepEP
  tensor_overlap, expert_overlap, data_overlap: fitted to published runs
  context_overlap, pipeline_overlap: assumed, for ring attention and overlap_p2p_comm
