"""Names under which Paddle registers one rule. It is told nothing of the op but its tensors."""

__all__: list[str] = []

UNARY = (
    *("elementwise_unary", "abs", "acos", "acosh", "asin", "asinh", "assign", "atan", "atanh"),
    *("bernoulli", "bitwise_not", "ceil", "celu", "clip", "conj", "cos", "cosh", "digamma"),
    *("dropout", "elu", "erf", "erfinv", "exp", "expm1", "fill", "floor", "hardshrink"),
    *("hardsigmoid", "hardswish", "hardtanh", "leaky_relu", "lgamma", "log", "log10", "log1p"),
    *("log2", "logical_not", "logit", "logsigmoid", "mish", "poisson", "pow", "reciprocal"),
    *("relu", "relu6", "round", "rsqrt", "scale", "selu", "sigmoid", "sign", "silu", "sin"),
    *("sinh", "softplus", "softshrink", "softsign", "sqrt", "square", "stanh", "swish", "tan"),
    *("tanh", "tanh_shrink", "thresholded_relu", "trunc"),
)
BINARY = (
    *("elementwise_binary", "add", "bitwise_and", "bitwise_or", "bitwise_xor", "divide"),
    *("elementwise_add", "elementwise_div", "elementwise_mul", "elementwise_pow"),
    *("floor_divide", "fmax", "fmin", "greater_than", "heaviside", "less_than", "logical_and"),
    *("logical_or", "logical_xor", "maximum", "minimum", "not_equal", "remainder", "subtract"),
    "trunc_divide",
)
# Older names, and the ones that they stand for.
ALIASES = {
    "default_": "default_data_parallel",
    "expand_as_v2": "expand_as",
    "lookup_table_v2": "embedding",
    "matmul_v2": "matmul",
    "reduce_max": "max",
    "reduce_sum": "sum",
    "reshape2": "reshape",
    "softmax_with_cross_entropy": "cross_entropy_with_softmax",
    "transpose2": "transpose",
    "unsqueeze2": "unsqueeze",
}
