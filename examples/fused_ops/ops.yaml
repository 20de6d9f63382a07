- version: 1

- op: add_rms_norm
  description: Add the residual, and normalise the sum by its root mean square.
  args: (Tensor x, Tensor residual, Tensor weight, float epsilon = 1e-6)
  output: Tensor(out), Tensor(summed)
  torch_op: fused::add_rms_norm
  infer_meta:
    spmd_rule: b* d, b* d, d -> b* d, b* d; whole d
  backward: add_rms_norm_grad

- op: scaled_matmul
  description: A linear layer with a scale per 128 features of x and per 128 x 128 of weight.
  args: (Tensor x, Tensor weight, Tensor x_scale, Tensor weight_scale, Tensor bias)
  output: Tensor(out)
  torch_op: fused::scaled_matmul
  infer_meta:
    spmd_rule: >-
      m (k 128), (n 128) (k 128), m k, n k, (n 128) -> m (n 128);
      sum k; short n k; plus bias
  backward: scaled_matmul_grad

- op: linear_cross_entropy
  description: The summed cross entropy of the logits x @ weight.T, which are not kept.
  args: (Tensor x, Tensor weight, Tensor labels, int64_t ignore_index = -100)
  output: Tensor(loss)
  torch_op: fused::linear_cross_entropy
  infer_meta:
    spmd_rule: t* d, v d, t* -> (); sum t; whole d v
  backward: linear_cross_entropy_grad

- op: selective_scan
  description: Mamba's recurrence along the sequence, and the state that it ends in.
  args: (Tensor u, Tensor delta, Tensor a, Tensor b, Tensor c)
  output: Tensor(out), Tensor(state)
  torch_op: fused::selective_scan
  infer_meta:
    spmd_rule: b l d, b l d, d n, b l n, b l n -> b l d, b d n; whole l; sum n; linear u
  backward: selective_scan_grad
