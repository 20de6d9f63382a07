"""Valid forward arguments for each of Paddle's rules, drawn at random.

In an argument list, a tuple is a tensor's shape and None is an absent tensor.
"""

from math import lcm, prod

from shardwise.compat.paddle.families import BINARY, UNARY

DRAWS = {}


class Dice:
    """Sizes are mostly multiples of every mesh axis, and in some calls odd ones or 1."""

    def __init__(self, rng, mesh):
        self.rng = rng
        self._unit = rng.choice([lcm(*mesh), lcm(*mesh), prod(mesh)])
        self._odd_share = rng.choice([0, 0, 0.5])

    def pick(self, *options):
        return self.rng.choice(options)

    def flip(self, chance=0.5):
        return self.rng.random() < chance

    def size(self):
        if self.flip(self._odd_share):
            return self.pick(1, 2, 3, 5, 7, 11)
        return self._unit * self.pick(1, 1, 2, 3)

    def shape(self, least=1, most=4):
        return tuple(self.size() for _ in range(self.rng.randint(least, most)))

    def signed(self, axis, rank):
        return self.pick(axis, axis - rank)

    def axis(self, shape):
        return self.rng.randrange(-len(shape), len(shape))

    def axes(self, shape, least=0):
        chosen = self.rng.sample(range(len(shape)), self.rng.randint(least, len(shape)))
        return [self.signed(axis, len(shape)) for axis in chosen]

    def stretched(self, shape):
        """A shape that broadcasts to this one."""
        if self.flip():
            return shape
        return tuple(1 if self.flip(0.25) else n for n in shape[self.rng.randint(0, len(shape)) :])

    def maybe(self, shape):
        return shape if self.flip() else None


def draws(*names):
    return lambda function: DRAWS.update(dict.fromkeys(" ".join(names).split(), function))


def resized(shape, axis, size):
    axis %= len(shape)
    return (*shape[:axis], size, *shape[axis + 1 :])


def along_an_axis(names, attributes):
    draws(names)(lambda d: attributes(d, x := d.shape(), d.axis(x)))


