# PyTorch operators that no op of ops.yaml expresses. docs/adding-an-op.md shows how to add one.
#
# An op's name starts with aten_. Its arguments have ATen's names and defaults, with x for self.
# Rules in Python are in shardwise/rules/aten/.

- version: 1

- x-unary: &unary
    args: (Tensor x)
    output: Tensor(out)
    infer_meta: {spmd_rule: ElementwiseUnaryInferSpmd}
  x-predicate: &predicate
    <<: *unary
    traits: ForwardOnlyTrait
    infer_meta: {spmd_rule: a* -> a*; dtype out bool}
  x-linear: &linear
    <<: *unary
    infer_meta: {spmd_rule: a* -> a*; linear x}
  x-binary: &binary
    args: (Tensor x, Tensor other)
    output: Tensor(out)
    infer_meta: {spmd_rule: ElementwiseBinaryInferSpmd}
  x-pick: &pick
    args: (Tensor x, int dim, bool keepdim = false)
    output: Tensor(values), Tensor(indices)
    infer_meta:
      spmd_rule: a* n[dim] b* -> a* 1?keepdim b*, a* 1?keepdim b*; whole n; dtype indices int64
  x-upsample: &upsample
    args: (Tensor input, int[] output_size, bool align_corners, double[] scale_factors)
    output: Tensor(out)
    optional: output_size, scale_factors
    infer_meta: {spmd_rule: AtenUpsample}
  x-upsample-nearest: &upsample_nearest
    <<: *upsample
    args: (Tensor input, int[] output_size, double[] scale_factors)

# Elementwise

- {<<: *unary, op: aten_angle, torch_op: "aten::angle"}
- {<<: *unary, op: aten_erfc, torch_op: "aten::erfc"}
- {<<: *unary, op: aten_exp2, torch_op: "aten::exp2"}
- {<<: *unary, op: aten_frac, torch_op: "aten::frac"}
- {<<: *unary, op: aten_i0, torch_op: "aten::i0"}
- {<<: *unary, op: aten_sgn, torch_op: "aten::sgn"}
- {<<: *unary, op: aten_sinc, torch_op: "aten::sinc"}
- {<<: *linear, op: aten_conj_physical, torch_op: "aten::conj_physical"}
- {<<: *linear, op: aten_deg2rad, torch_op: "aten::deg2rad"}
- {<<: *linear, op: aten_rad2deg, torch_op: "aten::rad2deg"}
- {<<: *predicate, op: aten_isneginf, torch_op: "aten::isneginf"}
- {<<: *predicate, op: aten_isposinf, torch_op: "aten::isposinf"}
- {<<: *predicate, op: aten_signbit, torch_op: "aten::signbit"}
- {<<: *binary, op: aten_copysign, torch_op: "aten::copysign.Tensor"}
- {<<: *binary, op: aten_fmod, torch_op: "aten::fmod.Tensor"}
- {<<: *binary, op: aten_hypot, torch_op: "aten::hypot"}
- {<<: *binary, op: aten_igamma, torch_op: "aten::igamma"}
- {<<: *binary, op: aten_igammac, torch_op: "aten::igammac"}
- {<<: *binary, op: aten_logaddexp, torch_op: "aten::logaddexp"}
- {<<: *binary, op: aten_logaddexp2, torch_op: "aten::logaddexp2"}
- {<<: *binary, op: aten_nextafter, torch_op: "aten::nextafter"}
- {<<: *binary, op: aten_xlogy, torch_op: "aten::xlogy.Tensor"}

- op: aten_fmod_scalar
  torch_op: aten::fmod.Scalar
  <<: *unary
  args: (Tensor x, Scalar other)

- op: aten_logit
  torch_op: aten::logit
  <<: *unary
  args: (Tensor x, double eps)
  optional: eps

- op: aten_mvlgamma
  torch_op: aten::mvlgamma
  <<: *unary
  args: (Tensor x, int p)

- op: aten_round
  torch_op: aten::round.decimals
  <<: *unary
  args: (Tensor x, int decimals)

