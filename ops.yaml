# The ops, in Paddle's YAML dialect. After an edit, run `make generate`.
# `spmd_rule` names a rule in shardwise/rules/; an op without one is replicated.

# Elementwise, one operand

- op: abs
  description: The absolute value of each element.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: abs_grad

- op: acos
  description: The arccosine of each element.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: acos_grad

- op: acosh
  description: The inverse hyperbolic cosine of each element.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: acosh_grad

- op: asin
  description: The arcsine of each element.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: asin_grad

- op: asinh
  description: The inverse hyperbolic sine of each element.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: asinh_grad

- op: assign
  description: A copy of x.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: AssignInferSpmd
  backward: assign_grad

- op: atan
  description: The arctangent of each element.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: atan_grad

- op: atanh
  description: The inverse hyperbolic tangent of each element.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: atanh_grad

- op: cast
  description: The elements of x, converted to dtype.
  args: (Tensor x, DataType dtype)
  output: Tensor(out)
  infer_meta:
    spmd_rule: CastInferSpmd
  backward: cast_grad

- op: ceil
  description: Each element rounded up to a whole number.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: ceil_grad

- op: clip
  description: Each element limited to the range from min to max.
  args: (Tensor x, Scalar(float) min, Scalar(float) max)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ClipInferSpmd
  backward: clip_grad

- op: conj
  description: The complex conjugate of each element.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryWithPartialInferSpmd
  backward: conj_grad

- op: cos
  description: The cosine of each element.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: cos_grad

- op: cosh
  description: The hyperbolic cosine of each element.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: cosh_grad

- op: digamma
  description: The derivative of the log-gamma function at each element.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: digamma_grad

- op: div_scale
  description: Each element divided by scale.
  args: (Tensor x, Scalar scale = 1.0)
  output: Tensor(out)
  infer_meta:
    spmd_rule: DivScaleInferSpmd
  backward: div_scale_grad

- op: erf
  description: The error function of each element.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: erf_grad

- op: erfinv
  description: The inverse error function of each element.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: erfinv_grad

- op: exp
  description: The exponential of each element.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: exp_grad

- op: expm1
  description: The exponential of each element, minus one.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: expm1_grad

- op: floor
  description: Each element rounded down to a whole number.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: floor_grad

- op: lgamma
  description: The logarithm of the gamma function's magnitude at each element.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: lgamma_grad

- op: log
  description: The natural logarithm of each element.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: log_grad

- op: log10
  description: The base-10 logarithm of each element.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: log10_grad

- op: log1p
  description: The natural logarithm of one plus each element.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: log1p_grad

- op: log2
  description: The base-2 logarithm of each element.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: log2_grad

- op: logit
  description: The log-odds of each element, which is first kept eps away from 0 and 1.
  args: (Tensor x, float eps = 1e-6)
  output: Tensor(out)
  infer_meta:
    spmd_rule: LogitInfoSpmd
  backward: logit_grad

- op: pow
  description: Each element raised to the power y.
  args: (Tensor x, Scalar y = 1.0)
  output: Tensor(out)
  infer_meta:
    spmd_rule: PowInferSpmd
  backward: pow_grad

- op: reciprocal
  description: One over each element.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: reciprocal_grad

- op: round
  description: Each element rounded to the given number of decimals.
  args: (Tensor x, int decimals = 0)
  output: Tensor(out)
  infer_meta:
    spmd_rule: RoundInfoSpmd
  backward: round_grad

- op: rsqrt
  description: One over the square root of each element.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: rsqrt_grad

- op: scale
  description: Each element times scale, with bias added after or before.
  args: (Tensor x, Scalar scale = 1.0, Scalar bias = 0.0, bool bias_after_scale = true)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ScaleInferSpmd
  backward: scale_grad

- op: share_data
  description: A tensor that shares the memory of x.
  args: (Tensor x)
  output: Tensor(out)
  view: (x -> out)
  traits: ForwardOnlyTrait
  infer_meta:
    spmd_rule: ElementwiseUnaryWithPartialInferSpmd

- op: share_data_
  description: The in-place form of share_data.
  args: (Tensor x)
  output: Tensor(out)
  inplace: (x -> out)
  view: (x -> out)
  traits: ForwardOnlyTrait
  infer_meta:
    spmd_rule: ElementwiseUnaryWithPartialInferSpmd

- op: sign
  description: The sign of each element, as -1, 0 or 1.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: sign_grad

- op: sin
  description: The sine of each element.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: sin_grad

- op: sinh
  description: The hyperbolic sine of each element.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: sinh_grad

- op: sqrt
  description: The square root of each element.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: sqrt_grad

- op: square
  description: The square of each element.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: square_grad

- op: tan
  description: The tangent of each element.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: tan_grad

- op: trunc
  description: Each element rounded toward zero.
  args: (Tensor input)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: trunc_grad

# Activations

- op: celu
  description: The continuously differentiable exponential linear unit.
  args: (Tensor x, float alpha = 1.0)
  output: Tensor(out)
  infer_meta:
    spmd_rule: CeluInfoSpmd
  backward: celu_grad

- op: elu
  description: The exponential linear unit.
  args: (Tensor x, float alpha = 1.0)
  output: Tensor(out)
  infer_meta:
    spmd_rule: EluInfoSpmd
  backward: elu_grad

- op: gelu
  description: The Gaussian error linear unit, exact or approximated with tanh.
  args: (Tensor x, bool approximate = false)
  output: Tensor(out)
  infer_meta:
    spmd_rule: GeluInferSpmd
  backward: gelu_grad

- op: hardshrink
  description: Zero where an element is within threshold of zero, and the element elsewhere.
  args: (Tensor x, float threshold = 0.5)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: hardshrink_grad

- op: hardsigmoid
  description: The line slope * x + offset, limited to the range from 0 to 1.
  args: (Tensor x, float slope = 0.2, float offset = 0.5)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: hardsigmoid_grad

- op: hardswish
  description: The piecewise form of swish, x * relu6(x + 3) / 6.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: hardswish_grad

- op: hardtanh
  description: Each element limited to the range from t_min to t_max.
  args: (Tensor x, float t_min = 0, float t_max = 24)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: hardtanh_grad

- op: leaky_relu
  description: Each element, times negative_slope where it is negative.
  args: (Tensor x, float negative_slope = 0.02)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: leaky_relu_grad

- op: logsigmoid
  description: The logarithm of the sigmoid of each element.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: logsigmoid_grad

- op: mish
  description: The activation x * tanh(softplus(x)).
  args: (Tensor x, float lambda = 20.0)
  output: Tensor(out)
  infer_meta:
    spmd_rule: MishInfoSpmd
  backward: mish_grad

- op: relu
  description: Each element, or zero where it is negative.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: relu_grad

- op: relu6
  description: Each element limited to the range from 0 to 6.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: relu6_grad

- op: selu
  description: The scaled exponential linear unit.
  args: (Tensor x, float scale = 1.0507009873554805, float alpha = 1.6732632423543772)
  output: Tensor(out)
  infer_meta:
    spmd_rule: SeluInfoSpmd
  backward: selu_grad

- op: sigmoid
  description: The logistic function of each element.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: sigmoid_grad

