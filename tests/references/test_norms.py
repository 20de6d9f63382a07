import pytest

from tests.references.harness import Paddle, Torch, check, check_forward, paddle_kernel

BATCH_NORMS = ["batch_norm", "native_batch_norm", "sync_batch_norm_"]


def _statistics(rows):
    return rows.mean(-1), rows.var(-1, correction=0)


@pytest.mark.parametrize("op", ["layer_norm", "native_layer_norm"])
def test_layer_norm_agrees_with_torch(op):
    torch = Torch()

    def peer(x, scale, bias, epsilon, begin_norm_axis):
        rows = x.flatten(begin_norm_axis)
        out = torch.module.layer_norm(rows, rows.shape[-1:], scale, bias, epsilon)
        return out.view_as(x), *_statistics(rows.flatten(0, -2) if op == "layer_norm" else rows)

    check(op, torch, peer)


def test_fast_ln_agrees_with_torch():
    torch = Torch()

    def peer(x, scale, bias, epsilon):
        y, mean, inverse = torch.module.native_layer_norm(x, x.shape[-1:], scale, bias, epsilon)
        return y, mean[..., 0], inverse[..., 0]

    check("fast_ln", torch, peer)


def test_rms_norm_agrees_with_torch():
    torch = Torch()

    def peer(x, scale, epsilon):
        out = torch.module.rms_norm(x, x.shape[-1:], scale, epsilon)
        return out, (x.square().mean(-1) + epsilon).rsqrt()

    check("fused_rms_norm", torch, peer)


def test_group_norm_agrees_with_torch():
    torch = Torch()

    def peer(x, scale, bias, epsilon, groups, data_format):
        axis = 1 if data_format == "NCHW" else -1
        x = x.movedim(axis, 1).contiguous()
        scale = x.new_ones(x.shape[1]) if scale is None else scale
        y = torch.module.group_norm(x, groups, scale, bias, epsilon)
        return y.movedim(1, axis), *_statistics(x.reshape(len(x), groups, -1))

    check("group_norm", torch, peer)


def test_instance_norm_agrees_with_torch():
    torch = Torch()

    def peer(x, scale, bias, epsilon):
        y = torch.module.nn.functional.instance_norm(x, weight=scale, bias=bias, eps=epsilon)
        mean, variance = _statistics(x.flatten(2))
        return y, mean, (variance + epsilon).rsqrt()

    check("instance_norm", torch, peer)


def _is_training(is_test, use_global_stats, trainable_statistics, **_):
    return not use_global_stats and (trainable_statistics or not is_test)


@pytest.mark.parametrize("op", BATCH_NORMS)
def test_batch_norm_statistics_agree_with_paddle(op):
    def peer(**arguments):
        outputs = paddle_kernel("batch_norm")(**arguments)
        return outputs[: 5 if _is_training(**arguments) else 3]  # the rest is not initialised

    check_forward(op, Paddle(), peer)


@pytest.mark.parametrize("op", BATCH_NORMS)
def test_batch_norm_agrees_with_torch(op):
    torch = Torch()

    def peer(x, mean, variance, scale, bias, epsilon, data_format, **mode):
        axis = 1 if data_format == "NCHW" else -1
        running = mean.detach().clone(), variance.detach().clone()
        out = torch.module.nn.functional.batch_norm(
            x.movedim(axis, 1), *running, scale, bias, _is_training(**mode), eps=epsilon
        )
        return out.movedim(1, axis)

    check(op, torch, peer)
