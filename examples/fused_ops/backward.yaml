# Each gradient here is a PyTorch operator of its own. It takes its rule from its forward op.
- version: 1

- backward_op: add_rms_norm_grad
  forward: >-
    add_rms_norm (Tensor x, Tensor residual, Tensor weight, float epsilon)
    -> Tensor(out), Tensor(summed)
  args: (Tensor summed, Tensor weight, Tensor out_grad, Tensor summed_grad, float epsilon)
  output: Tensor(x_grad), Tensor(residual_grad), Tensor(weight_grad)
  torch_op: fused::add_rms_norm_grad

- backward_op: scaled_matmul_grad
  forward: >-
    scaled_matmul (Tensor x, Tensor weight, Tensor x_scale, Tensor weight_scale, Tensor bias)
    -> Tensor(out)
  args: (Tensor x, Tensor weight, Tensor x_scale, Tensor weight_scale, Tensor out_grad)
  output: >-
    Tensor(x_grad), Tensor(weight_grad), Tensor(x_scale_grad), Tensor(weight_scale_grad),
    Tensor(bias_grad)
  torch_op: fused::scaled_matmul_grad

- backward_op: linear_cross_entropy_grad
  forward: >-
    linear_cross_entropy (Tensor x, Tensor weight, Tensor labels, int64_t ignore_index)
    -> Tensor(loss)
  args: (Tensor x, Tensor weight, Tensor labels, Tensor loss_grad, int64_t ignore_index)
  output: Tensor(x_grad), Tensor(weight_grad)
  torch_op: fused::linear_cross_entropy_grad

- backward_op: selective_scan_grad
  forward: >-
    selective_scan (Tensor u, Tensor delta, Tensor a, Tensor b, Tensor c)
    -> Tensor(out), Tensor(state)
  args: (Tensor u, Tensor delta, Tensor a, Tensor b, Tensor c, Tensor out_grad, Tensor state_grad)
  output: Tensor(u_grad), Tensor(delta_grad), Tensor(a_grad), Tensor(b_grad), Tensor(c_grad)
  torch_op: fused::selective_scan_grad
