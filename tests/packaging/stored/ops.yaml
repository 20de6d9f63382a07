- version: 1

- op: weighted_sum
  description: A rule in Python.
  args: (Tensor x, Tensor weight, int axis = -1)
  output: Tensor(out)
  infer_meta:
    spmd_rule: WeightedSumInferSpmd
  backward: weighted_sum_grad

- op: scores
  description: A rule in notation.
  args: (Tensor x, Tensor keys)
  output: Tensor(out)
  infer_meta:
    spmd_rule: m d, n d -> m n; sum d; linear x; linear keys
  backward: scores_grad

- op: joined
  description: A built-in rule.
  args: (Tensor[] x, Scalar axis = 0)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ConcatInferSpmd

- op: whitened
  description: No rule, and a required argument after an optional one.
  args: (Tensor mean, Tensor x, float epsilon = 1e-5)
  output: Tensor(out)
  optional: mean
  infer_meta:
    func: UnchangedInferMeta
    param: [x]
