# Every section of version 1.
version: 1
extends: data-parallel
optional_axes: [ep]
inputs:
  tokens: [[dp, ep], ...]
parameters:
  "*.qkv.weight": [[3, tp], null]
  embed.weight: replicated
modules:
  "*.down": {input: [dp, null, tp], output: [dp, tp, ...]}
outputs:
  logits: [dp, ...]
tensors:
  "*.norm.weight": [null]
fully_shard:
  "*.down.weight": dp
when:
  "*.down":
    parameters:
      "*.{down,out}.weight": [..., tp]