- op: silu
  description: Each element times its sigmoid.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: silu_grad

- op: softplus
  description: The smooth form of relu, log(1 + exp(beta * x)) / beta.
  args: (Tensor x, float beta = 1.0, float threshold = 20.0)
  output: Tensor(out)
  infer_meta:
    spmd_rule: SoftplusInfoSpmd
  backward: softplus_grad

- op: softshrink
  description: Each element moved toward zero by threshold, stopping at zero.
  args: (Tensor x, float threshold = 0.5)
  output: Tensor(out)
  infer_meta:
    spmd_rule: SoftshrinkInfoSpmd
  backward: softshrink_grad

- op: softsign
  description: The activation x / (1 + |x|).
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: softsign_grad

- op: stanh
  description: The scaled hyperbolic tangent, scale_b * tanh(scale_a * x).
  args: (Tensor x, float scale_a = 0.67, float scale_b = 1.7159)
  output: Tensor(out)
  infer_meta:
    spmd_rule: StanhInfoSpmd
  backward: stanh_grad

- op: swiglu
  description: The gated unit silu(x) * y, or the same on the two halves of the last axis of x.
  args: (Tensor x, Tensor y)
  output: Tensor(out)
  optional: y
  infer_meta:
    spmd_rule: SwiGLUInferSpmd
  backward: swiglu_grad

- op: swish
  description: Another name for silu.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: swish_grad

- op: tanh
  description: The hyperbolic tangent of each element.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: tanh_grad

- op: tanh_shrink
  description: Each element minus its hyperbolic tangent.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd
  backward: tanh_shrink_grad

- op: thresholded_relu
  description: Each element where it exceeds threshold, and value elsewhere.
  args: (Tensor x, float threshold = 1.0, float value = 0.0)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ThresholdedReluInfoSpmd
  backward: thresholded_relu_grad

# Elementwise, several operands

- op: add
  description: The sum of x and y, broadcast together.
  args: (Tensor x, Tensor y)
  output: Tensor(out)
  infer_meta:
    spmd_rule: AddInferSpmd
  backward: add_grad

- op: add_n
  description: The sum of a list of tensors of one shape.
  args: (Tensor[] inputs)
  output: Tensor(out)
  infer_meta:
    spmd_rule: AddNInferSpmd
  backward: add_n_grad

- op: atan2
  description: The angle whose tangent is x / y, in the quadrant given by their signs.
  args: (Tensor x, Tensor y)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseBinaryInferSpmd
  backward: atan2_grad

- op: divide
  description: The quotient of x and y, broadcast together.
  args: (Tensor x, Tensor y)
  output: Tensor(out)
  infer_meta:
    spmd_rule: DivideInferSpmd
  backward: divide_grad

- op: elementwise_pow
  description: The elements of x raised to the powers in y.
  args: (Tensor x, Tensor y)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseBinaryInferSpmd
  backward: elementwise_pow_grad

- op: floor_divide
  description: The quotient of x and y, rounded down.
  args: (Tensor x, Tensor y)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseBinaryInferSpmd

- op: fmax
  description: The larger of x and y, ignoring NaN.
  args: (Tensor x, Tensor y)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseBinaryInferSpmd
  backward: fmax_grad

- op: fmin
  description: The smaller of x and y, ignoring NaN.
  args: (Tensor x, Tensor y)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseBinaryInferSpmd
  backward: fmin_grad

- op: heaviside
  description: The step function of x, which takes the value y at zero.
  args: (Tensor x, Tensor y)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseBinaryInferSpmd
  backward: heaviside_grad

- op: maximum
  description: The larger of x and y.
  args: (Tensor x, Tensor y)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseBinaryInferSpmd
  backward: maximum_grad

- op: minimum
  description: The smaller of x and y.
  args: (Tensor x, Tensor y)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseBinaryInferSpmd
  backward: minimum_grad

- op: multiply
  description: The product of x and y, broadcast together.
  args: (Tensor x, Tensor y)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseBinaryWithPartialInferSpmd
  backward: multiply_grad

- op: remainder
  description: What is left of x after floor division by y.
  args: (Tensor x, Tensor y)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseBinaryInferSpmd
  backward: remainder_grad

- op: subtract
  description: The difference of x and y, broadcast together.
  args: (Tensor x, Tensor y)
  output: Tensor(out)
  infer_meta:
    spmd_rule: AddInferSpmd
  backward: subtract_grad

- op: trunc_divide
  description: The quotient of x and y, rounded toward zero.
  args: (Tensor x, Tensor y)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseBinaryInferSpmd

- op: where
  description: The element of x where condition holds, and of y elsewhere.
  args: (Tensor condition, Tensor x, Tensor y)
  output: Tensor(out)
  infer_meta:
    spmd_rule: WhereInferSpmd
  backward: where_grad

# Comparisons, logic and bits

- op: equal
  description: Whether x equals y.
  args: (Tensor x, Tensor y)
  output: Tensor(out)
  infer_meta:
    func: CompareInferMeta
    spmd_rule: ElementwiseBinaryInferSpmd

- op: greater_equal
  description: Whether x is at least y.
  args: (Tensor x, Tensor y)
  output: Tensor(out)
  infer_meta:
    func: CompareInferMeta
    spmd_rule: ElementwiseBinaryInferSpmd

- op: greater_than
  description: Whether x exceeds y.
  args: (Tensor x, Tensor y)
  output: Tensor(out)
  infer_meta:
    func: CompareInferMeta
    spmd_rule: ElementwiseBinaryInferSpmd

- op: less_equal
  description: Whether x is at most y.
  args: (Tensor x, Tensor y)
  output: Tensor(out)
  infer_meta:
    func: CompareInferMeta
    spmd_rule: ElementwiseBinaryInferSpmd

- op: less_than
  description: Whether x is below y.
  args: (Tensor x, Tensor y)
  output: Tensor(out)
  infer_meta:
    func: CompareInferMeta
    spmd_rule: ElementwiseBinaryInferSpmd

- op: not_equal
  description: Whether x differs from y.
  args: (Tensor x, Tensor y)
  output: Tensor(out)
  infer_meta:
    func: CompareInferMeta
    spmd_rule: ElementwiseBinaryInferSpmd

- op: logical_and
  description: Whether both x and y are true.
  args: (Tensor x, Tensor y)
  output: Tensor(out)
  infer_meta:
    func: LogicalBinaryInferMeta
    spmd_rule: ElementwiseBinaryInferSpmd

- op: logical_not
  description: Whether x is false.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    func: LogicalNotInferMeta
    spmd_rule: ElementwiseUnaryInferSpmd

- op: logical_or
  description: Whether x or y is true.
  args: (Tensor x, Tensor y)
  output: Tensor(out)
  infer_meta:
    func: LogicalBinaryInferMeta
    spmd_rule: ElementwiseBinaryInferSpmd

- op: logical_xor
  description: Whether exactly one of x and y is true.
  args: (Tensor x, Tensor y)
  output: Tensor(out)
  infer_meta:
    func: LogicalBinaryInferMeta
    spmd_rule: ElementwiseBinaryInferSpmd

