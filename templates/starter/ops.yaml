# yaml-language-server: $schema=ops.schema.json
- version: 1

- op: weighted_sum
  description: The sum of x along an axis, with one weight for each position on it.
  args: (Tensor x, Tensor weight, int axis = -1)
  output: Tensor(out)
  infer_meta:
    spmd_rule: WeightedSumInferSpmd
  backward: weighted_sum_grad