draws(*UNARY, "nonzero mean_all")(lambda d: [d.shape()])
draws(*BINARY, "multiply")(lambda d: [d.stretched(shape := d.shape()), d.stretched(shape)])
draws("where")(lambda d: [shape := d.shape(), d.stretched(shape), d.stretched(shape)])
draws("add_n")(lambda d: [[d.shape()] * d.pick(1, 2, 3)])
draws("fused_dropout_add")(lambda d: [d.shape()] * 2)
draws("gelu")(lambda d: [d.shape(), d.flip()])
draws("swiglu")(lambda d: d.pick([x := d.shape(), x], [resized(x, -1, 2 * x[-1]), None]))
draws("sum all amax amin any frobenius_norm max min prod reduce_max reduce_sum squared_l2_norm")(
    lambda d: [x := d.shape(), d.axes(x), d.flip()]
)
draws("reduce_base")(lambda d: [x := d.shape(), d.axes(x), d.flip(), d.pick(*range(7))])
draws("logsumexp")(lambda d: [x := d.shape(), d.axes(x, 1), d.flip(), d.flip(0.2)])
draws("transpose transpose2")(lambda d: [x := d.shape(), d.axes(x, len(x))])
draws("triu")(lambda d: [d.shape(2), d.pick(-1, 0, 1)])
draws("tril_triu")(lambda d: [d.shape(2), d.pick(-1, 0, 1), d.flip()])
draws("tile")(lambda d: [d.shape(1, 3), [d.pick(1, 1, 2) for _ in d.shape()]])
draws("pad")(lambda d: [x := d.shape(), [d.pick(0, 0, 0, 2) for _ in 2 * x], 0])
draws("roll")(lambda d: [x := d.shape(), *d.pick([[3], []], [[1] * len(a := d.axes(x, 1)), a])])
draws("expand_as expand_as_v2")(lambda d: [d.stretched(y := d.shape()) or (1,), y, list(y)])
draws("one_hot")(lambda d: [d.shape(1, 3), d.size()])
draws("label_smooth")(lambda d: [x := d.shape(2), d.pick(None, x[-1:], (1, x[-1])), 0.1])
draws("fused_rms_norm")(lambda d: [x := d.shape(2), x[-1:], 1e-6])
draws("batch_norm")(lambda d: [x := d.shape(2, 5), *[x[1:2]] * 4])
draws("group_norm")(lambda d: [x := d.shape(3, 5), x[1:2], x[1:2]])
draws("instance_norm")(lambda d: [x := d.shape(3, 5), x[1:2], x[1:2], 1e-5])
draws("embedding lookup_table_v2")(
    lambda d: [d.shape(1, 3), d.shape(2, 2), d.pick(-1, -1, 0), False]
)
draws("c_embedding")(lambda d: [table := d.shape(2, 2), d.shape(1, 3), 0, table[0]])
draws("c_softmax_with_cross_entropy")(lambda d: [x := d.shape(2, 3), (*x[:-1], 1), -100, 0, 2])
draws("moe_combine")(lambda d: [(prod(r := d.shape(2, 2)), d.size()), r, r])
along_an_axis("softmax log_softmax", lambda d, x, axis: [x, axis])
along_an_axis("unbind", lambda d, x, axis: [resized(x, axis, d.pick(2, 3, 4)), axis])
along_an_axis("argmax argmin", lambda d, x, axis: [x, axis, d.flip(), d.flip(0.2)])
along_an_axis("argsort", lambda d, x, axis: [x, axis, d.flip(), d.flip()])
along_an_axis("cummax cummin", lambda d, x, axis: [x, axis, "int64"])
along_an_axis("cumsum", lambda d, x, a: [x, a % len(x), d.flip(0.2), d.flip(), d.flip()])
along_an_axis("topk", lambda d, x, axis: [x, d.pick(1, x[axis]), axis, d.flip(), True])
along_an_axis("index_select", lambda d, x, axis: [x, d.shape(1, 1), axis])
along_an_axis("gather", lambda d, x, axis: [x, d.shape(1, 1), axis % len(x)])
along_an_axis("take_along_axis", lambda d, x, axis: [x, resized(x, axis, d.size()), axis])
along_an_axis("stack", lambda d, x, axis: [[x] * d.pick(2, 3), d.pick(axis, len(x))])
along_an_axis(
    "concat", lambda d, x, a: [[resized(x, a, d.size()) for _ in range(d.pick(1, 2, 3))], a]
)
along_an_axis("p_norm", lambda d, x, a: [x, d.pick(1.0, 2.0, 3.0), a, 1e-12, d.flip(), d.flip(0.2)])
along_an_axis("unique", lambda d, x, a: [x, d.flip(), d.flip(), d.flip(), d.pick([], [a]), "int64"])
along_an_axis("split_with_num", lambda d, x, a: [resized(x, a, (n := d.pick(2, 3)) * x[a]), n, a])
along_an_axis("split", lambda d, x, a: [resized(x, a, sum(s := d.shape(2, 3))), list(s), a])


@draws("replicated default_data_parallel default_")
def _(d):
    batch = d.size()
    return [[(batch, *d.shape(0, 2)) for _ in range(d.pick(1, 2, 3))] for _ in range(2)]


@draws("matmul matmul_v2")
def _(d):
    batch, (m, k, n), transposed = d.shape(0, 2), d.shape(3, 3), [d.flip(0.3), d.flip(0.3)]
    x = (*d.stretched(batch), *((k, m) if transposed[0] else (m, k)))
    y = (*d.stretched(batch), *((n, k) if transposed[1] else (k, n)))
    return d.pick(
        *[[x, y, *transposed]] * 8, [(k,), y, False, transposed[1]], [x, (k,), transposed[0], False]
    )


@draws("bmm")
def _(d):
    b, m, k, n = d.shape(4, 4)
    return [(b, m, k), (b, k, n)]