- op: bitwise_and
  description: The bits set in both x and y.
  args: (Tensor x, Tensor y)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseBinaryInferSpmd

- op: bitwise_not
  description: The bits of x, inverted.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseUnaryInferSpmd

- op: bitwise_or
  description: The bits set in x or y.
  args: (Tensor x, Tensor y)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseBinaryInferSpmd

- op: bitwise_xor
  description: The bits set in exactly one of x and y.
  args: (Tensor x, Tensor y)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ElementwiseBinaryInferSpmd

# Random

- op: bernoulli
  description: One with the probability in x, and zero otherwise.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: RandomUnaryInferSpmd

- op: dropout
  description: The elements of x, each zeroed with probability p.
  args: (Tensor x, Tensor seed_tensor, Scalar p = 0.5, bool is_test = false,
    str mode = "upscale_in_train", int seed = 0, bool fix_seed = false)
  output: Tensor(out), Tensor(mask)
  optional: seed_tensor
  infer_meta:
    spmd_rule: DropoutFwdInferSpmd
  backward: dropout_grad

- op: fused_dropout_add
  description: The sum of dropout(x) and y.
  args: (Tensor x, Tensor y, Tensor seed_tensor, Scalar p = 0.5, bool is_test = false,
    str mode = "upscale_in_train", int seed = 0, bool fix_seed = false)
  output: Tensor(out), Tensor(seed_offset)
  optional: seed_tensor
  infer_meta:
    spmd_rule: FusedDropoutAddSpmd
  backward: fused_dropout_add_grad

- op: rand_like
  description: Uniform numbers in [0, 1), in float32 and in the shape of x.
  args: (Tensor x)
  output: Tensor(out)
  no_need_buffer: x
  infer_meta:
    spmd_rule: RandLikeInferSpmd

- op: poisson
  description: Poisson counts with the rates in x.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: RandomUnaryInferSpmd
  backward: poisson_grad

# Creation

- op: arange
  description: The numbers from start up to end, step apart.
  args: (Scalar start, Scalar end, Scalar step = 1, DataType dtype = DataType::INT64)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ArangeInferSpmd

- op: empty_like
  description: An uninitialised tensor with the shape of x.
  args: (Tensor x, DataType dtype = DataType::UNDEFINED, Place place = {})
  output: Tensor(out)
  infer_meta:
    spmd_rule: EmptyLikeInferSpmd

- op: fill
  description: The tensor x with every element set to value.
  args: (Tensor x, Scalar(double) value = 0)
  output: Tensor(out)
  infer_meta:
    spmd_rule: FillInferSpmd
  backward: fill_grad

- op: full
  description: A tensor of the given shape, filled with value.
  args: (IntArray shape, Scalar value, DataType dtype = DataType::FLOAT32)
  output: Tensor(out)
  infer_meta:
    spmd_rule: FullInferSpmd

- op: full_like
  description: A tensor with the shape of x, filled with value.
  args: (Tensor x, Scalar value, DataType dtype = DataType::UNDEFINED, Place place = {})
  output: Tensor(out)
  infer_meta:
    spmd_rule: FullLikeInferSpmd

- op: numel
  description: The number of elements of x.
  args: (Tensor x)
  output: Tensor(size)
  no_need_buffer: x
  infer_meta:
    spmd_rule: NumelInferSpmd

# Matrix products and linear algebra

- op: bmm
  description: The products of two equal batches of matrices.
  args: (Tensor x, Tensor y)
  output: Tensor(out)
  infer_meta:
    spmd_rule: BmmInferSpmd
  backward: bmm_grad

- op: cholesky
  description: The Cholesky factor of each positive definite matrix.
  args: (Tensor x, bool upper = false)
  output: Tensor(out)
  replicated: true
  backward: cholesky_grad

- op: einsum
  description: The sum of products that an equation in Einstein notation describes.
  args: (Tensor[] x, str equation)
  output: Tensor(out), Tensor[](inner_cache){x.size()}, Tensor[](xshape){x.size()}
  infer_meta:
    spmd_rule: EinsumInferSpmd
  backward: einsum_grad

- op: fused_gemm_epilogue
  description: A matrix product, plus bias, through an activation.
  args: (Tensor x, Tensor y, Tensor bias, bool trans_x = false, bool trans_y = false,
    str activation = "none")
  output: Tensor(out), Tensor(reserve_space)
  optional: reserve_space
  infer_meta:
    spmd_rule: FusedGemmEpilogueInferSpmd
  backward: fused_gemm_epilogue_grad

- op: fused_linear_param_grad_add
  description: The weight and bias gradients of a linear layer, added to running totals.
  args: (Tensor x, Tensor dout, Tensor dweight, Tensor dbias, bool multi_precision = true,
    bool has_bias = true)
  output: Tensor(dweight_out), Tensor(dbias_out)
  optional: dweight, dbias, dbias_out
  infer_meta:
    spmd_rule: FusedLinearParamGradAddInferSpmd

- op: inverse
  description: The inverse of each square matrix.
  args: (Tensor x)
  output: Tensor(out)
  replicated: true
  backward: inverse_grad

- op: linear_v2
  description: The product of input and weight, plus bias.
  args: (Tensor input, Tensor weight, Tensor bias, bool transpose_weight = false)
  output: Tensor(out)
  infer_meta:
    spmd_rule: LinearV2InferSpmd
  backward: linear_v2_grad

- op: matmul
  description: The matrix product of x and y, with broadcast batch axes.
  args: (Tensor x, Tensor y, bool transpose_x = false, bool transpose_y = false)
  output: Tensor(out)
  infer_meta:
    spmd_rule: MatmulInferSpmd
  backward: matmul_grad

# Reductions

- op: all
  description: Whether every element along the axes is true.
  args: (Tensor x, int64_t[] axis = {}, bool keepdim = false)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ReductionAllInferSpmdDynamic

- op: amax
  description: The maximum along the axes, with its gradient shared among ties.
  args: (Tensor x, int64_t[] axis = {}, bool keepdim = false)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ReductionAmaxInferSpmd
  backward: amax_grad

- op: amin
  description: The minimum along the axes, with its gradient shared among ties.
  args: (Tensor x, int64_t[] axis = {}, bool keepdim = false)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ReductionAminInferSpmd
  backward: amin_grad

- op: any
  description: Whether some element along the axes is true.
  args: (Tensor x, int64_t[] axis = {}, bool keepdim = false)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ReductionAnyInferSpmdDynamic

- op: frobenius_norm
  description: The square root of the sum of squares along the axes.
  args: (Tensor x, IntArray axis = {}, bool keep_dim = false, bool reduce_all = false)
  output: Tensor(out)
  infer_meta:
    spmd_rule: FrobeniusNormInferSpmd
  backward: frobenius_norm_grad

- op: logsumexp
  description: The logarithm of the sum of exponentials along the axes.
  args: (Tensor x, int[] axis = {0}, bool keepdim = false, bool reduce_all = false)
  output: Tensor(out)
  infer_meta:
    spmd_rule: LogSumExpInferSpmd
  backward: logsumexp_grad

- op: max
  description: The maximum along the axes.
  args: (Tensor x, IntArray axis = {}, bool keepdim = false)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ReductionMaxInferSpmdDynamic
  backward: max_grad

