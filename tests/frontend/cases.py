"""Small functions that between them use every overload of the table.

Each returns many results, since an export costs far more than an op. Arguments are made from
their names: see `ARGUMENTS`.
"""

from math import inf

import torch
import torch.nn.functional as F

aten = torch.ops.aten


def real(*shape):
    return lambda: torch.randn(shape, dtype=torch.float64).requires_grad_()


ARGUMENTS = {
    "x": real(3, 4, 6),
    "y": real(4, 6),
    "z": real(6),
    "image": real(2, 4, 7, 6),
    "kernel": real(4, 2, 3, 2),
    "channel": real(4),
    "unit": lambda: (0.05 + 0.9 * torch.rand(4, 6, dtype=torch.float64)).requires_grad_(),
    "whole": lambda: torch.randint(-9, 10, (4, 6)),
    "mask": lambda: torch.rand(4, 6) > 0.5,
    "index": lambda: torch.stack([torch.randperm(4) for _ in range(6)], 1)[:3].contiguous(),
    "rows": lambda: torch.tensor([3, 0, 2]),
    "labels": lambda: torch.tensor([[0, 5, -100, 2], [1, 1, 3, -100], [4, 0, 2, 2]]),
}
CASES = []


def case(function):
    CASES.append(function)
    return function


@case
def one_operand(y, unit):
    anywhere = "abs asinh atan ceil cos cosh erf exp expm1 floor neg round sigmoid sign sin sinh"
    inside = "acos asin atanh digamma erfinv lgamma log log10 log1p log2 reciprocal rsqrt sqrt tan"
    return [
        *(getattr(torch, name)(y) for name in anywhere.split()),
        *(getattr(torch, name)(unit) for name in inside.split()),
        *(y.square(), y.tanh(), y.trunc(), (unit + 1).acosh(), y.tril(1), y.triu(), y.triu(-1)),
    ]


@case
def activations(y, x, channel):
    plain = "celu elu gelu hardshrink hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish"
    plain += " relu relu6 selu silu softplus softshrink"
    return [
        *(getattr(F, name)(4 * y) for name in plain.split()),
        *(F.gelu(y, approximate="tanh"), F.elu(y, 0.3), F.celu(y, 0.4), F.leaky_relu(y, 0.3)),
        *(F.softplus(y, 2, 1), F.hardtanh(y, -0.5, 0.2), F.threshold(y, 0.1, 7.0)),
        *(F.prelu(x, channel), F.prelu(y, channel[:1]), F.glu(x, 1), F.softshrink(y, 0.2)),
        *(F.dropout(y, 0.5, False), F.dropout(y, 0.0), F.dropout1d(x, 0.5, False)),
        aten.native_dropout(y, 0.5, False)[0],
    ]


@case
def arithmetic(x, y, z, unit, whole, mask):
    return [
        *(x + y, x + 2, torch.add(x, y, alpha=3), torch.add(x, 2, alpha=3), aten.add.Scalar(x, 1)),
        *(x - z, x - 2, 2 - x, torch.rsub(x, y, alpha=2), aten.sub.Scalar(x, 1, 2)),
        *(x * y, x * 2, x * mask, x * whole, x * True, aten.mul.Scalar(x, 2), x.multiply(y)),
        *(
            x / unit,
            x / 3,
            3 / unit,
            aten.div.Scalar(x, 2),
            x.true_divide(unit),
            y / whole.abs().add(1),
        ),
        *(x**2, unit**-0.5, unit**y, 2**y, torch.pow(2, y), y.atan2(unit), y % unit, y % 0.7),
        *(x.maximum(y), x.minimum(y), x.max(y), x.min(y), x.fmax(y), x.fmin(y)),
        *(x.addcmul(y, z, value=2), x.addcdiv(y, unit), x.lerp(y, 0.3), x.lerp(y, unit)),
    ]


