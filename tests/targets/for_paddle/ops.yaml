# Beside the examples and tests/generator/notation_ops.py: the founding rules, under names that
# Paddle lacks, and the corners of the notation and of C++.
- op: my_layer_norm
  args: (Tensor x, Tensor scale, Tensor bias, float epsilon = 1e-5, int begin_norm_axis = 1)
  output: Tensor(out), Tensor(mean), Tensor(variance)
  optional: scale, bias
  infer_meta:
    spmd_rule: a* b*[begin_norm_axis], (b*), (b*) -> a* b*, (a*), (a*); whole b
  backward: my_layer_norm_grad
- backward_op: my_layer_norm_grad
  forward: >-
    my_layer_norm (Tensor x, Tensor scale, Tensor bias, float epsilon, int begin_norm_axis)
    -> Tensor(out), Tensor(mean), Tensor(variance)
  args: >-
    (Tensor x, Tensor scale, Tensor bias, Tensor mean, Tensor variance, Tensor out_grad,
    float epsilon, int begin_norm_axis)
  output: Tensor(x_grad), Tensor(scale_grad), Tensor(bias_grad)
  optional: scale, bias, scale_grad, bias_grad
  no_need_buffer: bias

- op: my_multiply
  args: (Tensor x, Tensor y)
  output: Tensor(out)
  infer_meta:
    spmd_rule: ..., ... -> ...; linear x; linear y; prefer rank; dtype out x y
  backward: my_multiply_grad
- backward_op: my_multiply_grad
  forward: my_multiply (Tensor x, Tensor y) -> Tensor(out)
  args: (Tensor x, Tensor y, Tensor out_grad, int axis = -1)
  output: Tensor(x_grad), Tensor(y_grad)

- op: my_squared_l2_norm
  args: (Tensor x)
  output: Tensor(out)
  infer_meta: {spmd_rule: ... -> 1; sum ...}
  backward: my_squared_l2_norm_grad
- backward_op: my_squared_l2_norm_grad
  forward: my_squared_l2_norm (Tensor x) -> Tensor(out)
  args: (Tensor x, Tensor out_grad)
  output: Tensor(x_grad)

- op: affine
  args: (Tensor x, Tensor w, Tensor b)
  output: Tensor(out)
  optional: b
  infer_meta:
    spmd_rule: ... k, k n, n -> ... n; sum k; plus b; linear x; linear w
  backward: affine_grad
- backward_op: affine_grad
  forward: affine (Tensor input, Tensor w, Tensor b) -> Tensor(y)
  args: (Tensor input, Tensor w, Tensor y_grad)
  output: Tensor(input_grad), Tensor(w_grad), Tensor(b_grad)

- op: heads
  args: (Tensor x, int h)
  output: Tensor(out)
  infer_meta: {spmd_rule: b (h d) -> b h d; linear x}
  backward: heads_grad
- backward_op: heads_grad
  forward: heads (Tensor x, int h) -> Tensor(out)
  args: (Tensor out_grad)
  output: Tensor(x_grad)

- op: squash
  args: (Tensor x, int axis)
  output: Tensor(out)
  infer_meta:
    spmd_rule: a* b*[axis] -> (a*) (b*); linear x
  backward: squash_grad
- backward_op: squash_grad
  forward: squash (Tensor x, int axis) -> Tensor(out)
  args: (Tensor x, Tensor out_grad, int axis)
  output: Tensor(x_grad)
  no_need_buffer: x

- op: normalise
  args: (Tensor x, Scalar(int) axis)
  output: Tensor(out)
  infer_meta:
    spmd_rule: a* n[axis] b* -> a* n b*; whole n
  backward: normalise_grad
- backward_op: normalise_grad
  forward: normalise (Tensor x, Scalar(int) axis) -> Tensor(out)
  args: (Tensor out, Tensor out_grad, Scalar(int) axis)
  output: Tensor(x_grad)

- op: peak
  args: (Tensor x)
  output: Tensor(out)
  infer_meta: {spmd_rule: b n -> b; max n}
  backward: peak_grad
- backward_op: peak_grad
  forward: peak (Tensor x) -> Tensor(out)
  args: (Tensor x, Tensor out, Tensor out_grad)
  output: Tensor(x_grad)

- op: mean_of_sums
  args: (Tensor x)
  output: Tensor(out)
  infer_meta: {spmd_rule: b m n -> b; avg m; sum n; linear x}

- op: peak_and_total
  args: (Tensor x, Tensor y)
  output: Tensor(peak), Tensor(total)
  infer_meta:
    spmd_rule: m, n -> (), (); min m; sum n; independent peak of n; independent total of m; linear y

- op: top
  args: (Tensor x, int64_t k)
  output: Tensor(out), Tensor(at)
  infer_meta:
    spmd_rule: ... n -> ... k, ... k; whole n; dtype at int64

- op: blocks
  args: (Tensor x, Tensor scales, int size)
  output: Tensor(out)
  infer_meta:
    spmd_rule: m (k size), m k -> m (k size); short k; linear x

- op: copies
  args: (Tensor x, int count)
  output: Tensor[](outs){count}
  infer_meta: {spmd_rule: ... -> ...; linear x}

- op: add_all
  args: (Tensor[] xs)
  output: Tensor(out)
  infer_meta: {spmd_rule: ... -> ...; linear xs}

# Names that C++ has taken, and text that would end a comment or a string.
- op: template
  description: "Ends in a splice */ \"\e \u202e\n#error no ??/\n#error no \\"
  args: >-
    (Tensor errno, Tensor EOF, double new = 1.0, str linux = "a", IntArray NULL = {1},
    float[] auto = {1.0}, Scalar this = 1, Place union = {}, bool[] not = {true}, int operator = 0)
  output: Tensor(errno)
  inplace: (errno -> errno)
  infer_meta:
    spmd_rule: größe* 行[operator], 行 -> größe* 行
- op: template_
  args: (Tensor x)
  output: Tensor(out)
  infer_meta: {spmd_rule: n -> n}

# Answers that differ from ours on purpose.
- op: peak_of_sums
  args: (Tensor x)
  output: Tensor(out)
  infer_meta: {spmd_rule: m n -> (); max m; sum n}
- op: convert
  args: (Tensor x, DataType dtype)
  output: Tensor(out)
  infer_meta: {spmd_rule: ... -> ...; linear x; dtype out dtype}
- op: with_positions
  args: (Tensor x)
  output: Tensor(out), Tensor(at)
  infer_meta:
    spmd_rule: n -> n, n; linear x; dtype at int64

# Paddle has a rule of this name, and a function of this signature.
- op: elementwise_unary
  args: (Tensor x)
  output: Tensor(out)
  infer_meta: {spmd_rule: n -> n; whole n}