- op: mean
  description: The average along the axes.
  args: (Tensor x, IntArray axis = {}, bool keepdim = false)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ReductionMeanInferSpmdDynamic
  backward: mean_grad

- op: mean_all
  description: The average of all elements.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: MeanAllInferSpmd
  backward: mean_all_grad

- op: min
  description: The minimum along the axes.
  args: (Tensor x, IntArray axis = {}, bool keepdim = false)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ReductionMinInferSpmdDynamic
  backward: min_grad

- op: nansum
  description: The sum along the axes, counting NaN as zero.
  args: (Tensor x, IntArray axis = {}, DataType dtype = DataType::UNDEFINED, bool keepdim = false)
  output: Tensor(out)
  infer_meta:
    spmd_rule: NanSumInferSpmd
  backward: nansum_grad

- op: p_norm
  description: The vector norm of order porder, along one axis or over all elements.
  args: (Tensor x, float porder = 2, int axis = -1, float epsilon = 1e-12, bool keepdim = false,
    bool asvector = false)
  output: Tensor(out)
  infer_meta:
    spmd_rule: PNormInferSpmd
  backward: p_norm_grad

- op: prod
  description: The product along the axes.
  args: (Tensor x, IntArray axis = {}, bool keepdim = false, bool reduce_all = false)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ReductionProdInferSpmd
  backward: prod_grad

- op: squared_l2_norm
  description: The sum of the squares of all elements, with shape [1].
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: SquaredL2NormInferSpmd
  backward: squared_l2_norm_grad

- op: sum
  description: The sum along the axes.
  args: (Tensor x, IntArray axis = {}, DataType dtype = DataType::UNDEFINED, bool keepdim = false)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ReductionSumInferSpmdDynamic
  backward: sum_grad

# Searching, sorting and scans

- op: argmax
  description: The position of the maximum along an axis.
  args: (Tensor x, Scalar(int64_t) axis = -1, bool keepdims = false, bool flatten = false,
    DataType dtype = DataType::INT64)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ArgMaxInferSpmdDynamic

- op: argmin
  description: The position of the minimum along an axis.
  args: (Tensor x, Scalar(int64_t) axis = -1, bool keepdims = false, bool flatten = false,
    DataType dtype = DataType::INT64)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ArgMinInferSpmdDynamic

- op: argsort
  description: The elements sorted along an axis, and where each came from.
  args: (Tensor x, int axis = -1, bool descending = false, bool stable = false)
  output: Tensor(out), Tensor(indices)
  infer_meta:
    spmd_rule: ArgSortInferSpmd
  backward: argsort_grad

- op: cummax
  description: The running maximum along an axis, and its positions.
  args: (Tensor x, int axis = -1, DataType dtype = DataType::INT64)
  output: Tensor(out), Tensor(indices)
  infer_meta:
    spmd_rule: CummaxInferSpmd
  backward: cummax_grad

- op: cummin
  description: The running minimum along an axis, and its positions.
  args: (Tensor x, int axis = -1, DataType dtype = DataType::INT64)
  output: Tensor(out), Tensor(indices)
  infer_meta:
    spmd_rule: CumminInferSpmd
  backward: cummin_grad

- op: cumsum
  description: The running sum along an axis.
  args: (Tensor x, Scalar axis = -1, bool flatten = false, bool exclusive = false,
    bool reverse = false)
  output: Tensor(out)
  infer_meta:
    spmd_rule: CumSumInferSpmdDynamic
  backward: cumsum_grad

- op: linear_recurrence
  description: Along an axis, each element of x plus decay times the result before it.
  args: (Tensor decay, Tensor x, int axis = -1)
  output: Tensor(out)
  infer_meta:
    spmd_rule: LinearRecurrenceInferSpmd
  backward: linear_recurrence_grad

- op: nonzero
  description: The coordinates of the elements that are not zero, one row each.
  args: (Tensor condition)
  output: Tensor(out)
  infer_meta:
    spmd_rule: NonZeroInferSpmd

- op: topk
  description: The k largest or smallest elements along an axis, and their positions.
  args: (Tensor x, Scalar(int) k = 1, int axis = -1, bool largest = true, bool sorted = true)
  output: Tensor(out), Tensor(indices)
  infer_meta:
    spmd_rule: TopkInferSpmdDynamic
  backward: topk_grad

- op: unique
  description: The distinct elements, or the distinct slices along an axis, in order.
  args: (Tensor x, bool return_index = false, bool return_inverse = false,
    bool return_counts = false, int[] axis = {}, DataType dtype = DataType::INT64)
  output: Tensor(out), Tensor(indices), Tensor(inverse), Tensor(counts)
  optional: indices, inverse, counts
  infer_meta:
    spmd_rule: UniqueInferSpmd

# Softmax and losses

- op: c_softmax_with_cross_entropy
  description: Softmax and cross entropy over a last axis that may be sharded.
  args: (Tensor logits, Tensor label, int64_t ignore_index = -100, int ring_id = 0, int rank = 0,
    int nranks = 0)
  output: Tensor(softmax), Tensor(loss)
  infer_meta:
    spmd_rule: CSoftmaxWithCrossEntropyInferSpmd
  backward: c_softmax_with_cross_entropy_grad

- op: c_softmax_with_multi_label_cross_entropy
  description: Vocabulary-parallel cross entropy with several weighted labels a row.
  args: (Tensor logits, Tensor label, Tensor smooth_weight, int64_t ignore_index = -100,
    bool sum_multi_label_loss = true, int ring_id = 0, int rank = 0, int nranks = 0)
  output: Tensor(softmax), Tensor(loss)
  infer_meta:
    spmd_rule: CSoftmaxWithMultiLabelCrossEntropyInferSpmd
  backward: c_softmax_with_multi_label_cross_entropy_grad

- op: cross_entropy_with_softmax
  description: The softmax of input, and its cross entropy with hard or soft labels.
  args: (Tensor input, Tensor label, bool soft_label = false, bool use_softmax = true,
    bool numeric_stable_mode = true, int ignore_index = -100, int axis = -1)
  output: Tensor(softmax), Tensor(loss)
  infer_meta:
    spmd_rule: CrossEntropyWithSoftmaxInferSpmd
  backward: cross_entropy_with_softmax_grad

- op: label_smooth
  description: The labels, mixed with a prior or uniform distribution.
  args: (Tensor label, Tensor prior_dist, float epsilon = 0.0)
  output: Tensor(out)
  optional: prior_dist
  infer_meta:
    spmd_rule: LabelSmoothInferSpmd
  backward: label_smooth_grad

- op: log_softmax
  description: The logarithm of the softmax along an axis.
  args: (Tensor x, int axis = -1)
  output: Tensor(out)
  infer_meta:
    spmd_rule: SoftmaxInferSpmd
  backward: log_softmax_grad

- op: softmax
  description: The exponentials of x, scaled to sum to one along an axis.
  args: (Tensor x, int axis = -1)
  output: Tensor(out)
  infer_meta:
    spmd_rule: SoftmaxInferSpmd
  backward: softmax_grad

# Normalisation