@draws("fused_gemm_epilogue")
def _(d):
    (m, k, n), trans_x, trans_y = d.shape(3, 3), d.flip(0.3), d.flip(0.3)
    x = (k, m) if trans_x else (*d.shape(0, 1), m, k)
    return [x, (n, k) if trans_y else (k, n), (n,), trans_x, trans_y]


@draws("linear_v2")
def _(d):
    (k, n), transposed = d.shape(2, 2), d.flip(0.3)
    return [(*d.shape(1, 3), k), (n, k) if transposed else (k, n), (n,), transposed]


@draws("fused_linear_param_grad_add")
def _(d):
    rows, (k, n), has_bias, adds = d.shape(1, 2), d.shape(2, 2), d.flip(), d.flip(0.3)
    held = [(k, n) if adds else None, (n,) if adds and has_bias else None]
    return [(*rows, k), (*rows, n), *held, d.flip(), has_bias]


@draws("einsum")
def _(d):
    equation = d.pick(
        *["ij,jk->ik", "ij,kj->ik", "ij,jk->ki", "ij,jk->i", "bij,bjk->bik", "ijk,jkl->il"],
        *["i,j->ij", "ij,ij->ij", "ij->ji", "ijk->kij", "ij->"],
    )
    sizes = {letter: d.size() for letter in "bijkl"}
    return [[tuple(map(sizes.get, term)) for term in equation.split("->")[0].split(",")], equation]


@draws("cross_entropy_with_softmax softmax_with_cross_entropy")
def _(d):
    x, soft = d.shape(2), d.flip(0.3)
    axis = d.pick(-1, -1, d.axis(x))
    return [x, x if soft else resized(x, axis, 1), soft, True, True, -100, axis]


@draws("c_softmax_with_multi_label_cross_entropy")
def _(d):
    x = d.shape(2, 3)
    return [x, *[resized(x, -1, d.size())] * 2, -100, d.flip(), 0, 2]


@draws("layer_norm")
def _(d):
    x = d.shape(2)
    begin = d.rng.randrange(1, len(x))
    return [x, *[(prod(x[begin:]),)] * 2, 1e-5, begin]


@draws("reshape reshape2")
def _(d):
    def grouped(sizes):
        shape = []
        for size in sizes:
            shape += [shape.pop() * size] if shape and d.flip(0.4) else [size]
            shape += [1] * d.flip(0.1)
        return shape

    atoms = [d.pick(d.size(), d.size(), 2, 3) for _ in d.shape(2, 5)]
    x, shape = grouped(atoms), grouped(d.pick(atoms, atoms, atoms, sorted(atoms)))
    shape = [0 if [n] == x[at : at + 1] and d.flip(0.2) else n for at, n in enumerate(shape)]
    return [tuple(x), list(resized(shape, d.axis(shape), -1)) if d.flip(0.3) else shape]


@draws("flatten")
def _(d):
    x = tuple(1 if d.flip(0.1) else size for size in d.shape(2))
    return [x, *[d.signed(at, len(x)) for at in sorted(d.axis(x) % len(x) for _ in range(2))]]


@draws("squeeze")
def _(d):
    x = tuple(1 if d.flip(0.4) else size for size in d.shape(2, 5))
    return [x, d.axes(x)]


@draws("unsqueeze unsqueeze2")
def _(d):
    x = d.shape(1, 3)
    return [x, [d.axis([*x, *range(added + 1)]) for added in range(d.pick(1, 1, 2))]]


