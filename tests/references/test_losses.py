import pytest

from tests.references.harness import Paddle, Torch, check, check_forward, paddle_kernel


@pytest.mark.parametrize("op", ["softmax", "log_softmax", "label_smooth"])
def test_agrees_with_paddle(op):
    check(op, Paddle(), paddle_kernel(op))


def test_cross_entropy_agrees_with_paddle():
    def keeps_the_class_axis(example):
        return example.arguments["label"].ndim == example.arguments["input"].ndim

    op = "cross_entropy_with_softmax"
    check_forward(op, Paddle(), paddle_kernel(op), only=keeps_the_class_axis)


def _hard_losses(logarithms, label, ignore_index, axis=-1):
    label = label if label.ndim == logarithms.ndim else label.unsqueeze(axis)
    counts = label != ignore_index
    return -logarithms.gather(axis, label * counts) * counts


def test_cross_entropy_agrees_with_torch():
    """Paddle's gradient takes for granted that soft labels sum to one."""

    def peer(input, label, soft_label, use_softmax, ignore_index, axis):
        logarithms = input.log_softmax(axis) if use_softmax else input.log()
        if soft_label:
            return logarithms.exp(), -(label * logarithms).sum(axis, keepdim=True)
        return logarithms.exp(), _hard_losses(logarithms, label, ignore_index, axis)

    check("cross_entropy_with_softmax", Torch(), peer)


def test_parallel_cross_entropy_agrees_with_torch():
    torch = Torch()

    def peer(logits, label, ignore_index):
        loss = torch.module.nn.functional.cross_entropy(
            logits.flatten(0, -2), label.flatten(), ignore_index=ignore_index, reduction="none"
        )
        return logits.softmax(-1), loss.reshape(*logits.shape[:-1], 1)

    check("c_softmax_with_cross_entropy", torch, peer)


def test_multi_label_cross_entropy_agrees_with_torch():
    def peer(logits, label, smooth_weight, ignore_index, sum_multi_label_loss):
        losses = _hard_losses(logits.log_softmax(-1), label, ignore_index) * smooth_weight
        return logits.softmax(-1), losses.sum(-1, keepdim=True) if sum_multi_label_loss else losses

    check("c_softmax_with_multi_label_cross_entropy", Torch(), peer)