- op: batch_norm
  description: Batch normalisation in which only the channels stay sharded.
  args: (Tensor x, Tensor mean, Tensor variance, Tensor scale, Tensor bias, bool is_test = false,
    float momentum = 0.9, float epsilon = 1e-5, str data_format = "NCHW",
    bool use_global_stats = false, bool trainable_statistics = false)
  output: Tensor(out), Tensor(mean_out), Tensor(variance_out), Tensor(saved_mean),
    Tensor(saved_variance), Tensor(reserve_space)
  optional: scale, bias, reserve_space
  infer_meta:
    spmd_rule: BatchNormInferSpmd
  backward: batch_norm_grad

- op: fast_ln
  description: Layer normalisation over the last axis.
  args: (Tensor x, Tensor scale, Tensor bias, float epsilon = 1e-5)
  output: Tensor(y), Tensor(mean), Tensor(invvar)
  infer_meta:
    spmd_rule: FastLnInferSpmd
  backward: fast_ln_grad

- op: fused_rms_norm
  description: Each row divided by its root mean square, times scale.
  args: (Tensor x, Tensor scale, float epsilon = 1e-6)
  output: Tensor(out), Tensor(invvar)
  infer_meta:
    spmd_rule: RmsNormInferSpmd
  backward: fused_rms_norm_grad

- op: group_norm
  description: Normalisation of each sample over groups of channels.
  args: (Tensor x, Tensor scale, Tensor bias, float epsilon = 1e-5, int groups = -1,
    str data_format = "NCHW")
  output: Tensor(y), Tensor(mean), Tensor(variance)
  optional: scale, bias
  infer_meta:
    spmd_rule: GroupNormInferSpmd
  backward: group_norm_grad

- op: instance_norm
  description: Normalisation of each channel of each sample.
  args: (Tensor x, Tensor scale, Tensor bias, float epsilon = 1e-5)
  output: Tensor(y), Tensor(saved_mean), Tensor(saved_variance)
  optional: scale, bias
  infer_meta:
    spmd_rule: InstanceNormInferSpmd
  backward: instance_norm_grad

- op: layer_norm
  description: Normalisation over the axes from begin_norm_axis on, with flat statistics.
  args: (Tensor x, Tensor scale, Tensor bias, float epsilon = 1e-5, int begin_norm_axis = 1)
  output: Tensor(out), Tensor(mean), Tensor(variance)
  optional: scale, bias
  infer_meta:
    spmd_rule: LayerNormInferSpmd
  backward: layer_norm_grad

- op: native_batch_norm
  description: Batch normalisation in which the batch stays sharded and devices pool their
    statistics.
  args: (Tensor x, Tensor mean, Tensor variance, Tensor scale, Tensor bias, bool is_test = false,
    float momentum = 0.9, float epsilon = 1e-5, str data_format = "NCHW",
    bool use_global_stats = false, bool trainable_statistics = false)
  output: Tensor(out), Tensor(mean_out), Tensor(variance_out), Tensor(saved_mean),
    Tensor(saved_variance), Tensor(reserve_space)
  optional: scale, bias, reserve_space
  infer_meta:
    spmd_rule: NativeBatchNormInferSpmd
  backward: native_batch_norm_grad

- op: native_layer_norm
  description: Layer normalisation whose statistics keep the leading axes, which all stay sharded.
  args: (Tensor x, Tensor scale, Tensor bias, float epsilon = 1e-5, int begin_norm_axis = 1)
  output: Tensor(out), Tensor(mean), Tensor(variance)
  optional: scale, bias
  infer_meta:
    spmd_rule: NativeLayerNormInferSpmd
  backward: native_layer_norm_grad

- op: sync_batch_norm_
  description: Batch normalisation that updates its running statistics in place.
  args: (Tensor x, Tensor mean, Tensor variance, Tensor scale, Tensor bias, bool is_test = false,
    float momentum = 0.9, float epsilon = 1e-5, str data_format = "NCHW",
    bool use_global_stats = false, bool trainable_statistics = false)
  output: Tensor(out), Tensor(mean_out), Tensor(variance_out), Tensor(saved_mean),
    Tensor(saved_variance), Tensor(reserve_space)
  optional: reserve_space
  inplace: (mean -> mean_out), (variance -> variance_out)
  infer_meta:
    spmd_rule: BatchNormInferSpmd
  backward: sync_batch_norm_grad

# Reshaping

- op: flatten
  description: The tensor with the axes from start_axis to stop_axis merged.
  args: (Tensor x, int start_axis = 1, int stop_axis = 1)
  output: Tensor(out)
  view: (x -> out)
  infer_meta:
    spmd_rule: FlattenInferSpmd
  backward: flatten_grad

- op: legacy_reshape
  description: The static graph's older name for reshape.
  args: (Tensor x, IntArray shape)
  output: Tensor(out)
  view: (x -> out)
  infer_meta:
    spmd_rule: ReshapeInferSpmd
  backward: legacy_reshape_grad

- op: reshape
  description: The same elements in a new shape, where 0 copies a size and -1 takes the rest.
  args: (Tensor x, IntArray shape)
  output: Tensor(out)
  view: (x -> out)
  infer_meta:
    spmd_rule: ReshapeInferSpmd
  backward: reshape_grad

- op: squeeze
  description: The tensor without the given axes of size 1, or without all of them.
  args: (Tensor x, IntArray axis = {})
  output: Tensor(out), Tensor(xshape)
  view: (x -> out)
  infer_meta:
    spmd_rule: SqueezeInferSpmd
  backward: squeeze_grad

- op: unsqueeze
  description: The tensor with axes of size 1 inserted.
  args: (Tensor x, IntArray axis = {})
  output: Tensor(out), Tensor(xshape)
  view: (x -> out)
  infer_meta:
    spmd_rule: UnsqueezeInferSpmd
  backward: unsqueeze_grad

# Rearranging

- op: expand
  description: The tensor broadcast to shape, where -1 keeps a size.
  args: (Tensor x, IntArray shape = {})
  output: Tensor(out)
  infer_meta:
    spmd_rule: ExpandInferSpmd
  backward: expand_grad

- op: expand_as
  description: The tensor broadcast to the shape of y, or to target_shape.
  args: (Tensor x, Tensor y, int[] target_shape = {})
  output: Tensor(out)
  optional: y
  infer_meta:
    spmd_rule: ExpandAsInferSpmd
  backward: expand_as_grad

- op: flip
  description: The tensor reversed along the axes.
  args: (Tensor x, int[] axis)
  output: Tensor(out)
  infer_meta:
    spmd_rule: FlipInferSpmd
  backward: flip_grad

- op: pad
  description: The tensor with pad_value added before and after each axis.
  args: (Tensor x, int[] paddings, Scalar pad_value = 0.0)
  output: Tensor(out)
  infer_meta:
    spmd_rule: PadInferSpmdDynamic
  backward: pad_grad

- op: roll
  description: The tensor shifted along the axes, wrapping around.
  args: (Tensor x, IntArray shifts = {}, int64_t[] axis = {})
  output: Tensor(out)
  infer_meta:
    spmd_rule: RollInferSpmdDynamic
  backward: roll_grad

