- version: 1

- backward_op: weighted_sum_grad
  forward: weighted_sum (Tensor x, Tensor weight, int axis) -> Tensor(out)
  args: (Tensor x, Tensor weight, Tensor out_grad, int axis = -1)
  output: Tensor(x_grad), Tensor(weight_grad)
  infer_meta:
    spmd_rule: WeightedSumGradInferSpmd

- backward_op: scores_grad
  forward: scores (Tensor x, Tensor keys) -> Tensor(out)
  args: (Tensor x, Tensor keys, Tensor out_grad)
  output: Tensor(x_grad), Tensor(keys_grad)
