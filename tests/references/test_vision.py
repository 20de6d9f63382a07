import numpy as np
import pytest

from shardwise import registry
from shardwise.verify import run_whole
from tests.references.harness import (
    Paddle,
    check,
    check_backward,
    check_forward,
    check_slopes,
    paddle_kernel,
)

KERNELS = "conv2d conv3d depthwise_conv2d conv2d_transpose pool2d"


@pytest.mark.parametrize("op", KERNELS.split())
def test_agrees_with_paddle(op):
    check(op, Paddle(), paddle_kernel(op), tolerance=1e-5)


def test_roi_align_agrees_with_paddle():
    paddle = Paddle()

    def peer(**arguments):
        if arguments["boxes_num"] is None:  # there is one image, and it has all the boxes
            arguments["boxes_num"] = paddle.module.to_tensor([len(arguments["boxes"])], "int32")
        return paddle_kernel("roi_align")(**arguments)

    check_forward("roi_align", paddle, peer, tolerance=1e-5)
    # With `aligned`, Paddle's gradient differs from the slope of its own output.
    check_backward(
        "roi_align", paddle, peer, only=lambda call: not call.arguments["aligned"], tolerance=1e-5
    )


def test_roi_align_gradient_is_its_slope():
    check_slopes("roi_align")


def _geometry(rng):
    return {
        "strides": rng.integers(1, 3, 2).tolist(),
        "paddings": rng.integers(0, 2, rng.choice([2, 4])).tolist(),
        "padding_algorithm": str(rng.choice(["EXPLICIT", "EXPLICIT", "SAME", "VALID"])),
        "data_format": str(rng.choice(["NCHW", "NHWC"])),
    }


def _images(rng, channels, data_format):
    x = rng.normal(size=(2, channels, *rng.integers(5, 9, 2)))
    return x if data_format == "NCHW" else np.moveaxis(x, 1, -1)


def _assert_same_as_paddle(name, tensors, attributes):
    paddle, op = pytest.importorskip("paddle"), registry.get(name)
    names = [argument.name for argument in op.schema.args]
    call = dict(zip(names, op.bind(*tensors, **attributes)))
    given = {key: paddle.to_tensor(array.copy()) for key, array in zip(names, tensors)}
    expected = paddle_kernel(name)(**call | given).numpy()
    np.testing.assert_allclose(
        run_whole(op, call)["out"], expected, atol=1e-9, err_msg=str(attributes), strict=True
    )


@pytest.mark.parametrize("op", ["conv2d", "conv2d_transpose"])
def test_random_convolutions_agree_with_paddle(op):
    rng = np.random.default_rng(0)
    for _ in range(60):
        groups = int(rng.integers(1, 3))
        attributes = _geometry(rng) | {
            "groups": groups,
            "dilations": rng.integers(1, 3, 2).tolist(),
        }
        x = _images(rng, 4, attributes["data_format"])
        filter = rng.normal(size=(4, 4 // groups, *rng.integers(1, 4, 2)))
        _assert_same_as_paddle(op, [x, filter], attributes)


def test_random_pooling_agrees_with_paddle():
    rng = np.random.default_rng(0)
    for _ in range(120):
        attributes = _geometry(rng) | {
            "kernel_size": rng.integers(3, 5, 2).tolist(),
            "pooling_type": str(rng.choice(["max", "avg"])),
            "ceil_mode": bool(rng.random() < 0.5),
            "exclusive": bool(rng.random() < 0.5),
        }
        # Paddle's adaptive maximum is another kernel.
        attributes["adaptive"] = attributes["pooling_type"] == "avg" and rng.random() < 0.3
        _assert_same_as_paddle("pool2d", [_images(rng, 2, attributes["data_format"])], attributes)