- op: tile
  description: The tensor repeated along each axis.
  args: (Tensor x, IntArray repeat_times = {})
  output: Tensor(out)
  infer_meta:
    spmd_rule: TileInferSpmdDynamic
  backward: tile_grad

- op: transpose
  description: The tensor with its axes in the order perm.
  args: (Tensor x, int[] perm)
  output: Tensor(out)
  view: (x -> out)
  infer_meta:
    spmd_rule: TransposeInferSpmd
  backward: transpose_grad

- op: tril
  description: Each matrix with the elements above a diagonal zeroed.
  args: (Tensor x, int diagonal = 0)
  output: Tensor(out)
  infer_meta:
    spmd_rule: TriuInferSpmd
  backward: tril_grad

- op: tril_triu
  description: The lower or the upper triangle of each matrix.
  args: (Tensor x, int diagonal = 0, bool lower = false)
  output: Tensor(out)
  infer_meta:
    spmd_rule: TrilTriuInferSpmd
  backward: tril_triu_grad

- op: triu
  description: Each matrix with the elements below a diagonal zeroed.
  args: (Tensor x, int diagonal = 0)
  output: Tensor(out)
  infer_meta:
    spmd_rule: TriuInferSpmd
  backward: triu_grad

# Joining, splitting and slicing

- op: concat
  description: The tensors joined along an existing axis.
  args: (Tensor[] x, Scalar axis = 0)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ConcatInferSpmdDynamic
  backward: concat_grad

- op: slice
  description: The elements from starts to ends along the axes.
  args: (Tensor input, int64_t[] axes, IntArray starts, IntArray ends, int64_t[] infer_flags = {},
    int64_t[] decrease_axis = {})
  output: Tensor(out)
  infer_meta:
    spmd_rule: SliceInferSpmdDynamic
  backward: slice_grad

- op: split
  description: The tensor cut along an axis into pieces of the given sizes.
  args: (Tensor x, IntArray sections, Scalar(int) axis = 0)
  output: Tensor[](out){sections.size()}
  infer_meta:
    spmd_rule: SplitInferSpmdDynamic
  backward: split_grad

- op: split_with_num
  description: The tensor cut along an axis into num equal pieces.
  args: (Tensor x, int num, Scalar(int) axis = 0)
  output: Tensor[](out){num}
  infer_meta:
    spmd_rule: SplitWithNumInferSpmdDynamic
  backward: split_with_num_grad

- op: stack
  description: The tensors joined along a new axis.
  args: (Tensor[] x, int axis = 0)
  output: Tensor(out)
  infer_meta:
    spmd_rule: StackInferSpmd
  backward: stack_grad

- op: strided_slice
  description: The elements from starts to ends along the axes, strides apart.
  args: (Tensor x, int[] axes, IntArray starts, IntArray ends, IntArray strides)
  output: Tensor(out)
  infer_meta:
    spmd_rule: StridedSliceInferSpmdDynamic
  backward: strided_slice_grad

- op: unbind
  description: The slices along an axis, each without that axis.
  args: (Tensor input, int axis = 0)
  output: Tensor[](out){input.dims()[axis]}
  infer_meta:
    spmd_rule: UnbindInferSpmdDynamic
  backward: unbind_grad

- op: view_slice
  description: A view of the rows from begin_idx up to end_idx.
  args: (Tensor input, int64_t begin_idx, int64_t end_idx)
  output: Tensor(out)
  view: (input -> out)
  infer_meta:
    spmd_rule: ViewSliceInferSpmd

# Indexing

- op: c_embedding
  description: The rows of a table that starts at start_index, and zeros for ids outside it.
  args: (Tensor weight, Tensor x, int64_t start_index = 0, int64_t vocab_size = -1)
  output: Tensor(out)
  infer_meta:
    spmd_rule: CEmbeddingInferSpmd
  backward: c_embedding_grad

- op: embedding
  description: The rows of weight that the ids in x name.
  args: (Tensor x, Tensor weight, int64_t padding_idx = -1, bool sparse = false)
  output: Tensor(out)
  infer_meta:
    spmd_rule: EmbeddingInferSpmd
  backward: embedding_grad

- op: gather
  description: The slices of x along an axis that index names.
  args: (Tensor x, Tensor index, Scalar axis = 0)
  output: Tensor(out)
  infer_meta:
    spmd_rule: GatherInferSpmdDynamic
  backward: gather_grad

- op: gather_nd
  description: The slices of x at the coordinates in the last axis of index.
  args: (Tensor x, Tensor index)
  output: Tensor(out)
  infer_meta:
    spmd_rule: GatherNdInferSpmd
  backward: gather_nd_grad

- op: index_put
  description: The tensor with value written or added at the indices.
  args: (Tensor x, Tensor[] indices, Tensor value, bool accumulate = false)
  output: Tensor(out)
  infer_meta:
    spmd_rule: IndexPutInferSpmd
  backward: index_put_grad

- op: index_select
  description: The slices of x along an axis that a 1-D index names.
  args: (Tensor x, Tensor index, int axis = 0)
  output: Tensor(out)
  infer_meta:
    spmd_rule: IndexSelectInferSpmd
  backward: index_select_grad

- op: one_hot
  description: A new last axis that holds one at each id and zero elsewhere.
  args: (Tensor x, Scalar(int) num_classes)
  output: Tensor(out)
  infer_meta:
    spmd_rule: OneHotInferSpmdDynamic

- op: put_along_axis
  description: The tensor with values written or combined at the indices along an axis.
  args: (Tensor arr, Tensor indices, Tensor values, int axis, str reduce = "assign",
    bool include_self = true)
  output: Tensor(out)
  infer_meta:
    spmd_rule: PutAlongAxisInferSpmd
  backward: put_along_axis_grad

- op: scatter
  description: The tensor with the rows that index names replaced by updates.
  args: (Tensor x, Tensor index, Tensor updates, bool overwrite = true)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ScatterInferSpmd
  backward: scatter_grad

- op: scatter_nd_add
  description: The tensor with updates added at the coordinates in index.
  args: (Tensor x, Tensor index, Tensor updates)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ScatterNdAddInferSpmd
  backward: scatter_nd_add_grad

- op: take_along_axis
  description: The elements at the indices along an axis.
  args: (Tensor arr, Tensor indices, int axis)
  output: Tensor(out)
  infer_meta:
    spmd_rule: TakeAlongAxisInferSpmd
  backward: take_along_axis_grad

# Convolution and pooling

- op: conv2d
  description: The convolution of a batch of images.
  args: (Tensor input, Tensor filter, int[] strides = {1, 1}, int[] paddings = {0, 0},
    str padding_algorithm = "EXPLICIT", int[] dilations = {1, 1}, int groups = 1,
    str data_format = "NCHW")
  output: Tensor(out)
  infer_meta:
    spmd_rule: Conv2dInferSpmd
  backward: conv2d_grad

- op: conv2d_transpose
  description: The transposed convolution of a batch of images.
  args: (Tensor x, Tensor filter, int[] strides = {1, 1}, int[] paddings = {0, 0},
    int[] output_padding = {}, IntArray output_size = {}, str padding_algorithm = "EXPLICIT",
    int groups = 1, int[] dilations = {1, 1}, str data_format = "NCHW")
  output: Tensor(out)
  infer_meta:
    spmd_rule: Conv2dTransposeInferSpmd
  backward: conv2d_transpose_grad

