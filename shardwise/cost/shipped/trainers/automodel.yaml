# NeMo Automodel: FSDP2, with Transformer Engine's kernels and DeepEP.
version: 1
extends: torchtitan

dispatches_by_node: true
expert_overlap: 0.78

sources:
  dispatches_by_node: DeepEP
  expert_overlap: fitted to published runs