@case
def integers(whole, mask):
    odd = 2 * whole + 1
    return [
        *(whole // 4, whole // odd, whole % 4, whole % -4, aten.floor_divide.Scalar(whole, 3)),
        *(whole.div(4, rounding_mode="trunc"), whole.div(odd, rounding_mode="floor"), whole / 4),
        *(aten.div.Scalar_mode(whole, 3, rounding_mode="floor"), whole * 0.5, whole**2, -whole),
        *(whole & odd, whole | odd, whole ^ odd, whole & 5, whole | 5, whole ^ 5, ~whole, ~mask),
        *(f(whole, other) for f in _BITWISE for other in (odd, 6)),
        *(mask.logical_and(whole), mask.logical_or(whole), mask.logical_xor(whole)),
        *(whole.logical_not(), mask + mask.flip(0), mask * mask.flip(0), mask + 1, mask.sum()),
        *(whole.clamp(-2, 3), whole.clamp(min=0.5), whole.int().cumsum(0), mask.cumsum(1)),
        *(whole > 0.5, mask == 1, mask.diff(), whole.isinf(), mask.int().argmax(1)),
    ]


_BITWISE = torch.bitwise_and, torch.bitwise_or, torch.bitwise_xor


@case
def choices(x, y, z, mask, unit):
    odd = torch.where(y > 1, inf, torch.where(y < -1, -inf, torch.where(mask, torch.nan, y)))
    comparisons = torch.eq, torch.ne, torch.lt, torch.le, torch.gt, torch.ge
    return [
        *(compare(y.round(), other) for compare in comparisons for other in (z.round(), 0)),
        *(torch.where(mask, x, y), torch.where(mask, 1.0, x), torch.where(mask, 1, 2)),
        *(torch.where(mask, x, 0.5), x.masked_fill(mask, -inf), x.masked_fill(mask, z[0])),
        *(x.clamp(-0.5, 0.5), x.clip(max=0), x.clamp(-unit, unit), x.clip(min=unit)),
        *(x.clamp_min(0), x.clamp_max(0), x.clamp_min(y), x.clamp_max(y)),
        (y - y.detach()).clamp(0, 1),  # at the bound
        *(odd.isnan(), odd.isinf(), odd.isfinite(), odd.nan_to_num(), odd.nan_to_num(1, 2, 3)),
    ]


@case
def new_tensors(y, whole):
    return [
        *(torch.zeros(2, 3), torch.ones(2), torch.full((2,), 7), torch.empty(2).fill_(3)),
        *(y.new_zeros(2), y.new_ones(()), y.new_full((2,), 1.5), y.new_empty(2).zero_()),
        *(torch.zeros_like(y), torch.ones_like(y, dtype=torch.int32), torch.full_like(y, 2)),
        *(torch.empty_like(y).copy_(y[0]), y.clone().fill_(y[0, 0]), torch.scalar_tensor(2.0)),
        *(torch.arange(4), torch.arange(2, 5), torch.arange(9, 0, -2), torch.arange(0, 1, 0.25)),
        *(torch.linspace(-1, 1, 5), torch.eye(3), torch.eye(2, 3), y * torch.tensor([2.0])),
        *(
            y.long(),
            whole.type_as(y),
            aten.to.other(whole, y),
            whole.to("cpu", torch.float64),
            y.to("cpu"),
        ),
        *(aten._to_copy(whole, dtype=torch.bool), aten.alias(y), y.mT.contiguous(), y * y.detach()),
    ]


@case
def rearrangements(x, y):
    one = x[:1, :, :1]
    return [
        *(x.view(-1, 6), x.view_as(x.flatten().reshape(3, 4, 6)), x.reshape_as(x.mT), x.ravel()),
        *(x.unflatten(2, (2, 3)), aten._unsafe_view(x, [72]), x.unsqueeze(-2), x[0, 0, 0][None]),
        *(one.squeeze(), one.squeeze(0), one.squeeze(1), one.squeeze((0, 2))),
        *(one.expand(2, 3, -1, 5), one.expand_as(x), y.broadcast_to(2, 4, 6)),
        *torch.broadcast_tensors(one, y),
        *(x.permute(2, 0, -2), x.transpose(0, -1), x.swapdims(0, 1), x.swapaxes(0, 2), y.t(), y.T),
        *(x.movedim(0, -1), x.movedim((0, 1), (2, 0)), x.moveaxis(2, 0), x.moveaxis((2,), (1,))),
        *(x.repeat(2, 1, 2, 1), x.tile(2), x.repeat_interleave(2, 1), y.repeat_interleave(3)),
        *(x.flip(0, -1), x.roll(2), x.roll((1, -2), (0, 2)), F.pixel_shuffle(x.transpose(0, 1), 2)),
    ]


@case
def pieces(x, y):
    return [
        *(x[1:], x[:, -3:-1], x[..., 1::2], x[:, 3:1], x[-1], x[:, 2, 1:99], x.narrow(2, -3, 2)),
        *(*x.split(4, 2), *x.split([1, 3], 1), *aten.split.sizes(x, [1, 2]), *x.split(9)),
        *(*x.chunk(4, -1), *x.tensor_split(4, 2), *x.unbind(1)),
        *(*x.tensor_split([1, -2, 99], -1), *x.tensor_split([3, 1], 1)),
        *(torch.cat([x, y[None]]), torch.concat([y, y[:, :0], y], -1), torch.concatenate([y])),
        *(torch.cat([y.new_zeros(0), y], 1), torch.stack([y, 2 * y], -1)),
        *(x.slice_scatter(y[None], 0, -2, -1), x.select_scatter(y, 0, -1)),
        *(x.diff(2, 1), y.diff(prepend=y[:, :1], append=y)),
        *(F.pad(x, (1, 2, -1, 1), value=3.0), aten.constant_pad_nd(y, [0, 1])),
        *(F.pad(x, (2, 1, 0, 2), mode) for mode in ("reflect", "replicate", "circular")),
    ]


@case
def reads_at_indices(x, y, index, rows):
    return [
        *(F.embedding(index, y), F.embedding(index, y, padding_idx=2), F.one_hot(index, 5)),
        *(y.index_select(1, rows), y.gather(0, index), y.gather(0, index[:, :2])),
        *(y.take_along_dim(index[:, :1], 0), y.take_along_dim(rows)),
        *(y[rows], y[rows - 4], y[index], x[:, rows], x[:, index], x[:, rows, rows - 5]),
        *(x[rows[1:, None], :, rows], x[..., index], torch.histc(y.detach().round(), 4, -1, 1)),
    ]


@case
def writes_at_indices(x, y, index, rows, mask):
    masked, spread = y.clone(), x.clone()
    masked[mask] = 2.0
    spread[rows[1:], :, rows[:2]] = y[:2, :4]
    return [
        *(masked, spread, y.scatter(0, index, x[0, 1:]), y.scatter(0, index, 1.5)),
        *(y.scatter_add(0, index // 2, x[1, 1:]), y.index_put((rows // 2,), y[0], accumulate=True)),
        x.index_put((x[..., 0] > 0,), x[0, 0]),
        y.index_put((y[:, 0] > 0,), y[:1], accumulate=True),
        *(x.index_copy(1, rows, x[:, 1:]), y.index_add(0, rows // 2, y[1:], alpha=2)),
        *(y.index_fill(1, rows, 4.0), y.index_fill(0, rows, x[0, 0, 0])),
    ]


@case
def resampling(x, image):
    return [
        *(F.interpolate(given, scale_factor=2) for given in (x, image, image[None])),
        *(F.interpolate(image, size=(4, 9)), F.interpolate(x, 11, mode="linear")),
        F.interpolate(image, scale_factor=1.5, mode="bilinear"),
        F.interpolate(image, size=(3, 8), mode="bilinear", align_corners=True),
        F.interpolate(image[None], size=(2, 5, 9), mode="trilinear"),
    ]


@case
def reductions(x, y, mask):
    tied = y + (y.round() - y).detach()
    return [
        *(x.sum(), x.sum((0, -1), keepdim=True), x.mean(), x.mean(1), y.prod(), y.prod(0)),
        *(tied.max(), tied.min(), tied.amax(1), x.amin((0, 1)), x.nansum(1), x.logsumexp((0, 2))),
        *(mask.all(), mask.all(0), mask.all((0, 1)), mask.any(), mask.any(1), y.any((0,), True)),
        *(x.argmax(), x.argmin(1, True), *tied.max(1), *tied.min(0, True), x[0, 0, 0].sum(0)),
        *(x.var(), x.var(1, False), x.var((0, 2), correction=2, keepdim=True), aten.var(x, False)),
        *(x.std(), x.std(1, True), x.std(1, correction=0), aten.std(x, False)),
        *(
            *torch.var_mean(x, 1, True),
            *torch.var_mean(x, 0, correction=0),
            *aten.var_mean(x, True),
        ),
        *(torch.linalg.vector_norm(x, order, 1) for order in (0, 1, 2, 3, inf, -inf)),
        *(x.norm(), F.normalize(y), aten.norm.Scalar(x), aten.norm.ScalarOpt_dim(x, 1, [0, 2])),
    ]


@case
def scans(x):
    return [
        *(
            x.softmax(1),
            x.log_softmax(-1),
            aten._softmax(x, 0, False),
            aten._log_softmax(x, 0, False),
        ),
        *(x.cumsum(1), *x.cummax(0), *x.cummin(-1), *x.topk(2, 1), *x.topk(3, largest=False)),
        *(*x.sort(), *x.sort(dim=1, descending=True, stable=True), x.argsort(0)),
        x.round().argsort(dim=1, descending=True, stable=True),
    ]


@case
def products(x, y, z, channel):
    flat = x.view(-1, 6)
    return [
        *(F.linear(x, y), F.linear(x, y, channel), F.linear(z, y, channel), F.linear(x, z)),
        *(x @ y.T, x @ x.mT, y.T @ x, x @ z, channel @ y, flat.mm(y.t()), x.bmm(x.mT)),
        *(y.mv(z), z.dot(z), z.outer(channel), torch.addmm(channel, flat, y.T).view(3, 4, 4)),
        *(torch.addmm(flat[:, :1], flat, y.T), torch.addmm(z, y.T, y, beta=2, alpha=3)),
        *(torch.baddbmm(channel, x, x.mT, beta=0), torch.baddbmm(channel, x, x.mT)),
        *(torch.einsum("bij, kj -> bik", x, y), torch.einsum("...j,j", x, z)),
    ]


@case
def attention(image, x):
    attend, keys = F.scaled_dot_product_attention, image[:, :, :5].sin()
    mask = torch.ones(7, 5, dtype=torch.bool).tril(-1)  # its first query sees nothing
    return [
        *(attend(image, keys, keys.cos()), attend(image, keys, keys, is_causal=True, scale=0.3)),
        *(attend(image, keys, keys, mask), attend(image, keys, keys, image[0, :, :, :5])),
        attend(image, keys[:, :2], keys[:, 2:], enable_gqa=True),
        *(attend(x, x, x, is_causal=True), attend(image[0], keys[0], keys[1], mask)),
        attend(image[0], keys[0, :2], keys[1, :2], image[0, 0, :, :5], enable_gqa=True),
    ]


@case
def convolutions(x, image, kernel, channel):
    line, volume = kernel[:, :, 0], kernel[:, :1, None]
    return [
        F.conv2d(image, kernel, channel, stride=(2, 1), padding=1, dilation=(1, 2), groups=2),
        *(F.conv2d(image[0, :2], kernel), F.conv2d(image, kernel, padding="same", groups=2)),
        *(F.conv1d(x, line, channel, 2, 1, groups=2), F.conv1d(x[:, :2], line, padding="valid")),
        *(F.conv3d(image[:, None], volume, channel), F.conv3d(image[:1], volume, padding="same")),
        F.conv_transpose2d(image, kernel, channel, 2, 1, 1, groups=2),
        F.conv_transpose1d(x, line, stride=3, dilation=2),
        aten.convolution(image, kernel, None, [1, 1], [0, 0], [1, 1], True, [0, 0], 1),
    ]


@case
def pooling(x, image):
    return [
        *(F.max_pool2d(image, 3, 2, 1), F.max_pool2d(image[0], 2, ceil_mode=True)),
        *(
            aten.max_pool2d_with_indices(image, [2])[0],
            F.max_pool1d(x, 2),
            F.avg_pool1d(x, 3, 1, 1),
        ),
        *(F.avg_pool2d(image, 3, 2, 1), F.avg_pool2d(image, 3, 2, 1, count_include_pad=False)),
        *(F.avg_pool2d(image, 2, ceil_mode=True), F.adaptive_avg_pool2d(image, (3, None))),
        *(aten._adaptive_avg_pool2d(image, [1, 1]), F.adaptive_avg_pool1d(x, 4)),
        *(F.adaptive_max_pool2d(image, (3, 4)), F.adaptive_max_pool1d(x, 4)),
    ]


@case
def norms(x, y, z, image, channel):
    mean, variance = channel.detach(), channel.detach().exp()
    return [
        *(F.layer_norm(x, [6], z, z.cos()), F.layer_norm(x, [4, 6], y), F.layer_norm(z, [6])),
        *(aten.native_layer_norm(x, [6], z, None, 0.1)[0], F.rms_norm(x, [6], z, 0.1)),
        *(F.rms_norm(x, [4, 6], y), F.rms_norm(x, [6]), F.group_norm(x, 4)),
        *(F.group_norm(image, 2, channel, channel.cos()), F.instance_norm(image, weight=channel)),
        *(F.instance_norm(x), F.instance_norm(x, mean, variance, use_input_stats=False)),
        *(F.batch_norm(x, None, None, training=True), F.batch_norm(image, mean, variance, channel)),
        F.batch_norm(y.T, None, None, channel, channel, training=True),
        aten._native_batch_norm_legit_no_training(x, channel, None, mean, variance, 0.1, 0.2)[0],
    ]


@case
def class_losses(x, z, labels):
    flat, targets, weight = x.view(-1, 6), labels.view(-1), z.detach().exp()
    return [
        *(F.cross_entropy(flat, targets, reduction=kind) for kind in ("none", "mean", "sum")),
        *(F.cross_entropy(x.mT, labels, weight), F.cross_entropy(z, labels[0, 1])),
        F.cross_entropy(flat, targets, label_smoothing=0.2),
        F.cross_entropy(flat, flat.flip(0).softmax(1), label_smoothing=0.1),
        F.cross_entropy(x.mT, x.mT.flip(0).softmax(1), weight),
        *(F.nll_loss(x.mT, labels, weight), aten.nll_loss(flat, targets, None, 0)),
    ]


@case
def other_losses(y, z, unit):
    target, weight = unit.detach().flip(0), z.detach().exp()
    return [
        *(
            F.mse_loss(y, unit),
            F.l1_loss(y, unit, reduction="sum"),
            F.huber_loss(y, unit, delta=0.5),
        ),
        *(
            F.smooth_l1_loss(y, unit, reduction="none", beta=2),
            F.binary_cross_entropy(unit, target),
        ),
        F.binary_cross_entropy_with_logits(y, target, weight, pos_weight=weight),
    ]


@case
def in_place_ops(y, z, mask):
    out, flags = y * 1, mask.clone()
    before = out + 0
    out += z
    out.mul_(2).sub_(1).div_(3).clamp_(max=1).masked_fill_(mask, 0.5).relu_()
    flags &= y > 0
    flags |= z > 1
    return before, out, flags, y.clone().pow_(2), y.clone().t_(), y.clone().unsqueeze_(0)


@case
def writes_through_views(x, y, z):
    out = x * 1
    seen_early, copied = out[1], out.mT.reshape(-1)
    out[:, 0] = z
    out[1, 1:3, 2:] *= 2
    out.mT[2] += y.T
    out.view(-1)[5:9] = 7
    out[..., ::2] -= 1
    out.narrow(1, 2, 2).neg_()
    out.contiguous().to(out.dtype)[0, 1].zero_()
    out.mT.contiguous().zero_()  # a copy, which leaves `out` as it is
    return out, seen_early, copied


@case
def grouped_products(whole):
    """On small whole numbers, as PyTorch traces it in bfloat16 only."""
    rows, ends = whole.view(3, 8).bfloat16(), torch.tensor([1, 1, 3], dtype=torch.int32)
    matrices = (rows[:, None] - rows[..., None]).sign()
    return [F.grouped_mm(rows, each, offs=ends).double() for each in (matrices, matrices.mT)]


@case
def without_gradients(y, z):
    out = y * 2
    with torch.no_grad():
        frozen = y.exp() * z
        out += 1
    out.detach().mul_(3)
    with torch.autocast("cpu", enabled=False):
        return frozen * y, out


@case
def quantized_products(whole):
    """Small whole numbers and halves, which every type holds exactly."""
    wide = whole.repeat(4, 8).float()
    x, scales = wide.to(torch.float8_e4m3fn), wide[:, :1].contiguous() / 2
    one, options = scales[0, 0].clone(), {"out_dtype": torch.float32}
    return [
        torch._scaled_mm(x, x.t(), one, one, **options),
        torch._scaled_mm(x, x.t(), scales, scales.t(), **options),
        aten._weight_int8pack_mm(wide, wide.to(torch.int8), scales.flatten()),
    ]


@case
def declared_and_decomposed(x, y, z, unit):
    written = y.clone()
    written.diagonal(1).mul_(2)
    torch.hsplit(written, 2)[1].add_(z[:3])
    pairs = torch.view_as_complex(x.unflatten(2, (3, 2)))
    return [
        *(x.cumprod(1), x.unfold(2, 3, 2), torch.diagonal_copy(x), y.clamp(z, z + 1), written),
        *(F.cosine_similarity(x, y, -1), torch.hstack([y, unit]), y.rot90(), y.dist(z, 3)),
        *(torch.view_as_real(pairs.conj() * torch.polar(unit[:, :3], z[:3])), z.vdot(z.exp())),
        *(aten._conj_physical(y), *torch.std_mean(x, 1, correction=2), *aten.std_mean(x, True)),
        *(*aten.std_mean.dim(x, [0], False), torch.addmv(y[:, 0], y, z, beta=2)),
        *(torch.addbmm(z, x.mT, x, alpha=0.5), torch.addr(y, y[:, 0], z, beta=0.5)),
        *(
            F.soft_margin_loss(y, unit.detach()),
            *y.unsafe_split(3),
            *y.unsafe_split_with_sizes([1, 3]),
        ),
    ]


@case
def memory_and_borders(x, y, image):
    volume = image.unsqueeze(1)
    return [
        *(y.t().contiguous().as_strided((3, 4), (2, 1), 1), y.detach().clone().resize_(2, 5)),
        y.detach().clone().resize_as_(y.detach().t()),
        *(torch.empty_strided((2, 3), (1, 2)).zero_(), y.new_empty_strided((2,), (1,)).zero_()),
        *(aten.reflection_pad1d(x, [2, -4]), aten.replication_pad1d(x, [-6, 2])),
        *(aten.reflection_pad2d(x, [1, 2, 0, 1]), aten.replication_pad2d(x, [1, 2, 0, 1])),
        *(aten.reflection_pad3d(image, [1] * 6), aten.replication_pad3d(image, [1] * 6)),
        F.conv_transpose3d(volume, x.view(1, 6, 2, 2, 3), y[0], (2, 1, 1), (0, 1, 0)),
        *(F.interpolate(image, scale_factor=1.1), F.interpolate(image, scale_factor=2.1)),
    ]


@case
def bags_and_scatters(y, z, index, rows, labels):
    bagged, offsets = index.flatten()[:8], rows.sort()[0]
    bags = [F.embedding_bag(bagged, y, offsets, mode=m, padding_idx=-1) for m in ("mean", "max")]
    src, classes = y.detach()[:3], labels[0].clamp(min=-1)
    return [
        *(*bags, aten.embedding_bag(y, bagged[:6], offsets, False, 0, False, z)[0]),
        aten._embedding_bag(y, bagged, offsets, include_last_offset=True)[0],
        aten._embedding_bag_forward_only(y.detach(), bagged, offsets)[0],
        *(
            y.take(index - 2),
            y.index_fill(0, index[0], z[0]),
            y.scatter_add(0, index[:, :2], y[:3, :2]),
        ),
        *(y.scatter(0, index[:, :2], 2.0), y.detach().scatter(0, index, src, reduce="multiply")),
        y.detach().scatter(0, index, 3.0, reduce="add"),
        F.multi_margin_loss(y, classes.abs(), 2),
        F.multilabel_margin_loss(y.t()[0], rows.repeat(2)[:4] - 1),
        F.cross_entropy(y, labels[0], z.detach().exp(), label_smoothing=0.2),
    ]


@case
def norms_with_statistics(x, channel, z):
    def statistics():
        return channel.detach().clone(), channel.detach().exp()

    changed, affine, options = statistics(), (channel, channel), (0.1, 1e-5)
    norms = [
        aten.native_layer_norm(x, [6], z, z, 1e-5),
        aten.native_group_norm(x, *affine, 3, 4, 6, 2, 1e-5),
        aten.native_batch_norm(x, *affine, None, None, True, *options),
        aten._native_batch_norm_legit(x, *affine, *changed, True, *options),
        aten._native_batch_norm_legit(x, *affine, True, *options),
        aten._native_batch_norm_legit_functional(x, *affine, *statistics(), True, *options),
        aten._batch_norm_with_update(x, *affine, *statistics(), *options)[:3],
    ]
    return [[out, *(each.detach() for each in kept)] for out, *kept in norms], changed


def random_numbers(unit):
    """No entry of `CASES`, as only the distributions can be compared."""
    x, shape = unit.detach(), unit.shape
    return [
        *(torch.rand(shape), torch.rand_like(x), x.clone().uniform_(-2, 3), torch.randn(shape)),
        *(torch.randn_like(x), x.clone().normal_(1, 2), aten.normal_functional(x, 2, 3)),
        *(
            torch.normal(x, x),
            torch.normal(x, 2.0),
            torch.normal(1.0, x),
            torch.normal(1, 2, shape),
        ),
        *(torch.randint(5, shape), torch.randint(-3, 4, shape), torch.randint_like(x, 7)),
        *(torch.randint_like(x, 2, 6), torch.bernoulli(x), torch.bernoulli(x, 0.2)),
        *(x.clone().bernoulli_(0.7), x.clone().bernoulli_(x * x), x.clone().exponential_(2)),
        *(x.clone().cauchy_(1, 2), x.clone().geometric_(0.3), x.clone().log_normal_(0.5, 1)),
        *(
            torch.randperm(x.numel()),
            F.rrelu(x - 0.8, training=True),
            F.alpha_dropout(x, 0.3, True),
        ),
    ]