- op: conv3d
  description: The convolution of a batch of volumes.
  args: (Tensor input, Tensor filter, int[] strides = {1, 1, 1}, int[] paddings = {0, 0, 0},
    str padding_algorithm = "EXPLICIT", int groups = 1, int[] dilations = {1, 1, 1},
    str data_format = "NCDHW")
  output: Tensor(out)
  infer_meta:
    spmd_rule: Conv3dInferSpmd
  backward: conv3d_grad

- op: depthwise_conv2d
  description: A 2-D convolution that filters each channel by itself.
  args: (Tensor input, Tensor filter, int[] strides = {1, 1}, int[] paddings = {0, 0},
    str padding_algorithm = "EXPLICIT", int groups = 1, int[] dilations = {1, 1},
    str data_format = "NCHW")
  output: Tensor(out)
  infer_meta:
    spmd_rule: DepthwiseConv2dInferSpmd
  backward: depthwise_conv2d_grad

- op: pool2d
  description: The maximum or average of each window of an image.
  args: (Tensor x, IntArray kernel_size, int[] strides = {1, 1}, int[] paddings = {0, 0},
    bool ceil_mode = false, bool exclusive = true, str data_format = "NCHW",
    str pooling_type = "max", bool global_pooling = false, bool adaptive = false,
    str padding_algorithm = "EXPLICIT")
  output: Tensor(out)
  infer_meta:
    spmd_rule: Pool2dInferSpmd
  backward: pool2d_grad

- op: roi_align
  description: A grid of bilinear samples, averaged, from each box of an image.
  args: (Tensor x, Tensor boxes, Tensor boxes_num, int pooled_height = 1, int pooled_width = 1,
    float spatial_scale = 1.0, int sampling_ratio = -1, bool aligned = false)
  output: Tensor(out)
  optional: boxes_num
  infer_meta:
    spmd_rule: RoiAlignInferSpmd
  backward: roi_align_grad

# Attention

- op: flash_attn
  description: Attention over tensors laid out as [batch, seq, heads, dim].
  args: (Tensor q, Tensor k, Tensor v, Tensor fixed_seed_offset, Tensor attn_mask,
    float dropout = 0.0, bool causal = false, bool return_softmax = false, bool is_test = false,
    str rng_name = "")
  output: Tensor(out), Tensor(softmax), Tensor(softmax_lse), Tensor(seed_offset)
  optional: fixed_seed_offset, attn_mask
  infer_meta:
    spmd_rule: FlashAttInferSpmd
  backward: flash_attn_grad

- op: flashmask_attention
  description: Flash attention with a mask given as ranges of rows for each key.
  args: (Tensor q, Tensor k, Tensor v, Tensor startend_row_indices, Tensor fixed_seed_offset,
    float dropout = 0.0, bool causal = false, bool return_softmax = false, bool is_test = false,
    str rng_name = "")
  output: Tensor(out), Tensor(softmax), Tensor(softmax_lse), Tensor(seed_offset)
  optional: fixed_seed_offset
  infer_meta:
    spmd_rule: FlashMaskInferSpmd
  backward: flashmask_attention_grad

- op: fused_rotary_position_embedding
  description: Queries, keys and values rotated by their positions.
  args: (Tensor q, Tensor k, Tensor v, Tensor sin, Tensor cos, Tensor position_ids,
    bool use_neox_rotary_style = true, bool time_major = false, float rotary_emb_base = 10000.0)
  output: Tensor(out_q), Tensor(out_k), Tensor(out_v)
  optional: k, v, sin, cos, position_ids, out_k, out_v
  infer_meta:
    spmd_rule: FusedRopeInferSpmd
  backward: fused_rotary_position_embedding_grad

- op: scaled_dot_product_attention
  description: Attention over [batch, heads, seq, dim], where scale 0 means 1 / sqrt(dim). Query i
    stands at key first_query + i, and with a window sees only the keys that are nearer than that.
  args: (Tensor q, Tensor k, Tensor v, Tensor attn_mask, bool causal = false, float scale = 0.0,
    float dropout = 0.0, int window = 0, int first_query = 0)
  output: Tensor(out), Tensor(softmax_lse)
  optional: attn_mask
  infer_meta:
    spmd_rule: AttentionInferSpmd
  backward: scaled_dot_product_attention_grad

- op: general_attention
  description: scaled_dot_product_attention with three additions. A query sees only the keys of its
    own segment, a head's sink is the score of a key that has no value, and a softcap c turns each
    score s into c * tanh(s / c) before the mask.
  args: (Tensor q, Tensor k, Tensor v, Tensor attn_mask, Tensor q_segments, Tensor k_segments,
    Tensor sinks, bool causal = false, float scale = 0.0, float dropout = 0.0, int window = 0,
    int first_query = 0, float softcap = 0.0)
  output: Tensor(out), Tensor(softmax_lse)
  optional: attn_mask, q_segments, k_segments, sinks
  infer_meta:
    spmd_rule: GeneralAttentionInferSpmd
  backward: general_attention_grad

- op: packed_attention
  description: Attention over [tokens, heads, dim], inside each of the sequences that cu_seqlens
    bounds. A sequence's last query stands at its last key. The max_seqlens only serve to count FLOPs.
  args: (Tensor q, Tensor k, Tensor v, Tensor cu_seqlens_q, Tensor cu_seqlens_k,
    int max_seqlen_q = 0, int max_seqlen_k = 0, bool causal = false, float scale = 0.0,
    int window = 0)
  output: Tensor(out), Tensor(softmax_lse)
  infer_meta:
    spmd_rule: PackedAttentionInferSpmd
  backward: packed_attention_grad

- op: paged_attention
  description: Packed attention whose keys and values lie in caches of [pages, page, heads, dim].
    Sequence i has the first seqlens_k[i] rows of the pages in block_table[i].
  args: (Tensor q, Tensor k_cache, Tensor v_cache, Tensor cu_seqlens_q, Tensor seqlens_k,
    Tensor block_table, bool causal = false, float scale = 0.0, int window = 0)
  output: Tensor(out)
  infer_meta:
    spmd_rule: PagedAttentionInferSpmd

# Quantization

- op: dequantize
  description: x less the zero point of its block, times the scale of its block.
  args: (Tensor x, Tensor scale, Tensor zero_point, int[] block, DataType dtype = DataType::FLOAT32)
  output: Tensor(out)
  optional: zero_point
  infer_meta:
    spmd_rule: DequantizeInferSpmd
  traits: ForwardOnlyTrait

- op: scaled_matmul
  description: The product of x and y, each with a scale for every block, plus bias.
  args: (Tensor x, Tensor y, Tensor x_scale, Tensor y_scale, Tensor bias, int[] x_block,
    int[] y_block, bool transpose_y = false, DataType dtype = DataType::FLOAT32)
  output: Tensor(out)
  optional: bias
  infer_meta:
    spmd_rule: ScaledMatmulInferSpmd
  traits: ForwardOnlyTrait

