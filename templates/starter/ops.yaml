# yaml-language-server: $schema=ops.schema.json
- version: 1

# A PyTorch operator and one line of notation: its reference and its gradient are PyTorch's.
- op: swiglu_linear
  description: The end of a gated feed-forward layer, (silu(gate) * up) @ weight.
  args: (Tensor gate, Tensor up, Tensor weight)
  output: Tensor(out)
  torch_op: custom::swiglu_linear
  infer_meta:
    spmd_rule: m k, m k, k n -> m n; sum k; linear up; linear weight

# The long way, which needs no framework: a rule in Python, a backward op and NumPy references.
- op: weighted_sum
  description: The sum of x along an axis, with one weight for each position on it.
  args: (Tensor x, Tensor weight, int axis = -1)
  output: Tensor(out)
  infer_meta:
    spmd_rule: WeightedSumInferSpmd
  backward: weighted_sum_grad
