import numpy as np
import pytest

from shardwise import registry
from shardwise.verify.calls.examples import examples
from tests.references.harness import Paddle, check, paddle_kernel


@pytest.mark.parametrize("op", ["sgd_", "adam_", "adamw_"])
def test_step_agrees_with_paddle(op):
    def peer(**arguments):
        """The CPU kernels ignore a master copy, so step it in the parameter's place."""
        master = arguments["master_param"]
        if master is not None:
            arguments |= {"param": master, "master_param": None, "multi_precision": False}
        *outputs, _ = paddle_kernel(op)(**arguments)
        return *outputs, None if master is None else outputs[0]

    check(op, Paddle(), peer)


def test_update_loss_scaling_agrees_with_paddle():
    check("update_loss_scaling_", Paddle(), paddle_kernel("update_loss_scaling_"))


def test_unscaling_agrees_with_paddle():
    def peer(**arguments):
        """After an overflow the tensors are thrown away, and kernels differ on them."""
        out, found = paddle_kernel("check_finite_and_unscale_")(**arguments)
        return None if found else out, found

    check("check_finite_and_unscale_", Paddle(), peer)
    found = {e.outputs[1].item() for e in examples(registry.get("check_finite_and_unscale_"))}
    assert found == {False, True}


def test_coalescing_agrees_with_paddle():
    def peer(**arguments):
        """Paddle leaves the gaps of an aligned buffer unwritten."""
        arguments["input"] = [part.astype(arguments["dtype"]) for part in arguments["input"]]
        outputs, fused = paddle_kernel("coalesce_tensor")(**arguments)
        return outputs, None if arguments["use_align"] else fused

    check("coalesce_tensor_", Paddle(), peer)


def test_each_tensor_of_an_aligned_buffer_starts_on_a_boundary():
    made = examples(registry.get("coalesce_tensor_"))
    (example,) = [example for example in made if example.arguments["use_align"]]
    first, second = example.arguments["input"]
    np.testing.assert_array_equal(example.outputs[1], [*first, 0, *second.flat, 0, 0])