- op: weight_only_matmul
  description: The product of x and a quantized weight, plus bias.
  args: (Tensor x, Tensor weight, Tensor scale, Tensor zero_point, Tensor bias, int[] block,
    bool transpose_weight = false)
  output: Tensor(out)
  optional: zero_point, bias
  infer_meta:
    spmd_rule: WeightOnlyMatmulInferSpmd
  backward: weight_only_matmul_grad

# Mixture of experts

- op: experts
  description: The weighted sum of the feed-forward layers that each token picks.
  args: (Tensor x, Tensor index, Tensor weights, Tensor up, Tensor down, Tensor up_bias,
    str activation = "silu", str gate = "halves", bool transposed = false, float alpha = 1.0,
    float limit = 0.0, float shift = 0.0)
  output: Tensor(out), Tensor(rows), Tensor(hidden), Tensor(results), Tensor(counts)
  optional: up_bias
  infer_meta:
    spmd_rule: ExpertsInferSpmd
  backward: experts_grad

- op: grouped_matmul
  description: Each row times the matrix of its group, or zeros if there is no such group.
  args: (Tensor x, Tensor y, Tensor group, bool transpose_y = false, int64_t first_group = 0)
  output: Tensor(out)
  infer_meta:
    spmd_rule: GroupedMatmulInferSpmd
  backward: grouped_matmul_grad

- op: moe_combine
  description: The weighted sum of the expert outputs of each token.
  args: (Tensor x, Tensor combine_weights, Tensor scatter_index)
  output: Tensor(y)
  infer_meta:
    spmd_rule: MoECombineInferSpmd
  backward: moe_combine_grad

- op: moe_combine_auto
  description: The form of moe_combine that Paddle's automatic parallelism calls.
  args: (Tensor x, Tensor combine_weights, Tensor scatter_index)
  output: Tensor(y)
  infer_meta:
    spmd_rule: MoECombineInferSpmd
  backward: moe_combine_auto_grad

- op: moe_gate_dispatch_auto
  description: Each token sent to its k best experts, up to their capacity.
  args: (Tensor x, Tensor gate_logits, Tensor corr_bias, int64_t k, int64_t capacity,
    bool use_pad = true)
  output: Tensor(y), Tensor(combine_weights), Tensor(scatter_index), Tensor(expert_offset),
    Tensor(expert_id)
  optional: corr_bias
  infer_meta:
    spmd_rule: MoEGateDispatchInferSpmd
  backward: moe_gate_dispatch_auto_grad

# Optimizers and loss scaling

- op: adam_
  description: One step of Adam.
  args: (Tensor param, Tensor grad, Tensor learning_rate, Tensor moment1, Tensor moment2,
    Tensor moment2_max, Tensor beta1_pow, Tensor beta2_pow, Tensor master_param, Tensor skip_update,
    Scalar beta1 = 0.9, Scalar beta2 = 0.999, Scalar epsilon = 1e-8, bool lazy_mode = false,
    int64_t min_row_size_to_use_multithread = 1000, bool multi_precision = false,
    bool use_global_beta_pow = false, bool amsgrad = false)
  output: Tensor(param_out), Tensor(moment1_out), Tensor(moment2_out), Tensor(moment2_max_out),
    Tensor(beta1_pow_out), Tensor(beta2_pow_out), Tensor(master_param_out)
  optional: moment2_max, master_param, skip_update, moment2_max_out, master_param_out
  inplace: (param -> param_out), (moment1 -> moment1_out), (moment2 -> moment2_out),
    (moment2_max -> moment2_max_out), (beta1_pow -> beta1_pow_out), (beta2_pow -> beta2_pow_out),
    (master_param -> master_param_out)
  infer_meta:
    spmd_rule: AdamInferSpmdDynamic

- op: adamw_
  description: One step of Adam with decoupled weight decay.
  args: (Tensor param, Tensor grad, Tensor learning_rate, Tensor moment1, Tensor moment2,
    Tensor moment2_max, Tensor beta1_pow, Tensor beta2_pow, Tensor master_param, Tensor skip_update,
    Scalar beta1 = 0.9, Scalar beta2 = 0.999, Scalar epsilon = 1e-8, float lr_ratio = 1.0,
    float coeff = 0.01, bool with_decay = false, bool lazy_mode = false,
    int64_t min_row_size_to_use_multithread = 1000, bool multi_precision = false,
    bool use_global_beta_pow = false, bool amsgrad = false)
  output: Tensor(param_out), Tensor(moment1_out), Tensor(moment2_out), Tensor(moment2_max_out),
    Tensor(beta1_pow_out), Tensor(beta2_pow_out), Tensor(master_param_out)
  optional: moment2_max, master_param, skip_update, moment2_max_out, master_param_out
  inplace: (param -> param_out), (moment1 -> moment1_out), (moment2 -> moment2_out),
    (moment2_max -> moment2_max_out), (beta1_pow -> beta1_pow_out), (beta2_pow -> beta2_pow_out),
    (master_param -> master_param_out)
  infer_meta:
    spmd_rule: AdamwInferSpmdDynamic

- op: check_finite_and_unscale_
  description: The tensors divided by scale, and whether any element is not finite.
  args: (Tensor[] x, Tensor scale)
  output: Tensor[](out){x.size()}, Tensor(found_infinite)
  inplace: (x -> out)
  infer_meta:
    spmd_rule: CheckFiniteAndUnscaleSpmd

- op: coalesce_tensor_
  description: The tensors, and one flat buffer that holds them all.
  args: (Tensor[] input, DataType dtype, bool copy_data = false, bool set_constant = false,
    bool persist_output = false, float constant = 0.0, bool use_align = true, int align_size = -1,
    int size_of_dtype = -1, int64_t[] concated_shapes = {}, int64_t[] concated_ranks = {})
  output: Tensor[](output){input.size()}, Tensor(fused_output)
  inplace: (input -> output)
  infer_meta:
    spmd_rule: CoalesceTensorInferSpmd

- op: sgd_
  description: One step of gradient descent.
  args: (Tensor param, Tensor learning_rate, Tensor grad, Tensor master_param,
    bool multi_precision = false)
  output: Tensor(param_out), Tensor(master_param_out)
  optional: master_param, master_param_out
  inplace: (param -> param_out), (master_param -> master_param_out)
  infer_meta:
    spmd_rule: SgdInferSpmd

- op: update_loss_scaling_
  description: The next loss scale, with the tensors zeroed after an overflow.
  args: (Tensor[] x, Tensor found_infinite, Tensor prev_loss_scaling, Tensor in_good_steps,
    Tensor in_bad_steps, int incr_every_n_steps = 1000, int decr_every_n_nan_or_inf = 2,
    float incr_ratio = 2.0, float decr_ratio = 0.5, Scalar stop_update = false)
  output: Tensor[](out){x.size()}, Tensor(loss_scaling), Tensor(out_good_steps),
    Tensor(out_bad_steps)
  inplace: (x -> out), (prev_loss_scaling -> loss_scaling), (in_good_steps -> out_good_steps),
    (in_bad_steps -> out_bad_steps)
  infer_meta:
    spmd_rule: UpdateLossScalingSpmd
