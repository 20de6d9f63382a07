# Ops that between them ask for all that a rule can ask of a framework.
- op: split_heads
  args: (Tensor x, int heads)
  output: Tensor(out)
  torch_op: cases::split_heads
  infer_meta: {spmd_rule: "s (heads d) -> heads s d; linear x"}

- op: row_max
  args: (Tensor x)
  output: Tensor(out)
  torch_op: cases::row_max
  infer_meta: {spmd_rule: "m n -> m; max n"}

- op: row_mean
  args: (Tensor x)
  output: Tensor(out)
  torch_op: cases::row_mean
  infer_meta: {spmd_rule: "m n -> m; avg n; linear x"}

- op: row_product
  args: (Tensor x)
  output: Tensor(out)
  torch_op: cases::row_product
  infer_meta: {spmd_rule: "m n -> m; prod n"}

- op: any_large
  args: (Tensor x)
  output: Tensor(out)
  torch_op: cases::any_large
  infer_meta: {spmd_rule: "m n -> m; any n; dtype out bool"}

- op: affine
  args: (Tensor x, Tensor weight, Tensor bias)
  output: Tensor(out)
  optional: bias
  torch_op: cases::affine
  infer_meta: {spmd_rule: "... k, k n, n -> ... n; sum k; plus bias; linear x; linear weight"}

- op: gated
  args: (Tensor x, Tensor gate)
  output: Tensor(out), Tensor(doubled)
  torch_op: cases::gated
  infer_meta: {spmd_rule: "t h, t -> t h, t; independent doubled of h"}

- op: scale_each
  args: (Tensor[] xs, Tensor scale)
  output: Tensor[](outs){xs.size()}
  torch_op: cases::scale_each
  infer_meta: {spmd_rule: "a*, () -> a*; each a"}

- op: summed
  args: (Tensor x, int axis, bool keepdim = false)
  output: Tensor(out)
  torch_op: aten::sum.dim_IntList
  infer_meta: {spmd_rule: "a* n[axis] b* -> a* 1?keepdim b*; sum n; linear x"}

- op: viewed
  args: (Tensor x, IntArray shape)
  output: Tensor(out)
  torch_op: aten::view
  infer_meta: {spmd_rule: ReshapeInferSpmd}

- op: lookup
  args: (Tensor weight, Tensor ids, int64_t start_index = 0)
  output: Tensor(out)
  torch_op: cases::lookup
  infer_meta: {spmd_rule: CEmbeddingInferSpmd}

- op: label_loss
  args: (Tensor logits, Tensor labels)
  output: Tensor(out)
  torch_op: cases::label_loss
  infer_meta: {spmd_rule: LabelLossInferSpmd}

- op: scale_columns
  args: (Tensor x, Tensor scale, Tensor like)
  output: Tensor(out)
  torch_op: cases::scale_columns
  infer_meta: {spmd_rule: ScaleColumnsInferSpmd}
  backward: scale_columns_grad

- backward_op: scale_columns_grad
  forward: scale_columns (Tensor x, Tensor scale, Tensor like) -> Tensor(out)
  args: (Tensor x, Tensor scale, Tensor like, Tensor out_grad)
  output: Tensor(x_grad), Tensor(scale_grad)
  torch_op: cases::scale_columns_grad
  infer_meta: {spmd_rule: ScaleColumnsGradInferSpmd}

- op: jitter
  args: (Tensor x)
  output: Tensor(out)
  torch_op: cases::jitter
  infer_meta: {spmd_rule: JitterInferSpmd}

- op: running_total
  args: (Tensor x)
  output: Tensor(out)
  torch_op: cases::running_total
