# The gradients of the ops in ops.yaml. After an edit, run `make generate`.
# A tensor takes its role from its name on the `forward` line; `no_need_buffer` lists those of
# which only the shape is read.

# Elementwise, one operand

- backward_op: abs_grad
  forward: abs (Tensor x) -> Tensor(out)
  args: (Tensor x, Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: acos_grad
  forward: acos (Tensor x) -> Tensor(out)
  args: (Tensor x, Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: acosh_grad
  forward: acosh (Tensor x) -> Tensor(out)
  args: (Tensor x, Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: asin_grad
  forward: asin (Tensor x) -> Tensor(out)
  args: (Tensor x, Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: asinh_grad
  forward: asinh (Tensor x) -> Tensor(out)
  args: (Tensor x, Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: assign_grad
  forward: assign (Tensor x) -> Tensor(out)
  args: (Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: AssignGradInferSpmd

- backward_op: atan_grad
  forward: atan (Tensor x) -> Tensor(out)
  args: (Tensor x, Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: atanh_grad
  forward: atanh (Tensor x) -> Tensor(out)
  args: (Tensor x, Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: cast_grad
  forward: cast (Tensor x, DataType dtype) -> Tensor(out)
  args: (Tensor x, Tensor out_grad)
  output: Tensor(x_grad)
  no_need_buffer: x
  infer_meta:
    spmd_rule: CastGradInferSpmd

- backward_op: ceil_grad
  forward: ceil (Tensor x) -> Tensor(out)
  args: (Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: clip_grad
  forward: clip (Tensor x, Scalar(float) min, Scalar(float) max) -> Tensor(out)
  args: (Tensor x, Tensor out_grad, Scalar min, Scalar max)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ClipGradInferSpmd

- backward_op: conj_grad
  forward: conj (Tensor x) -> Tensor(out)
  args: (Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: AssignGradInferSpmd

- backward_op: cos_grad
  forward: cos (Tensor x) -> Tensor(out)
  args: (Tensor x, Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: cosh_grad
  forward: cosh (Tensor x) -> Tensor(out)
  args: (Tensor x, Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: digamma_grad
  forward: digamma (Tensor x) -> Tensor(out)
  args: (Tensor x, Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: div_scale_grad
  forward: div_scale (Tensor x, Scalar scale) -> Tensor(out)
  args: (Tensor out_grad, Scalar scale = 1.0)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: DivScaleGradInferSpmd

- backward_op: erf_grad
  forward: erf (Tensor x) -> Tensor(out)
  args: (Tensor x, Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: erfinv_grad
  forward: erfinv (Tensor x) -> Tensor(out)
  args: (Tensor out, Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: exp_grad
  forward: exp (Tensor x) -> Tensor(out)
  args: (Tensor out, Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: expm1_grad
  forward: expm1 (Tensor x) -> Tensor(out)
  args: (Tensor out, Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: floor_grad
  forward: floor (Tensor x) -> Tensor(out)
  args: (Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: lgamma_grad
  forward: lgamma (Tensor x) -> Tensor(out)
  args: (Tensor x, Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: log_grad
  forward: log (Tensor x) -> Tensor(out)
  args: (Tensor x, Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: log10_grad
  forward: log10 (Tensor x) -> Tensor(out)
  args: (Tensor x, Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: log1p_grad
  forward: log1p (Tensor x) -> Tensor(out)
  args: (Tensor x, Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: log2_grad
  forward: log2 (Tensor x) -> Tensor(out)
  args: (Tensor x, Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: logit_grad
  forward: logit (Tensor x, float eps) -> Tensor(out)
  args: (Tensor x, Tensor out_grad, float eps = 1e-6)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: LogitGradInfoSpmd

- backward_op: pow_grad
  forward: pow (Tensor x, Scalar y) -> Tensor(out)
  args: (Tensor x, Tensor out_grad, Scalar y = 1.0)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: PowGradInferSpmd

- backward_op: reciprocal_grad
  forward: reciprocal (Tensor x) -> Tensor(out)
  args: (Tensor out, Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: round_grad
  forward: round (Tensor x, int decimals) -> Tensor(out)
  args: (Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: rsqrt_grad
  forward: rsqrt (Tensor x) -> Tensor(out)
  args: (Tensor out, Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: scale_grad
  forward: scale (Tensor x, Scalar scale, Scalar bias, bool bias_after_scale) -> Tensor(out)
  args: (Tensor out_grad, Scalar scale = 1.0)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ScaleGradInferSpmd

- backward_op: sign_grad
  forward: sign (Tensor x) -> Tensor(out)
  args: (Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: sin_grad
  forward: sin (Tensor x) -> Tensor(out)
  args: (Tensor x, Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: sinh_grad
  forward: sinh (Tensor x) -> Tensor(out)
  args: (Tensor x, Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: sqrt_grad
  forward: sqrt (Tensor x) -> Tensor(out)
  args: (Tensor out, Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: square_grad
  forward: square (Tensor x) -> Tensor(out)
  args: (Tensor x, Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: tan_grad
  forward: tan (Tensor x) -> Tensor(out)
  args: (Tensor x, Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: trunc_grad
  forward: trunc (Tensor input) -> Tensor(out)
  args: (Tensor out_grad)
  output: Tensor(input_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

# Activations

- backward_op: celu_grad
  forward: celu (Tensor x, float alpha) -> Tensor(out)
  args: (Tensor x, Tensor out_grad, float alpha = 1.0)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: CeluGradInfoSpmd

- backward_op: elu_grad
  forward: elu (Tensor x, float alpha) -> Tensor(out)
  args: (Tensor x, Tensor out, Tensor out_grad, float alpha = 1.0)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: EluGradInfoSpmd

- backward_op: gelu_grad
  forward: gelu (Tensor x, bool approximate) -> Tensor(out)
  args: (Tensor x, Tensor out_grad, bool approximate = false)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: GeluGradInferSpmd

- backward_op: hardshrink_grad
  forward: hardshrink (Tensor x, float threshold) -> Tensor(out)
  args: (Tensor x, Tensor out_grad, float threshold = 0.5)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: hardsigmoid_grad
  forward: hardsigmoid (Tensor x, float slope, float offset) -> Tensor(out)
  args: (Tensor out, Tensor out_grad, float slope = 0.2, float offset = 0.5)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: hardswish_grad
  forward: hardswish (Tensor x) -> Tensor(out)
  args: (Tensor x, Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: hardtanh_grad
  forward: hardtanh (Tensor x, float t_min, float t_max) -> Tensor(out)
  args: (Tensor x, Tensor out_grad, float t_min = 0, float t_max = 24)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: leaky_relu_grad
  forward: leaky_relu (Tensor x, float negative_slope) -> Tensor(out)
  args: (Tensor x, Tensor out_grad, float negative_slope = 0.02)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: logsigmoid_grad
  forward: logsigmoid (Tensor x) -> Tensor(out)
  args: (Tensor x, Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: mish_grad
  forward: mish (Tensor x, float lambda) -> Tensor(out)
  args: (Tensor x, Tensor out_grad, float lambda = 20.0)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: MishGradInfoSpmd

- backward_op: relu_grad
  forward: relu (Tensor x) -> Tensor(out)
  args: (Tensor out, Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: relu6_grad
  forward: relu6 (Tensor x) -> Tensor(out)
  args: (Tensor out, Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: selu_grad
  forward: selu (Tensor x, float scale, float alpha) -> Tensor(out)
  args: (Tensor out, Tensor out_grad, float scale = 1.0507009873554805,
    float alpha = 1.6732632423543772)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: SeluGradInfoSpmd

- backward_op: sigmoid_grad
  forward: sigmoid (Tensor x) -> Tensor(out)
  args: (Tensor out, Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: silu_grad
  forward: silu (Tensor x) -> Tensor(out)
  args: (Tensor x, Tensor out, Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: softplus_grad
  forward: softplus (Tensor x, float beta, float threshold) -> Tensor(out)
  args: (Tensor x, Tensor out_grad, float beta = 1.0, float threshold = 20.0)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: SoftplusGradInfoSpmd

- backward_op: softshrink_grad
  forward: softshrink (Tensor x, float threshold) -> Tensor(out)
  args: (Tensor x, Tensor out_grad, float threshold = 0.5)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: SoftshrinkGradInfoSpmd

- backward_op: softsign_grad
  forward: softsign (Tensor x) -> Tensor(out)
  args: (Tensor x, Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: stanh_grad
  forward: stanh (Tensor x, float scale_a, float scale_b) -> Tensor(out)
  args: (Tensor x, Tensor out_grad, float scale_a = 0.67, float scale_b = 1.7159)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: StanhGradInfoSpmd

- backward_op: swiglu_grad
  forward: swiglu (Tensor x, Tensor y) -> Tensor(out)
  args: (Tensor x, Tensor y, Tensor out_grad)
  output: Tensor(x_grad), Tensor(y_grad)
  optional: y, y_grad
  infer_meta:
    spmd_rule: SwiGLUGradInferSpmd

- backward_op: swish_grad
  forward: swish (Tensor x) -> Tensor(out)
  args: (Tensor x, Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: tanh_grad
  forward: tanh (Tensor x) -> Tensor(out)
  args: (Tensor out, Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: tanh_shrink_grad
  forward: tanh_shrink (Tensor x) -> Tensor(out)
  args: (Tensor x, Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

- backward_op: thresholded_relu_grad
  forward: thresholded_relu (Tensor x, float threshold, float value) -> Tensor(out)
  args: (Tensor x, Tensor out_grad, float threshold = 1.0, float value = 0.0)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ThresholdedReluGradInfoSpmd

# Elementwise, several operands

- backward_op: add_grad
  forward: add (Tensor x, Tensor y) -> Tensor(out)
  args: (Tensor x, Tensor y, Tensor out_grad, int axis = -1)
  output: Tensor(x_grad), Tensor(y_grad)
  no_need_buffer: x, y
  infer_meta:
    spmd_rule: ElementwiseBinaryGradInferSpmd

- backward_op: add_n_grad
  forward: add_n (Tensor[] inputs) -> Tensor(out)
  args: (Tensor[] inputs, Tensor out_grad)
  output: Tensor[](inputs_grad){inputs.size()}
  no_need_buffer: inputs
  infer_meta:
    spmd_rule: AddNGradInferSpmd

- backward_op: atan2_grad
  forward: atan2 (Tensor x, Tensor y) -> Tensor(out)
  args: (Tensor x, Tensor y, Tensor out_grad)
  output: Tensor(x_grad), Tensor(y_grad)
  infer_meta:
    spmd_rule: ElementwiseBinaryGradInferSpmd

- backward_op: divide_grad
  forward: divide (Tensor x, Tensor y) -> Tensor(out)
  args: (Tensor x, Tensor y, Tensor out, Tensor out_grad, int axis = -1)
  output: Tensor(x_grad), Tensor(y_grad)
  no_need_buffer: x
  infer_meta:
    spmd_rule: ElementwiseBinaryGradInferSpmd

- backward_op: elementwise_pow_grad
  forward: elementwise_pow (Tensor x, Tensor y) -> Tensor(out)
  args: (Tensor x, Tensor y, Tensor out_grad)
  output: Tensor(x_grad), Tensor(y_grad)
  infer_meta:
    spmd_rule: ElementwiseBinaryGradInferSpmd

- backward_op: fmax_grad
  forward: fmax (Tensor x, Tensor y) -> Tensor(out)
  args: (Tensor x, Tensor y, Tensor out_grad)
  output: Tensor(x_grad), Tensor(y_grad)
  infer_meta:
    spmd_rule: ElementwiseBinaryGradInferSpmd

- backward_op: fmin_grad
  forward: fmin (Tensor x, Tensor y) -> Tensor(out)
  args: (Tensor x, Tensor y, Tensor out_grad)
  output: Tensor(x_grad), Tensor(y_grad)
  infer_meta:
    spmd_rule: ElementwiseBinaryGradInferSpmd

- backward_op: heaviside_grad
  forward: heaviside (Tensor x, Tensor y) -> Tensor(out)
  args: (Tensor x, Tensor y, Tensor out_grad)
  output: Tensor(x_grad), Tensor(y_grad)
  infer_meta:
    spmd_rule: ElementwiseBinaryGradInferSpmd

- backward_op: maximum_grad
  forward: maximum (Tensor x, Tensor y) -> Tensor(out)
  args: (Tensor x, Tensor y, Tensor out_grad)
  output: Tensor(x_grad), Tensor(y_grad)
  infer_meta:
    spmd_rule: ElementwiseBinaryGradInferSpmd

- backward_op: minimum_grad
  forward: minimum (Tensor x, Tensor y) -> Tensor(out)
  args: (Tensor x, Tensor y, Tensor out_grad)
  output: Tensor(x_grad), Tensor(y_grad)
  infer_meta:
    spmd_rule: ElementwiseBinaryGradInferSpmd

- backward_op: multiply_grad
  forward: multiply (Tensor x, Tensor y) -> Tensor(out)
  args: (Tensor x, Tensor y, Tensor out_grad, int axis = -1)
  output: Tensor(x_grad), Tensor(y_grad)
  infer_meta:
    spmd_rule: ElementwiseBinaryGradInferSpmd

- backward_op: remainder_grad
  forward: remainder (Tensor x, Tensor y) -> Tensor(out)
  args: (Tensor x, Tensor y, Tensor out_grad)
  output: Tensor(x_grad), Tensor(y_grad)
  infer_meta:
    spmd_rule: ElementwiseBinaryGradInferSpmd

- backward_op: subtract_grad
  forward: subtract (Tensor x, Tensor y) -> Tensor(out)
  args: (Tensor x, Tensor y, Tensor out_grad, int axis = -1)
  output: Tensor(x_grad), Tensor(y_grad)
  no_need_buffer: x, y
  infer_meta:
    spmd_rule: ElementwiseBinaryGradInferSpmd

- backward_op: where_grad
  forward: where (Tensor condition, Tensor x, Tensor y) -> Tensor(out)
  args: (Tensor condition, Tensor x, Tensor y, Tensor out_grad)
  output: Tensor(x_grad), Tensor(y_grad)
  no_need_buffer: x, y
  infer_meta:
    spmd_rule: WhereGradInferSpmd

# Random

- backward_op: dropout_grad
  forward: dropout (Tensor x, Tensor seed_tensor, Scalar p, bool is_test, str mode, int seed,
    bool fix_seed) -> Tensor(out), Tensor(mask)
  args: (Tensor mask, Tensor out_grad, Scalar p = 0.5, bool is_test = false,
    str mode = "upscale_in_train")
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: DropoutBwdInferSpmd

- backward_op: fused_dropout_add_grad
  forward: fused_dropout_add (Tensor x, Tensor y, Tensor seed_tensor, Scalar p, bool is_test,
    str mode, int seed, bool fix_seed) -> Tensor(out), Tensor(seed_offset)
  args: (Tensor seed_offset, Tensor out_grad, Scalar p = 0.5, bool is_test = false,
    str mode = "upscale_in_train", bool fix_seed = false)
  output: Tensor(x_grad), Tensor(y_grad)
  infer_meta:
    spmd_rule: FusedDropoutAddGradInferSpmd

- backward_op: poisson_grad
  forward: poisson (Tensor x) -> Tensor(out)
  args: (Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ElementwiseUnaryGradInferSpmd

# Creation

- backward_op: fill_grad
  forward: fill (Tensor x, Scalar(double) value) -> Tensor(out)
  args: (Tensor out_grad, Scalar value = 0)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: FillGradInferSpmd

# Matrix products and linear algebra

- backward_op: bmm_grad
  forward: bmm (Tensor x, Tensor y) -> Tensor(out)
  args: (Tensor x, Tensor y, Tensor out_grad)
  output: Tensor(x_grad), Tensor(y_grad)
  infer_meta:
    spmd_rule: BmmGradInferSpmd

- backward_op: cholesky_grad
  forward: cholesky (Tensor x, bool upper) -> Tensor(out)
  args: (Tensor out, Tensor out_grad, bool upper = false)
  output: Tensor(x_grad)

- backward_op: einsum_grad
  forward: einsum (Tensor[] x, str equation) -> Tensor(out), Tensor[](inner_cache), Tensor[](xshape)
  args: (Tensor[] x, Tensor[] inner_cache, Tensor out_grad, str equation)
  output: Tensor[](x_grad){x.size()}
  optional: inner_cache
  no_need_buffer: inner_cache
  infer_meta:
    spmd_rule: EinsumGradInferSpmd

- backward_op: fused_gemm_epilogue_grad
  forward: fused_gemm_epilogue (Tensor x, Tensor y, Tensor bias, bool trans_x, bool trans_y,
    str activation) -> Tensor(out), Tensor(reserve_space)
  args: (Tensor x, Tensor y, Tensor reserve_space, Tensor out_grad, bool trans_x = false,
    bool trans_y = false, str activation = "none")
  output: Tensor(x_grad), Tensor(y_grad), Tensor(bias_grad)
  optional: reserve_space
  infer_meta:
    spmd_rule: FusedGemmEpilogueGradInferSpmd

- backward_op: inverse_grad
  forward: inverse (Tensor x) -> Tensor(out)
  args: (Tensor out, Tensor out_grad)
  output: Tensor(x_grad)

- backward_op: linear_v2_grad
  forward: linear_v2 (Tensor input, Tensor weight, Tensor bias, bool transpose_weight) ->
    Tensor(out)
  args: (Tensor input, Tensor weight, Tensor bias, Tensor out_grad, bool transpose_weight = false)
  output: Tensor(input_grad), Tensor(weight_grad), Tensor(bias_grad)
  no_need_buffer: bias
  infer_meta:
    spmd_rule: LinearV2GradInferSpmd

- backward_op: matmul_grad
  forward: matmul (Tensor x, Tensor y, bool transpose_x, bool transpose_y) -> Tensor(out)
  args: (Tensor x, Tensor y, Tensor out_grad, bool transpose_x = false, bool transpose_y = false)
  output: Tensor(x_grad), Tensor(y_grad)
  infer_meta:
    spmd_rule: MatmulGradInferSpmd

# Reductions

- backward_op: amax_grad
  forward: amax (Tensor x, int64_t[] axis, bool keepdim) -> Tensor(out)
  args: (Tensor x, Tensor out, Tensor out_grad, int64_t[] axis = {}, bool keepdim = false,
    bool reduce_all = false)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ReductionGradInferSpmd

- backward_op: amin_grad
  forward: amin (Tensor x, int64_t[] axis, bool keepdim) -> Tensor(out)
  args: (Tensor x, Tensor out, Tensor out_grad, int64_t[] axis = {}, bool keepdim = false,
    bool reduce_all = false)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ReductionGradInferSpmd

- backward_op: frobenius_norm_grad
  forward: frobenius_norm (Tensor x, IntArray axis, bool keep_dim, bool reduce_all) -> Tensor(out)
  args: (Tensor x, Tensor out, Tensor out_grad, IntArray axis = {}, bool keep_dim = false,
    bool reduce_all = false)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ReductionGradInferSpmd

- backward_op: logsumexp_grad
  forward: logsumexp (Tensor x, int[] axis, bool keepdim, bool reduce_all) -> Tensor(out)
  args: (Tensor x, Tensor out, Tensor out_grad, int[] axis = {0}, bool keepdim = false,
    bool reduce_all = false)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: LogSumExpGradInferSpmd

- backward_op: max_grad
  forward: max (Tensor x, IntArray axis, bool keepdim) -> Tensor(out)
  args: (Tensor x, Tensor out, Tensor out_grad, IntArray axis = {}, bool keepdim = false,
    bool reduce_all = false)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ReductionGradInferSpmd

- backward_op: mean_grad
  forward: mean (Tensor x, IntArray axis, bool keepdim) -> Tensor(out)
  args: (Tensor x, Tensor out_grad, IntArray axis = {}, bool keepdim = false,
    bool reduce_all = false)
  output: Tensor(x_grad)
  no_need_buffer: x
  infer_meta:
    spmd_rule: ReductionGradInferSpmd

- backward_op: mean_all_grad
  forward: mean_all (Tensor x) -> Tensor(out)
  args: (Tensor x, Tensor out_grad)
  output: Tensor(x_grad)
  no_need_buffer: x
  infer_meta:
    spmd_rule: MeanAllGradInferSpmd

- backward_op: min_grad
  forward: min (Tensor x, IntArray axis, bool keepdim) -> Tensor(out)
  args: (Tensor x, Tensor out, Tensor out_grad, IntArray axis = {}, bool keepdim = false,
    bool reduce_all = false)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ReductionGradInferSpmd

- backward_op: nansum_grad
  forward: nansum (Tensor x, IntArray axis, DataType dtype, bool keepdim) -> Tensor(out)
  args: (Tensor x, Tensor out_grad, IntArray axis = {}, bool keepdim = false,
    bool reduce_all = false)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ReductionGradInferSpmd

- backward_op: p_norm_grad
  forward: p_norm (Tensor x, float porder, int axis, float epsilon, bool keepdim, bool asvector) ->
    Tensor(out)
  args: (Tensor x, Tensor out, Tensor out_grad, float porder = 2, int axis = -1,
    float epsilon = 1e-12, bool keepdim = false, bool asvector = false)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: PNormGradInferSpmd

- backward_op: prod_grad
  forward: prod (Tensor x, IntArray axis, bool keepdim, bool reduce_all) -> Tensor(out)
  args: (Tensor x, Tensor out, Tensor out_grad, IntArray axis = {}, bool keepdim = false,
    bool reduce_all = false)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: ReductionGradInferSpmd

- backward_op: squared_l2_norm_grad
  forward: squared_l2_norm (Tensor x) -> Tensor(out)
  args: (Tensor x, Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: SquaredL2NormGradInferSpmd

- backward_op: sum_grad
  forward: sum (Tensor x, IntArray axis, DataType dtype, bool keepdim) -> Tensor(out)
  args: (Tensor x, Tensor out_grad, IntArray axis = {}, bool keepdim = false,
    bool reduce_all = false)
  output: Tensor(x_grad)
  no_need_buffer: x
  infer_meta:
    spmd_rule: ReductionGradInferSpmd

# Searching, sorting and scans

- backward_op: argsort_grad
  forward: argsort (Tensor x, int axis, bool descending, bool stable) -> Tensor(out),
    Tensor(indices)
  args: (Tensor indices, Tensor x, Tensor out_grad, int axis = -1, bool descending = false,
    bool stable = false)
  output: Tensor(x_grad)
  no_need_buffer: x
  infer_meta:
    spmd_rule: ArgSortGradInferSpmd

- backward_op: cummax_grad
  forward: cummax (Tensor x, int axis, DataType dtype) -> Tensor(out), Tensor(indices)
  args: (Tensor x, Tensor indices, Tensor out_grad, int axis = -1, DataType dtype = DataType::INT64)
  output: Tensor(x_grad)
  no_need_buffer: x
  infer_meta:
    spmd_rule: CummaxGradInferSpmd

- backward_op: cummin_grad
  forward: cummin (Tensor x, int axis, DataType dtype) -> Tensor(out), Tensor(indices)
  args: (Tensor x, Tensor indices, Tensor out_grad, int axis = -1, DataType dtype = DataType::INT64)
  output: Tensor(x_grad)
  no_need_buffer: x
  infer_meta:
    spmd_rule: CumminGradInferSpmd

- backward_op: cumsum_grad
  forward: cumsum (Tensor x, Scalar axis, bool flatten, bool exclusive, bool reverse) -> Tensor(out)
  args: (Tensor x, Tensor out_grad, Scalar axis = -1, bool flatten = false, bool exclusive = false,
    bool reverse = false)
  output: Tensor(x_grad)
  no_need_buffer: x
  infer_meta:
    spmd_rule: CumSumGradInferSpmd

- backward_op: linear_recurrence_grad
  forward: linear_recurrence (Tensor decay, Tensor x, int axis) -> Tensor(out)
  args: (Tensor decay, Tensor out, Tensor out_grad, int axis = -1)
  output: Tensor(decay_grad), Tensor(x_grad)
  infer_meta:
    spmd_rule: LinearRecurrenceGradInferSpmd

- backward_op: topk_grad
  forward: topk (Tensor x, Scalar(int) k, int axis, bool largest, bool sorted) -> Tensor(out),
    Tensor(indices)
  args: (Tensor x, Tensor indices, Tensor out_grad, Scalar k = 1, int axis = -1,
    bool largest = true, bool sorted = true)
  output: Tensor(x_grad)
  no_need_buffer: x
  infer_meta:
    spmd_rule: TopkGradInferSpmdDynamic

# Softmax and losses

- backward_op: c_softmax_with_cross_entropy_grad
  forward: c_softmax_with_cross_entropy (Tensor logits, Tensor label, int64_t ignore_index,
    int ring_id, int rank, int nranks) -> Tensor(softmax), Tensor(loss)
  args: (Tensor softmax, Tensor label, Tensor loss_grad, int64_t ignore_index = -100,
    int ring_id = 0, int rank = 0, int nranks = 0)
  output: Tensor(logits_grad)
  infer_meta:
    spmd_rule: CSoftmaxWithCrossEntropyGradSpmd

- backward_op: c_softmax_with_multi_label_cross_entropy_grad
  forward: c_softmax_with_multi_label_cross_entropy (Tensor logits, Tensor label,
    Tensor smooth_weight, int64_t ignore_index, bool sum_multi_label_loss, int ring_id, int rank,
    int nranks) -> Tensor(softmax), Tensor(loss)
  args: (Tensor softmax, Tensor label, Tensor smooth_weight, Tensor loss_grad,
    int64_t ignore_index = -100, bool sum_multi_label_loss = true, int ring_id = 0, int rank = 0,
    int nranks = 0)
  output: Tensor(logits_grad)
  infer_meta:
    spmd_rule: CSoftmaxWithMultiLabelCrossEntropyGradSpmd

- backward_op: cross_entropy_with_softmax_grad
  forward: cross_entropy_with_softmax (Tensor input, Tensor label, bool soft_label,
    bool use_softmax, bool numeric_stable_mode, int ignore_index, int axis) -> Tensor(softmax),
    Tensor(loss)
  args: (Tensor label, Tensor softmax, Tensor loss_grad, bool soft_label = false,
    bool use_softmax = true, bool numeric_stable_mode = true, int ignore_index = -100,
    int axis = -1)
  output: Tensor(input_grad)
  infer_meta:
    spmd_rule: CrossEntropyWithSoftmaxGradInferSpmd

- backward_op: label_smooth_grad
  forward: label_smooth (Tensor label, Tensor prior_dist, float epsilon) -> Tensor(out)
  args: (Tensor out_grad, float epsilon = 0.0)
  output: Tensor(label_grad)
  infer_meta:
    spmd_rule: LabelSmoothGradInferSpmd

- backward_op: log_softmax_grad
  forward: log_softmax (Tensor x, int axis) -> Tensor(out)
  args: (Tensor out, Tensor out_grad, int axis = -1)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: SoftmaxGradInferSpmd

- backward_op: softmax_grad
  forward: softmax (Tensor x, int axis) -> Tensor(out)
  args: (Tensor out, Tensor out_grad, int axis = -1)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: SoftmaxGradInferSpmd

# Normalisation

- backward_op: batch_norm_grad
  forward: batch_norm (Tensor x, Tensor mean, Tensor variance, Tensor scale, Tensor bias,
    bool is_test, float momentum, float epsilon, str data_format, bool use_global_stats,
    bool trainable_statistics) -> Tensor(out), Tensor(mean_out), Tensor(variance_out),
    Tensor(saved_mean), Tensor(saved_variance), Tensor(reserve_space)
  args: (Tensor x, Tensor scale, Tensor bias, Tensor mean_out, Tensor variance_out,
    Tensor saved_mean, Tensor saved_variance, Tensor reserve_space, Tensor out_grad,
    float momentum = 0.9, float epsilon = 1e-5, str data_format = "NCHW", bool is_test = false,
    bool use_global_stats = false, bool trainable_statistics = false)
  output: Tensor(x_grad), Tensor(scale_grad), Tensor(bias_grad)
  optional: scale, bias, mean_out, variance_out, reserve_space, scale_grad, bias_grad
  no_need_buffer: bias
  infer_meta:
    spmd_rule: BatchNormGradInferSpmd

- backward_op: fast_ln_grad
  forward: fast_ln (Tensor x, Tensor scale, Tensor bias, float epsilon) -> Tensor(y), Tensor(mean),
    Tensor(invvar)
  args: (Tensor x, Tensor scale, Tensor mean, Tensor invvar, Tensor y_grad, float epsilon = 1e-5)
  output: Tensor(x_grad), Tensor(scale_grad), Tensor(bias_grad)
  infer_meta:
    spmd_rule: FastLnGradInferSpmd

- backward_op: fused_rms_norm_grad
  forward: fused_rms_norm (Tensor x, Tensor scale, float epsilon) -> Tensor(out), Tensor(invvar)
  args: (Tensor x, Tensor scale, Tensor invvar, Tensor out_grad, float epsilon = 1e-6)
  output: Tensor(x_grad), Tensor(scale_grad)
  infer_meta:
    spmd_rule: RmsNormGradInferSpmd

- backward_op: group_norm_grad
  forward: group_norm (Tensor x, Tensor scale, Tensor bias, float epsilon, int groups,
    str data_format) -> Tensor(y), Tensor(mean), Tensor(variance)
  args: (Tensor x, Tensor scale, Tensor bias, Tensor y, Tensor mean, Tensor variance, Tensor y_grad,
    float epsilon = 1e-5, int groups = -1, str data_format = "NCHW")
  output: Tensor(x_grad), Tensor(scale_grad), Tensor(bias_grad)
  optional: scale, bias, scale_grad, bias_grad
  no_need_buffer: bias
  infer_meta:
    spmd_rule: GroupNormGradInferSpmd

- backward_op: instance_norm_grad
  forward: instance_norm (Tensor x, Tensor scale, Tensor bias, float epsilon) -> Tensor(y),
    Tensor(saved_mean), Tensor(saved_variance)
  args: (Tensor x, Tensor scale, Tensor bias, Tensor saved_mean, Tensor saved_variance,
    Tensor y_grad, float epsilon = 1e-5)
  output: Tensor(x_grad), Tensor(scale_grad), Tensor(bias_grad)
  optional: scale, bias, scale_grad, bias_grad
  no_need_buffer: bias
  infer_meta:
    spmd_rule: InstanceNormGradInferSpmd

- backward_op: layer_norm_grad
  forward: layer_norm (Tensor x, Tensor scale, Tensor bias, float epsilon, int begin_norm_axis) ->
    Tensor(out), Tensor(mean), Tensor(variance)
  args: (Tensor x, Tensor scale, Tensor bias, Tensor mean, Tensor variance, Tensor out_grad,
    float epsilon = 1e-5, int begin_norm_axis = 1)
  output: Tensor(x_grad), Tensor(scale_grad), Tensor(bias_grad)
  optional: scale, bias, scale_grad, bias_grad
  no_need_buffer: bias
  infer_meta:
    spmd_rule: LayerNormGradInferSpmd

- backward_op: native_batch_norm_grad
  forward: native_batch_norm (Tensor x, Tensor mean, Tensor variance, Tensor scale, Tensor bias,
    bool is_test, float momentum, float epsilon, str data_format, bool use_global_stats,
    bool trainable_statistics) -> Tensor(out), Tensor(mean_out), Tensor(variance_out),
    Tensor(saved_mean), Tensor(saved_variance), Tensor(reserve_space)
  args: (Tensor x, Tensor scale, Tensor bias, Tensor mean_out, Tensor variance_out,
    Tensor saved_mean, Tensor saved_variance, Tensor reserve_space, Tensor out_grad,
    float momentum = 0.9, float epsilon = 1e-5, str data_format = "NCHW", bool is_test = false,
    bool use_global_stats = false, bool trainable_statistics = false)
  output: Tensor(x_grad), Tensor(scale_grad), Tensor(bias_grad)
  optional: scale, bias, mean_out, variance_out, reserve_space, scale_grad, bias_grad
  no_need_buffer: bias
  infer_meta:
    spmd_rule: NativeBatchNormGradInferSpmd

- backward_op: native_layer_norm_grad
  forward: native_layer_norm (Tensor x, Tensor scale, Tensor bias, float epsilon,
    int begin_norm_axis) -> Tensor(out), Tensor(mean), Tensor(variance)
  args: (Tensor x, Tensor scale, Tensor bias, Tensor mean, Tensor variance, Tensor out_grad,
    float epsilon = 1e-5, int begin_norm_axis = 1)
  output: Tensor(x_grad), Tensor(scale_grad), Tensor(bias_grad)
  optional: scale, bias, scale_grad, bias_grad
  no_need_buffer: bias
  infer_meta:
    spmd_rule: NativeLayerNormGradInferSpmd

- backward_op: sync_batch_norm_grad
  forward: sync_batch_norm_ (Tensor x, Tensor mean, Tensor variance, Tensor scale, Tensor bias,
    bool is_test, float momentum, float epsilon, str data_format, bool use_global_stats,
    bool trainable_statistics) -> Tensor(out), Tensor(mean_out), Tensor(variance_out),
    Tensor(saved_mean), Tensor(saved_variance), Tensor(reserve_space)
  args: (Tensor x, Tensor scale, Tensor bias, Tensor saved_mean, Tensor saved_variance,
    Tensor reserve_space, Tensor out_grad, float momentum = 0.9, float epsilon = 1e-5,
    str data_format = "NCHW", bool is_test = false, bool use_global_stats = false,
    bool trainable_statistics = false)
  output: Tensor(x_grad), Tensor(scale_grad), Tensor(bias_grad)
  optional: reserve_space
  no_need_buffer: bias
  infer_meta:
    spmd_rule: BatchNormGradInferSpmd

# Reshaping

- backward_op: flatten_grad
  forward: flatten (Tensor x, int start_axis, int stop_axis) -> Tensor(out)
  args: (Tensor x, Tensor out_grad)
  output: Tensor(x_grad)
  no_need_buffer: x
  view: (out_grad -> x_grad)
  infer_meta:
    spmd_rule: FlattenGradInferSpmd

- backward_op: legacy_reshape_grad
  forward: legacy_reshape (Tensor x, IntArray shape) -> Tensor(out)
  args: (Tensor x, Tensor out_grad)
  output: Tensor(x_grad)
  no_need_buffer: x
  view: (out_grad -> x_grad)
  infer_meta:
    spmd_rule: ReshapeGradInferSpmd

- backward_op: reshape_grad
  forward: reshape (Tensor x, IntArray shape) -> Tensor(out)
  args: (Tensor x, Tensor out_grad)
  output: Tensor(x_grad)
  no_need_buffer: x
  view: (out_grad -> x_grad)
  infer_meta:
    spmd_rule: ReshapeGradInferSpmd

- backward_op: squeeze_grad
  forward: squeeze (Tensor x, IntArray axis) -> Tensor(out), Tensor(xshape)
  args: (Tensor xshape, Tensor out_grad, IntArray axis = {})
  output: Tensor(x_grad)
  no_need_buffer: xshape
  view: (out_grad -> x_grad)
  infer_meta:
    spmd_rule: SqueezeGradInferSpmd

- backward_op: unsqueeze_grad
  forward: unsqueeze (Tensor x, IntArray axis) -> Tensor(out), Tensor(xshape)
  args: (Tensor xshape, Tensor out_grad, IntArray axis = {})
  output: Tensor(x_grad)
  no_need_buffer: xshape
  view: (out_grad -> x_grad)
  infer_meta:
    spmd_rule: UnsqueezeGradInferSpmd

# Rearranging

- backward_op: expand_grad
  forward: expand (Tensor x, IntArray shape) -> Tensor(out)
  args: (Tensor x, Tensor out_grad, IntArray shape = {})
  output: Tensor(x_grad)
  no_need_buffer: x
  infer_meta:
    spmd_rule: ExpandGradInferSpmd

- backward_op: expand_as_grad
  forward: expand_as (Tensor x, Tensor y, int[] target_shape) -> Tensor(out)
  args: (Tensor x, Tensor out_grad, int[] target_shape = {})
  output: Tensor(x_grad)
  no_need_buffer: x
  infer_meta:
    spmd_rule: ExpandAsGradInferSpmd

- backward_op: flip_grad
  forward: flip (Tensor x, int[] axis) -> Tensor(out)
  args: (Tensor out_grad, int[] axis)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: FlipGradInferSpmd

- backward_op: pad_grad
  forward: pad (Tensor x, int[] paddings, Scalar pad_value) -> Tensor(out)
  args: (Tensor x, Tensor out_grad, int[] paddings, Scalar pad_value = 0.0)
  output: Tensor(x_grad)
  no_need_buffer: x
  infer_meta:
    spmd_rule: PadGradInferSpmdDynamic

- backward_op: roll_grad
  forward: roll (Tensor x, IntArray shifts, int64_t[] axis) -> Tensor(out)
  args: (Tensor x, Tensor out_grad, IntArray shifts = {}, int64_t[] axis = {})
  output: Tensor(x_grad)
  no_need_buffer: x
  infer_meta:
    spmd_rule: RollGradInferSpmdDynamic

- backward_op: tile_grad
  forward: tile (Tensor x, IntArray repeat_times) -> Tensor(out)
  args: (Tensor x, Tensor out_grad, IntArray repeat_times = {})
  output: Tensor(x_grad)
  no_need_buffer: x
  infer_meta:
    spmd_rule: TileGradInferSpmdDynamic

- backward_op: transpose_grad
  forward: transpose (Tensor x, int[] perm) -> Tensor(out)
  args: (Tensor out_grad, int[] perm)
  output: Tensor(x_grad)
  view: (out_grad -> x_grad)
  infer_meta:
    spmd_rule: TransposeGradInferSpmd

- backward_op: tril_grad
  forward: tril (Tensor x, int diagonal) -> Tensor(out)
  args: (Tensor out_grad, int diagonal = 0)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: TriuGradInferSpmd

- backward_op: tril_triu_grad
  forward: tril_triu (Tensor x, int diagonal, bool lower) -> Tensor(out)
  args: (Tensor out_grad, int diagonal = 0, bool lower = false)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: TrilTriuGradInferSpmd

- backward_op: triu_grad
  forward: triu (Tensor x, int diagonal) -> Tensor(out)
  args: (Tensor out_grad, int diagonal = 0)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: TriuGradInferSpmd

# Joining, splitting and slicing

- backward_op: concat_grad
  forward: concat (Tensor[] x, Scalar axis) -> Tensor(out)
  args: (Tensor[] x, Tensor out_grad, Scalar axis = 0)
  output: Tensor[](x_grad){x.size()}
  no_need_buffer: x
  infer_meta:
    spmd_rule: ConcatGradInferSpmdDynamic

- backward_op: slice_grad
  forward: slice (Tensor input, int64_t[] axes, IntArray starts, IntArray ends,
    int64_t[] infer_flags, int64_t[] decrease_axis) -> Tensor(out)
  args: (Tensor input, Tensor out_grad, int64_t[] axes, IntArray starts, IntArray ends,
    int64_t[] infer_flags = {}, int64_t[] decrease_axis = {})
  output: Tensor(input_grad)
  no_need_buffer: input
  infer_meta:
    spmd_rule: SliceGradInferSpmdDynamic

- backward_op: split_grad
  forward: split (Tensor x, IntArray sections, Scalar(int) axis) -> Tensor[](out)
  args: (Tensor[] out_grad, Scalar axis = 0)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: SplitGradInferSpmd

- backward_op: split_with_num_grad
  forward: split_with_num (Tensor x, int num, Scalar(int) axis) -> Tensor[](out)
  args: (Tensor[] out_grad, Scalar axis = 0)
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: SplitWithNumGradInferSpmd

- backward_op: stack_grad
  forward: stack (Tensor[] x, int axis) -> Tensor(out)
  args: (Tensor[] x, Tensor out_grad, int axis = 0)
  output: Tensor[](x_grad){x.size()}
  no_need_buffer: x
  infer_meta:
    spmd_rule: StackGradInferSpmd

- backward_op: strided_slice_grad
  forward: strided_slice (Tensor x, int[] axes, IntArray starts, IntArray ends, IntArray strides) ->
    Tensor(out)
  args: (Tensor x, Tensor out_grad, int[] axes, IntArray starts, IntArray ends, IntArray strides)
  output: Tensor(x_grad)
  no_need_buffer: x
  infer_meta:
    spmd_rule: StridedSliceGradInferSpmdDynamic

- backward_op: unbind_grad
  forward: unbind (Tensor input, int axis) -> Tensor[](out)
  args: (Tensor[] out_grad, int axis = 0)
  output: Tensor(input_grad)
  infer_meta:
    spmd_rule: UnbindGradInferSpmd

# Indexing

- backward_op: c_embedding_grad
  forward: c_embedding (Tensor weight, Tensor x, int64_t start_index, int64_t vocab_size) ->
    Tensor(out)
  args: (Tensor weight, Tensor x, Tensor out_grad, int64_t start_index = 0)
  output: Tensor(weight_grad)
  no_need_buffer: weight
  infer_meta:
    spmd_rule: CEmbeddingGradInferSpmd

- backward_op: embedding_grad
  forward: embedding (Tensor x, Tensor weight, int64_t padding_idx, bool sparse) -> Tensor(out)
  args: (Tensor x, Tensor weight, Tensor out_grad, int64_t padding_idx = -1, bool sparse = false)
  output: Tensor(weight_grad)
  no_need_buffer: weight
  infer_meta:
    spmd_rule: EmbeddingGradInferSpmd

- backward_op: gather_grad
  forward: gather (Tensor x, Tensor index, Scalar axis) -> Tensor(out)
  args: (Tensor x, Tensor index, Tensor out_grad, Scalar axis = 0)
  output: Tensor(x_grad)
  no_need_buffer: x
  infer_meta:
    spmd_rule: GatherGradInferSpmd

- backward_op: gather_nd_grad
  forward: gather_nd (Tensor x, Tensor index) -> Tensor(out)
  args: (Tensor x, Tensor index, Tensor out_grad)
  output: Tensor(x_grad)
  no_need_buffer: x
  infer_meta:
    spmd_rule: GatherNdGradInferSpmd

- backward_op: index_put_grad
  forward: index_put (Tensor x, Tensor[] indices, Tensor value, bool accumulate) -> Tensor(out)
  args: (Tensor x, Tensor[] indices, Tensor value, Tensor out_grad, bool accumulate = false)
  output: Tensor(x_grad), Tensor(value_grad)
  no_need_buffer: x, value
  infer_meta:
    spmd_rule: IndexPutGradInferSpmd

- backward_op: index_select_grad
  forward: index_select (Tensor x, Tensor index, int axis) -> Tensor(out)
  args: (Tensor x, Tensor index, Tensor out_grad, int axis = 0)
  output: Tensor(x_grad)
  no_need_buffer: x
  infer_meta:
    spmd_rule: IndexSelectGradInferSpmd

- backward_op: put_along_axis_grad
  forward: put_along_axis (Tensor arr, Tensor indices, Tensor values, int axis, str reduce,
    bool include_self) -> Tensor(out)
  args: (Tensor arr, Tensor indices, Tensor values, Tensor out, Tensor out_grad, int axis,
    str reduce = "assign", bool include_self = true)
  output: Tensor(arr_grad), Tensor(values_grad)
  infer_meta:
    spmd_rule: PutAlongAxisGradInferSpmd

- backward_op: scatter_grad
  forward: scatter (Tensor x, Tensor index, Tensor updates, bool overwrite) -> Tensor(out)
  args: (Tensor index, Tensor updates, Tensor out_grad, bool overwrite = true)
  output: Tensor(x_grad), Tensor(updates_grad)
  no_need_buffer: updates
  infer_meta:
    spmd_rule: ScatterGradInferSpmd

- backward_op: scatter_nd_add_grad
  forward: scatter_nd_add (Tensor x, Tensor index, Tensor updates) -> Tensor(out)
  args: (Tensor index, Tensor updates, Tensor out_grad)
  output: Tensor(x_grad), Tensor(updates_grad)
  no_need_buffer: updates
  infer_meta:
    spmd_rule: ScatterNdAddGradInferSpmd

- backward_op: take_along_axis_grad
  forward: take_along_axis (Tensor arr, Tensor indices, int axis) -> Tensor(out)
  args: (Tensor arr, Tensor indices, Tensor out_grad, int axis)
  output: Tensor(arr_grad)
  no_need_buffer: arr
  infer_meta:
    spmd_rule: TakeAlongAxisGradInferSpmd

# Convolution and pooling

- backward_op: conv2d_grad
  forward: conv2d (Tensor input, Tensor filter, int[] strides, int[] paddings,
    str padding_algorithm, int[] dilations, int groups, str data_format) -> Tensor(out)
  args: (Tensor input, Tensor filter, Tensor out_grad, int[] strides = {1, 1},
    int[] paddings = {0, 0}, str padding_algorithm = "EXPLICIT", int[] dilations = {1, 1},
    int groups = 1, str data_format = "NCHW")
  output: Tensor(input_grad), Tensor(filter_grad)
  infer_meta:
    spmd_rule: Conv2dGradInferSpmd

- backward_op: conv2d_transpose_grad
  forward: conv2d_transpose (Tensor x, Tensor filter, int[] strides, int[] paddings,
    int[] output_padding, IntArray output_size, str padding_algorithm, int groups, int[] dilations,
    str data_format) -> Tensor(out)
  args: (Tensor x, Tensor filter, Tensor out_grad, int[] strides = {1, 1}, int[] paddings = {0, 0},
    int[] output_padding = {}, IntArray output_size = {}, str padding_algorithm = "EXPLICIT",
    int groups = 1, int[] dilations = {1, 1}, str data_format = "NCHW")
  output: Tensor(x_grad), Tensor(filter_grad)
  infer_meta:
    spmd_rule: Conv2dTransposeGradInferSpmd

- backward_op: conv3d_grad
  forward: conv3d (Tensor input, Tensor filter, int[] strides, int[] paddings,
    str padding_algorithm, int groups, int[] dilations, str data_format) -> Tensor(out)
  args: (Tensor input, Tensor filter, Tensor out_grad, int[] strides = {1, 1, 1},
    int[] paddings = {0, 0, 0}, str padding_algorithm = "EXPLICIT", int groups = 1,
    int[] dilations = {1, 1, 1}, str data_format = "NCDHW")
  output: Tensor(input_grad), Tensor(filter_grad)
  infer_meta:
    spmd_rule: Conv3dGradInferSpmd

- backward_op: depthwise_conv2d_grad
  forward: depthwise_conv2d (Tensor input, Tensor filter, int[] strides, int[] paddings,
    str padding_algorithm, int groups, int[] dilations, str data_format) -> Tensor(out)
  args: (Tensor input, Tensor filter, Tensor out_grad, int[] strides = {1, 1},
    int[] paddings = {0, 0}, str padding_algorithm = "EXPLICIT", int groups = 1,
    int[] dilations = {1, 1}, str data_format = "NCHW")
  output: Tensor(input_grad), Tensor(filter_grad)
  infer_meta:
    spmd_rule: DepthwiseConv2dGradInferSpmd

- backward_op: pool2d_grad
  forward: pool2d (Tensor x, IntArray kernel_size, int[] strides, int[] paddings, bool ceil_mode,
    bool exclusive, str data_format, str pooling_type, bool global_pooling, bool adaptive,
    str padding_algorithm) -> Tensor(out)
  args: (Tensor x, Tensor out, Tensor out_grad, IntArray kernel_size, int[] strides = {1, 1},
    int[] paddings = {0, 0}, bool ceil_mode = false, bool exclusive = true,
    str data_format = "NCHW", str pooling_type = "max", bool global_pooling = false,
    bool adaptive = false, str padding_algorithm = "EXPLICIT")
  output: Tensor(x_grad)
  infer_meta:
    spmd_rule: Pool2dGradInferSpmd

- backward_op: roi_align_grad
  forward: roi_align (Tensor x, Tensor boxes, Tensor boxes_num, int pooled_height, int pooled_width,
    float spatial_scale, int sampling_ratio, bool aligned) -> Tensor(out)
  args: (Tensor x, Tensor boxes, Tensor boxes_num, Tensor out_grad, int pooled_height = 1,
    int pooled_width = 1, float spatial_scale = 1.0, int sampling_ratio = -1, bool aligned = false)
  output: Tensor(x_grad)
  optional: boxes_num
  no_need_buffer: x
  infer_meta:
    spmd_rule: RoiAlignGradInferSpmd

# Attention

- backward_op: flash_attn_grad
  forward: flash_attn (Tensor q, Tensor k, Tensor v, Tensor fixed_seed_offset, Tensor attn_mask,
    float dropout, bool causal, bool return_softmax, bool is_test, str rng_name) -> Tensor(out),
    Tensor(softmax), Tensor(softmax_lse), Tensor(seed_offset)
  args: (Tensor q, Tensor k, Tensor v, Tensor out, Tensor softmax_lse, Tensor seed_offset,
    Tensor attn_mask, Tensor out_grad, float dropout = 0.0, bool causal = false)
  output: Tensor(q_grad), Tensor(k_grad), Tensor(v_grad)
  optional: attn_mask
  infer_meta:
    spmd_rule: FlashAttGradInferSpmd

- backward_op: flashmask_attention_grad
  forward: flashmask_attention (Tensor q, Tensor k, Tensor v, Tensor startend_row_indices,
    Tensor fixed_seed_offset, float dropout, bool causal, bool return_softmax, bool is_test,
    str rng_name) -> Tensor(out), Tensor(softmax), Tensor(softmax_lse), Tensor(seed_offset)
  args: (Tensor q, Tensor k, Tensor v, Tensor startend_row_indices, Tensor out, Tensor softmax_lse,
    Tensor seed_offset, Tensor out_grad, float dropout = 0.0, bool causal = false)
  output: Tensor(q_grad), Tensor(k_grad), Tensor(v_grad)
  infer_meta:
    spmd_rule: FlashMaskGradInferSpmd

- backward_op: fused_rotary_position_embedding_grad
  forward: fused_rotary_position_embedding (Tensor q, Tensor k, Tensor v, Tensor sin, Tensor cos,
    Tensor position_ids, bool use_neox_rotary_style, bool time_major, float rotary_emb_base) ->
    Tensor(out_q), Tensor(out_k), Tensor(out_v)
  args: (Tensor sin, Tensor cos, Tensor position_ids, Tensor out_q_grad, Tensor out_k_grad,
    Tensor out_v_grad, bool use_neox_rotary_style = true, bool time_major = false,
    float rotary_emb_base = 10000.0)
  output: Tensor(q_grad), Tensor(k_grad), Tensor(v_grad)
  optional: sin, cos, position_ids, out_k_grad, out_v_grad, k_grad, v_grad
  infer_meta:
    spmd_rule: FusedRopeGradInferSpmd

- backward_op: scaled_dot_product_attention_grad
  forward: scaled_dot_product_attention (Tensor q, Tensor k, Tensor v, Tensor attn_mask,
    bool causal, float scale, float dropout, int window, int first_query) -> Tensor(out),
    Tensor(softmax_lse)
  args: (Tensor q, Tensor k, Tensor v, Tensor attn_mask, Tensor out, Tensor softmax_lse,
    Tensor out_grad, bool causal = false, float scale = 0.0, float dropout = 0.0, int window = 0,
    int first_query = 0)
  output: Tensor(q_grad), Tensor(k_grad), Tensor(v_grad), Tensor(attn_mask_grad)
  optional: attn_mask, attn_mask_grad
  infer_meta:
    spmd_rule: AttentionGradInferSpmd

- backward_op: general_attention_grad
  forward: general_attention (Tensor q, Tensor k, Tensor v, Tensor attn_mask, Tensor q_segments,
    Tensor k_segments, Tensor sinks, bool causal, float scale, float dropout, int window,
    int first_query, float softcap) -> Tensor(out), Tensor(softmax_lse)
  args: (Tensor q, Tensor k, Tensor v, Tensor attn_mask, Tensor q_segments, Tensor k_segments,
    Tensor sinks, Tensor out, Tensor softmax_lse, Tensor out_grad, bool causal = false,
    float scale = 0.0, float dropout = 0.0, int window = 0, int first_query = 0,
    float softcap = 0.0)
  output: Tensor(q_grad), Tensor(k_grad), Tensor(v_grad), Tensor(attn_mask_grad), Tensor(sinks_grad)
  optional: attn_mask, q_segments, k_segments, sinks, attn_mask_grad, sinks_grad
  infer_meta:
    spmd_rule: GeneralAttentionGradInferSpmd

- backward_op: packed_attention_grad
  forward: packed_attention (Tensor q, Tensor k, Tensor v, Tensor cu_seqlens_q, Tensor cu_seqlens_k,
    int max_seqlen_q, int max_seqlen_k, bool causal, float scale, int window) -> Tensor(out),
    Tensor(softmax_lse)
  args: (Tensor q, Tensor k, Tensor v, Tensor cu_seqlens_q, Tensor cu_seqlens_k, Tensor out,
    Tensor softmax_lse, Tensor out_grad, int max_seqlen_q = 0, int max_seqlen_k = 0,
    bool causal = false, float scale = 0.0, int window = 0)
  output: Tensor(q_grad), Tensor(k_grad), Tensor(v_grad)
  infer_meta:
    spmd_rule: PackedAttentionGradInferSpmd

# Quantization

- backward_op: weight_only_matmul_grad
  forward: weight_only_matmul (Tensor x, Tensor weight, Tensor scale, Tensor zero_point,
    Tensor bias, int[] block, bool transpose_weight) -> Tensor(out)
  args: (Tensor x, Tensor weight, Tensor scale, Tensor zero_point, Tensor bias, Tensor out_grad,
    int[] block, bool transpose_weight = false)
  output: Tensor(x_grad), Tensor(bias_grad)
  optional: zero_point, bias, bias_grad
  no_need_buffer: x, bias
  infer_meta:
    spmd_rule: WeightOnlyMatmulGradInferSpmd

# Mixture of experts

- backward_op: experts_grad
  forward: experts (Tensor x, Tensor index, Tensor weights, Tensor up, Tensor down, Tensor up_bias,
    str activation, str gate, bool transposed, float alpha, float limit, float shift) -> Tensor(out),
    Tensor(rows), Tensor(hidden), Tensor(results), Tensor(counts)
  args: (Tensor x, Tensor index, Tensor weights, Tensor up, Tensor down, Tensor up_bias,
    Tensor rows, Tensor hidden, Tensor results, Tensor counts, Tensor out_grad,
    str activation = "silu", str gate = "halves", bool transposed = false, float alpha = 1.0,
    float limit = 0.0, float shift = 0.0)
  output: Tensor(x_grad), Tensor(weights_grad), Tensor(up_grad), Tensor(down_grad),
    Tensor(up_bias_grad)
  optional: up_bias, up_bias_grad
  infer_meta:
    spmd_rule: ExpertsGradInferSpmd

- backward_op: grouped_matmul_grad
  forward: grouped_matmul (Tensor x, Tensor y, Tensor group, bool transpose_y, int64_t first_group)
    -> Tensor(out)
  args: (Tensor x, Tensor y, Tensor group, Tensor out_grad, bool transpose_y = false,
    int64_t first_group = 0)
  output: Tensor(x_grad), Tensor(y_grad)
  infer_meta:
    spmd_rule: GroupedMatmulGradInferSpmd

- backward_op: moe_combine_grad
  forward: moe_combine (Tensor x, Tensor combine_weights, Tensor scatter_index) -> Tensor(y)
  args: (Tensor x, Tensor combine_weights, Tensor scatter_index, Tensor y_grad)
  output: Tensor(x_grad), Tensor(combine_weights_grad)
  infer_meta:
    spmd_rule: MoECombineGradInferSpmd

- backward_op: moe_combine_auto_grad
  forward: moe_combine_auto (Tensor x, Tensor combine_weights, Tensor scatter_index) -> Tensor(y)
  args: (Tensor x, Tensor combine_weights, Tensor scatter_index, Tensor y_grad)
  output: Tensor(x_grad), Tensor(combine_weights_grad), Tensor(scatter_index_grad)
  infer_meta:
    spmd_rule: MoECombineGradInferSpmd

- backward_op: moe_gate_dispatch_auto_grad
  forward: moe_gate_dispatch_auto (Tensor x, Tensor gate_logits, Tensor corr_bias, int64_t k,
    int64_t capacity, bool use_pad) -> Tensor(y), Tensor(combine_weights), Tensor(scatter_index),
    Tensor(expert_offset), Tensor(expert_id)
  args: (Tensor combine_weights, Tensor scatter_index, Tensor expert_id, Tensor y_grad,
    Tensor combine_weights_grad, int64_t k, int64_t capacity, bool use_pad = true)
  output: Tensor(x_grad), Tensor(gate_logits_grad)
  infer_meta:
    spmd_rule: MoEGateDispatchGradInferSpmd