- op: aten_polygamma
  torch_op: aten::polygamma
  args: (int n, Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: a* -> a*

- op: aten_frexp
  torch_op: aten::frexp.Tensor
  args: (Tensor x)
  output: Tensor(mantissa), Tensor(exponent)
  infer_meta:
    spmd_rule: a* -> a*, a*; dtype exponent int32

- op: aten_heaviside
  torch_op: aten::heaviside
  <<: *binary
  args: (Tensor x, Tensor values)

- op: aten_ldexp
  torch_op: aten::ldexp.Tensor
  args: (Tensor x, Tensor other)
  output: Tensor(out)
  infer_meta:
    spmd_rule: "..., ... -> ...; linear x"

- op: aten_lerp_scalar
  torch_op: aten::lerp.Scalar
  args: (Tensor x, Tensor end, Scalar weight)
  output: Tensor(out)
  infer_meta:
    spmd_rule: "..., ... -> ...; linear x end"

- op: aten_lerp
  torch_op: aten::lerp.Tensor
  args: (Tensor x, Tensor end, Tensor weight)
  output: Tensor(out)
  infer_meta:
    spmd_rule: "..., ..., ... -> ...; linear x end"

- op: aten_addcmul
  torch_op: aten::addcmul
  args: (Tensor x, Tensor tensor1, Tensor tensor2, Scalar value = 1)
  output: Tensor(out)
  infer_meta:
    spmd_rule: "..., ..., ... -> ...; linear x tensor1; linear x tensor2"

- op: aten_addcdiv
  torch_op: aten::addcdiv
  args: (Tensor x, Tensor tensor1, Tensor tensor2, Scalar value = 1)
  output: Tensor(out)
  infer_meta:
    spmd_rule: "..., ..., ... -> ...; linear x tensor1"

- op: aten_clamp
  torch_op: aten::clamp.Tensor
  args: (Tensor x, Tensor min, Tensor max)
  output: Tensor(out)
  optional: min, max
  infer_meta:
    spmd_rule: "..., ..., ... -> ..."

- op: aten_native_dropout_backward
  torch_op: aten::native_dropout_backward
  args: (Tensor grad_output, Tensor mask, double scale)
  output: Tensor(out)
  infer_meta:
    spmd_rule: "..., ... -> ...; linear grad_output"

- op: aten_complex
  torch_op: aten::complex
  args: (Tensor real, Tensor imag)
  output: Tensor(out)
  infer_meta:
    spmd_rule: AtenComplex

- op: aten_polar
  torch_op: aten::polar
  args: (Tensor abs, Tensor angle)
  output: Tensor(out)
  infer_meta:
    spmd_rule: AtenPolar

- op: aten_view_as_real
  torch_op: aten::view_as_real
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: AtenViewAsReal

# Along one axis

- op: aten_cumprod
  torch_op: aten::cumprod
  args: (Tensor x, int dim)
  output: Tensor(out)
  infer_meta:
    spmd_rule: a* n[dim] b* -> a* n b*; whole n

- op: aten_logcumsumexp
  torch_op: aten::logcumsumexp
  args: (Tensor x, int dim)
  output: Tensor(out)
  infer_meta:
    spmd_rule: a* n[dim] b* -> a* n b*; whole n

- op: aten_safe_softmax
  torch_op: aten::_safe_softmax
  args: (Tensor x, int dim)
  output: Tensor(out)
  infer_meta:
    spmd_rule: a* n[dim] b* -> a* n b*; whole n

- {<<: *pick, op: aten_median_along, torch_op: "aten::median.dim"}
- {<<: *pick, op: aten_nanmedian_along, torch_op: "aten::nanmedian.dim"}

- op: aten_mode
  torch_op: aten::mode
  <<: *pick
  args: (Tensor x, int dim = -1, bool keepdim = false)

- op: aten_kthvalue
  torch_op: aten::kthvalue
  <<: *pick
  args: (Tensor x, int k, int dim = -1, bool keepdim = false)

- op: aten_median
  torch_op: aten::median
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: a* -> (); whole a

- op: aten_nanmedian
  torch_op: aten::nanmedian
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: a* -> (); whole a

- op: aten_renorm
  torch_op: aten::renorm
  args: (Tensor x, Scalar p, int dim, Scalar maxnorm)
  output: Tensor(out)
  infer_meta:
    spmd_rule: a* n[dim] b* -> a* n b*; whole a b

- op: aten_linalg_cross
  torch_op: aten::linalg_cross
  args: (Tensor x, Tensor other, int dim = -1)
  output: Tensor(out)
  infer_meta:
    spmd_rule: AtenCross

- op: aten_fft_c2c
  torch_op: aten::_fft_c2c
  args: (Tensor x, int[] dim, int normalization, bool forward)
  output: Tensor(out)
  infer_meta:
    spmd_rule: AtenFft

- op: aten_fft_r2c
  torch_op: aten::_fft_r2c
  args: (Tensor x, int[] dim, int normalization, bool onesided)
  output: Tensor(out)
  infer_meta:
    spmd_rule: AtenRealFft

- op: aten_fft_c2r
  torch_op: aten::_fft_c2r
  args: (Tensor x, int[] dim, int normalization, int last_dim_size)
  output: Tensor(out)
  infer_meta:
    spmd_rule: AtenInverseRealFft

# Windows and diagonals

- op: aten_unfold
  torch_op: aten::unfold
  args: (Tensor x, int dimension, int size, int step)
  output: Tensor(out)
  infer_meta:
    spmd_rule: AtenUnfold

- op: aten_diagonal
  torch_op: aten::diagonal
  args: (Tensor x, int offset = 0, int dim1 = 0, int dim2 = 1)
  output: Tensor(out)
  infer_meta:
    spmd_rule: AtenDiagonal

- op: aten_diagonal_scatter
  torch_op: aten::diagonal_scatter
  args: (Tensor x, Tensor src, int offset = 0, int dim1 = 0, int dim2 = 1)
  output: Tensor(out)
  infer_meta:
    spmd_rule: AtenDiagonalScatter

- op: aten_diag_embed
  torch_op: aten::diag_embed
  args: (Tensor x, int offset = 0, int dim1 = -2, int dim2 = -1)
  output: Tensor(out)
  infer_meta:
    spmd_rule: AtenDiagEmbed

# Indices

- op: aten_scatter_add
  torch_op: aten::scatter_add
  args: (Tensor x, int dim, Tensor index, Tensor src)
  output: Tensor(out)
  infer_meta:
    spmd_rule: AtenScatter

- op: aten_scatter
  torch_op: aten::scatter.src
  args: (Tensor x, int dim, Tensor index, Tensor src)
  output: Tensor(out)
  infer_meta:
    spmd_rule: AtenScatter

- op: aten_scatter_reduce
  torch_op: aten::scatter_reduce.two
  args: (Tensor x, int dim, Tensor index, Tensor src, str reduce, bool include_self = true)
  output: Tensor(out)
  infer_meta:
    spmd_rule: AtenScatterReduce

- op: aten_index_reduce
  torch_op: aten::index_reduce
  args: (Tensor x, int dim, Tensor index, Tensor source, str reduce, bool include_self = true)
  output: Tensor(out)
  infer_meta:
    spmd_rule: a* n[dim] b*, i, a* i b* -> a* n b*; whole n i

- op: aten_masked_scatter
  torch_op: aten::masked_scatter
  args: (Tensor x, Tensor mask, Tensor source)
  output: Tensor(out)
  infer_meta:
    spmd_rule: a*, m*, s* -> a*; whole a m s; linear x source

- op: aten_put
  torch_op: aten::put
  args: (Tensor x, Tensor index, Tensor source, bool accumulate = false)
  output: Tensor(out)
  infer_meta:
    spmd_rule: a*, i*, s* -> a*; whole a i s; linear x source

- op: aten_bucketize
  torch_op: aten::bucketize.Tensor
  args: (Tensor x, Tensor boundaries, bool out_int32 = false, bool right = false)
  output: Tensor(out)
  traits: ForwardOnlyTrait
  infer_meta:
    spmd_rule: AtenBucketize

- op: aten_searchsorted
  torch_op: aten::searchsorted.Tensor
  args: (Tensor sorted_sequence, Tensor x, bool out_int32 = false, bool right = false, str side,
    Tensor sorter)
  output: Tensor(out)
  optional: side, sorter
  traits: ForwardOnlyTrait
  infer_meta:
    spmd_rule: AtenSearchSorted

- op: aten_isin
  torch_op: aten::isin.Tensor_Tensor
  args: (Tensor elements, Tensor test_elements, bool assume_unique = false, bool invert = false)
  output: Tensor(out)
  traits: ForwardOnlyTrait
  infer_meta:
    spmd_rule: a*, t* -> a*; whole t; dtype out bool

# Matrices, of which only the batch is sharded

- op: aten_cholesky
  torch_op: aten::cholesky
  args: (Tensor x, bool upper = false)
  output: Tensor(out)
  infer_meta:
    spmd_rule: b* m n -> b* m n; whole m n

- op: aten_linalg_cholesky
  torch_op: aten::linalg_cholesky
  args: (Tensor x, bool upper = false)
  output: Tensor(out)
  infer_meta:
    spmd_rule: b* m n -> b* m n; whole m n

- op: aten_cholesky_inverse
  torch_op: aten::cholesky_inverse
  args: (Tensor x, bool upper = false)
  output: Tensor(out)
  infer_meta:
    spmd_rule: b* m n -> b* m n; whole m n

- op: aten_linalg_inv
  torch_op: aten::linalg_inv
  args: (Tensor A)
  output: Tensor(out)
  infer_meta:
    spmd_rule: b* m n -> b* m n; whole m n

- op: aten_linalg_matrix_exp
  torch_op: aten::linalg_matrix_exp
  args: (Tensor x)
  output: Tensor(out)
  infer_meta:
    spmd_rule: b* m n -> b* m n; whole m n

- op: aten_linalg_det
  torch_op: aten::linalg_det
  args: (Tensor A)
  output: Tensor(out)
  infer_meta:
    spmd_rule: b* m n -> b*; whole m n

- op: aten_linalg_slogdet
  torch_op: aten::linalg_slogdet
  args: (Tensor A)
  output: Tensor(sign), Tensor(logabsdet)
  infer_meta:
    spmd_rule: b* m n -> b*, b*; whole m n

- op: aten_cholesky_solve
  torch_op: aten::cholesky_solve
  args: (Tensor x, Tensor input2, bool upper = false)
  output: Tensor(out)
  infer_meta:
    spmd_rule: "... n k, ... n m -> ... n k; whole n m; linear x"

- op: aten_linalg_solve_triangular
  torch_op: aten::linalg_solve_triangular
  args: (Tensor x, Tensor B, bool upper, bool left = true, bool unitriangular = false)
  output: Tensor(out)
  infer_meta:
    spmd_rule: "... p q, ... m n -> ... m n; whole p q m n; linear B"

- op: aten_cdist
  torch_op: aten::cdist
  args: (Tensor x1, Tensor x2, double p = 2, int compute_mode)
  output: Tensor(out)
  optional: compute_mode
  infer_meta:
    spmd_rule: "... m d, ... n d -> ... m n; whole d"

- op: aten_cdist_forward
  torch_op: aten::_cdist_forward
  args: (Tensor x1, Tensor x2, double p, int compute_mode)
  output: Tensor(out)
  optional: compute_mode
  infer_meta:
    spmd_rule: "... m d, ... n d -> ... m n; whole d"

- op: aten_pdist_forward
  torch_op: aten::_pdist_forward
  args: (Tensor x, double p = 2)
  output: Tensor(out)
  infer_meta:
    spmd_rule: AtenPdist

- op: aten_bilinear
  torch_op: aten::bilinear
  args: (Tensor input1, Tensor input2, Tensor weight, Tensor bias)
  output: Tensor(out)
  optional: bias
  infer_meta:
    spmd_rule: b* i, b* j, o i j, o -> b* o; whole i j; plus bias; linear input1; linear input2

# Images

- op: aten_avg_pool2d
  torch_op: aten::avg_pool2d
  args: (Tensor x, int[] kernel_size, int[] stride = {}, int[] padding = {0},
    bool ceil_mode = false, bool count_include_pad = true, int divisor_override)
  output: Tensor(out)
  optional: divisor_override
  infer_meta:
    spmd_rule: AtenAvgPool2d

- op: aten_avg_pool3d
  torch_op: aten::avg_pool3d
  args: (Tensor x, int[] kernel_size, int[] stride = {}, int[] padding = {0},
    bool ceil_mode = false, bool count_include_pad = true, int divisor_override)
  output: Tensor(out)
  optional: divisor_override
  infer_meta:
    spmd_rule: AtenAvgPool3d

- op: aten_max_pool2d
  torch_op: aten::max_pool2d_with_indices
  args: (Tensor x, int[] kernel_size, int[] stride = {}, int[] padding = {0},
    int[] dilation = {1}, bool ceil_mode = false)
  output: Tensor(out), Tensor(indices)
  infer_meta:
    spmd_rule: AtenMaxPool2d

- op: aten_max_pool3d
  torch_op: aten::max_pool3d_with_indices
  args: (Tensor x, int[] kernel_size, int[] stride = {}, int[] padding = {0},
    int[] dilation = {1}, bool ceil_mode = false)
  output: Tensor(out), Tensor(indices)
  infer_meta:
    spmd_rule: AtenMaxPool3d

- op: aten_adaptive_avg_pool3d
  torch_op: aten::_adaptive_avg_pool3d
  args: (Tensor x, int[] output_size)
  output: Tensor(out)
  infer_meta:
    spmd_rule: AtenAdaptiveAvgPool

- op: aten_adaptive_max_pool2d
  torch_op: aten::adaptive_max_pool2d
  args: (Tensor x, int[] output_size)
  output: Tensor(out), Tensor(indices)
  infer_meta:
    spmd_rule: AtenAdaptiveMaxPool

- op: aten_adaptive_max_pool3d
  torch_op: aten::adaptive_max_pool3d
  args: (Tensor x, int[] output_size)
  output: Tensor(out), Tensor(indices)
  infer_meta:
    spmd_rule: AtenAdaptiveMaxPool

- op: aten_max_unpool2d
  torch_op: aten::max_unpool2d
  args: (Tensor x, Tensor indices, int[] output_size)
  output: Tensor(out)
  infer_meta:
    spmd_rule: AtenMaxUnpool

- op: aten_max_unpool3d
  torch_op: aten::max_unpool3d
  args: (Tensor x, Tensor indices, int[] output_size, int[] stride, int[] padding)
  output: Tensor(out)
  infer_meta:
    spmd_rule: AtenMaxUnpool

- {<<: *upsample_nearest, op: aten_upsample_nearest1d, torch_op: "aten::upsample_nearest1d.vec"}
- {<<: *upsample_nearest, op: aten_upsample_nearest2d, torch_op: "aten::upsample_nearest2d.vec"}
- {<<: *upsample_nearest, op: aten_upsample_nearest3d, torch_op: "aten::upsample_nearest3d.vec"}
- {<<: *upsample_nearest, op: aten_nearest_exact1d, torch_op: "aten::_upsample_nearest_exact1d.vec"}
- {<<: *upsample_nearest, op: aten_nearest_exact2d, torch_op: "aten::_upsample_nearest_exact2d.vec"}
- {<<: *upsample_nearest, op: aten_nearest_exact3d, torch_op: "aten::_upsample_nearest_exact3d.vec"}
- {<<: *upsample, op: aten_upsample_linear1d, torch_op: "aten::upsample_linear1d.vec"}
- {<<: *upsample, op: aten_upsample_bilinear2d, torch_op: "aten::upsample_bilinear2d.vec"}
- {<<: *upsample, op: aten_upsample_bicubic2d, torch_op: "aten::upsample_bicubic2d.vec"}
- {<<: *upsample, op: aten_upsample_trilinear3d, torch_op: "aten::upsample_trilinear3d.vec"}
- {<<: *upsample, op: aten_bilinear2d_aa, torch_op: "aten::_upsample_bilinear2d_aa.vec"}
- {<<: *upsample, op: aten_bicubic2d_aa, torch_op: "aten::_upsample_bicubic2d_aa.vec"}

- op: aten_grid_sampler_2d
  torch_op: aten::grid_sampler_2d
  args: (Tensor input, Tensor grid, int interpolation_mode, int padding_mode, bool align_corners)
  output: Tensor(out)
  infer_meta:
    spmd_rule: n c h w, n p q 2 -> n c p q; whole h w; linear input

- op: aten_grid_sampler_3d
  torch_op: aten::grid_sampler_3d
  args: (Tensor input, Tensor grid, int interpolation_mode, int padding_mode, bool align_corners)
  output: Tensor(out)
  infer_meta:
    spmd_rule: n c d h w, n p q r 3 -> n c p q r; whole d h w; linear input

- op: aten_im2col
  torch_op: aten::im2col
  args: (Tensor x, int[] kernel_size, int[] dilation, int[] padding, int[] stride)
  output: Tensor(out)
  infer_meta:
    spmd_rule: AtenIm2Col

- op: aten_col2im
  torch_op: aten::col2im
  args: (Tensor x, int[] output_size, int[] kernel_size, int[] dilation, int[] padding,
    int[] stride)
  output: Tensor(out)
  infer_meta:
    spmd_rule: AtenCol2Im

- op: aten_conv_transpose3d
  torch_op: aten::conv_transpose3d.input
  args: (Tensor input, Tensor weight, Tensor bias, int[] stride = {1, 1, 1}, int[] padding = {0,
    0, 0}, int[] output_padding = {0, 0, 0}, int groups = 1, int[] dilation = {1, 1, 1})
  output: Tensor(out)
  optional: bias
  infer_meta:
    spmd_rule: AtenConvTranspose3d

# Losses. The importer asks for each sample's, and reduces those with ops of ops.yaml.

- op: aten_binary_cross_entropy
  torch_op: aten::binary_cross_entropy
  args: (Tensor x, Tensor target, Tensor weight, int reduction = 1)
  output: Tensor(out)
  optional: weight
  infer_meta:
    spmd_rule: AtenWeightedLoss

- op: aten_binary_cross_entropy_with_logits
  torch_op: aten::binary_cross_entropy_with_logits
  args: (Tensor x, Tensor target, Tensor weight, Tensor pos_weight, int reduction = 1)
  output: Tensor(out)
  optional: weight, pos_weight
  infer_meta:
    spmd_rule: AtenLogitsLoss

- op: aten_huber_loss
  torch_op: aten::huber_loss
  args: (Tensor x, Tensor target, int reduction = 1, double delta = 1)
  output: Tensor(out)
  infer_meta:
    spmd_rule: AtenElementwiseLoss

- op: aten_smooth_l1_loss
  torch_op: aten::smooth_l1_loss
  args: (Tensor x, Tensor target, int reduction = 1, double beta = 1)
  output: Tensor(out)
  infer_meta:
    spmd_rule: AtenElementwiseLoss

- op: aten_soft_margin_loss
  torch_op: aten::soft_margin_loss
  args: (Tensor x, Tensor target, int reduction = 1)
  output: Tensor(out)
  infer_meta:
    spmd_rule: AtenElementwiseLoss

- op: aten_multi_margin_loss
  torch_op: aten::multi_margin_loss
  args: (Tensor x, Tensor target, Scalar p = 1, Scalar margin = 1, Tensor weight, int reduction = 1)
  output: Tensor(out)
  optional: weight
  infer_meta:
    spmd_rule: AtenMultiMarginLoss

- op: aten_multilabel_margin_loss
  torch_op: aten::multilabel_margin_loss
  args: (Tensor x, Tensor target, int reduction = 1)
  output: Tensor(out)
  infer_meta:
    spmd_rule: AtenMultilabelMarginLoss
