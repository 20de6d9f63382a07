# Sequence parallelism on `tp` outside the experts, which are spread over `ep` and `tp` together.
# No expert is split: each device sends its part of the sequence to theirs.
version: 1
extends: sequence-parallel

inputs:
  "*": [[dp, ep], ...]

parameters:
  "*.{gate_up_proj,up_proj,down_proj,gate_up_proj_bias,up_proj_bias}": [[ep, tp], ...]

modules:
  "*.{embed_tokens,o_proj}": {output: [[dp, ep], tp, null]}

when:
  # DeepSeek's latent attention, whose first, narrow projections stay whole
  "*.kv_b_proj.weight":
    parameters:
      "*.{q_b_proj,kv_b_proj}.weight": [tp, null]
      "*.o_proj.weight": [null, tp]