def _bounds(d):
    x = d.shape()
    axes = d.axes(x, 1)
    starts = [d.pick(0, 0, x[axis] // 2, -1) for axis in axes]
    return [x, axes, starts, [d.pick(x[axis], x[axis] + 5) for axis in axes]]


@draws("slice")
def _(d):
    x, axes, starts, ends = _bounds(d)
    single = [axis % len(x) for axis, start in zip(axes, starts) if start == -1]
    return [x, axes, starts, ends, [1] * len(axes), single[: len(x) - 1] if d.flip(0.3) else []]


@draws("strided_slice")
def _(d):
    return [*(bounds := _bounds(d)), [d.pick(1, 2) for _ in bounds[1]]]


@draws("gather_nd")
def _(d):
    x = d.shape(1, 3)
    return [x, (*d.shape(1, 2), d.rng.randint(1, len(x)))]


@draws("scatter_nd_add")
def _(d):
    x, index = DRAWS["gather_nd"](d)
    return [x, index, (*index[:-1], *x[index[-1] :])]


@draws("scatter")
def _(d):
    x, count = d.shape(), d.size()
    return [x, d.pick((count,), (count,), (count, 1)), (count, *x[1:]), d.flip()]


@draws("index_put")
def _(d):
    x, count = d.shape(), d.size()
    depth = d.rng.randint(1, len(x))
    return [x, [(count,)] * depth, d.stretched((count, *x[depth:])) or (1,), d.flip()]


@draws("put_along_axis")
def _(d):
    x, index, axis = DRAWS["take_along_axis"](d)
    index = tuple(max(size // 2, 1) if d.flip(0.1) else size for size in index)
    return [x, index, index, axis % len(x), d.pick("assign", "add", "mul"), d.flip()]


@draws("flash_attention")
def _(d):
    (batch, queries, heads), depth = d.shape(3, 3), d.pick(2, d.size())
    keys, query_heads = d.pick(queries, d.size()), heads * d.pick(1, 1, 2)
    mask = (batch, d.pick(1, query_heads), queries, keys) if d.flip(0.25) else None
    tensors = [(batch, queries, query_heads, depth), *[(batch, keys, heads, depth)] * 2]
    return [*tensors, d.maybe((2,)), mask, d.pick(0.0, 0.1), d.flip(), d.flip(), d.flip()]


@draws("fused_rotary_position_embedding")
def _(d):
    (batch, length, heads), depth, time_major = d.shape(3, 3), d.pick(2, 2 * d.size()), d.flip(0.3)
    leading = (length, batch) if time_major else (batch, length)
    q, k = (*leading, heads * d.pick(1, 1, 2), depth), d.maybe((*leading, heads, depth))
    table = d.pick(None, (length, depth), (1, length, 1, depth), (1, length, 1, depth))
    ids = table and d.maybe((batch, length))
    return [q, k, k and d.maybe(k), table, table, ids, d.flip(), time_major, 10000.0]


def _images(d, rank, channels):
    spatial = [max(d.pick(d.size(), 4), 3) for _ in range(rank)]
    first, last = ("NCHW", "NHWC") if rank == 2 else ("NCDHW", "NDHWC")
    if d.flip(0.7):
        return (d.size(), channels, *spatial), first
    return (d.size(), *spatial, channels), last


def _convolution(d, rank, groups, weight):
    (x, layout), taps = _images(d, rank, groups * weight[1]), d.pick(1, 3)
    strides, paddings = [d.pick(1, 2)] * rank, [taps // 2] * rank
    return [x, (*weight, *[taps] * rank), strides, paddings, "EXPLICIT", groups, [1] * rank, layout]


draws("conv2d")(lambda d: [x := d.shape(4, 4), (d.size(), x[1], *[d.pick(1, 3)] * 2)])
draws("conv3d")(lambda d: _convolution(d, 3, 1, d.shape(2, 2)))
draws("depthwise_conv2d")(lambda d: _convolution(d, 2, g := d.size(), (g * d.pick(1, 2), 1)))


@draws("conv2d_transpose")
def _(d):
    x, weight, strides, paddings, *rest = _convolution(d, 2, 1, d.shape(2, 2))
    return [x, (weight[1], weight[0], *weight[2:]), strides, paddings, [0, 0], [], *rest]


@draws("roi_align")
def _(d):
    x = d.shape(4, 4)
    return [x, (d.size(), 4), x[:1], d.pick(2, 4), 2, 0.5, -1, d.flip()]
