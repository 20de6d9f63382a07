"""Optimizer steps and loss scaling."""

from collections.abc import Sequence

from shardwise.engine import (
    ONE,
    Description,
    Dims,
    Out,
    Tensor,
    free,
    product,
    reduced,
    rule,
    whole,
)
from shardwise.errors import ShardingError
from shardwise.rules.common import some

_ADAM = ("AdamInferSpmdDynamic", "AdamwInferSpmdDynamic")


def _step(
    state: Sequence[Tensor | None],
    scalars: Sequence[Tensor | None],
    updated: Sequence[Tensor | None],
) -> Description:
    """Everything in `state` is shaped like the parameter, which comes first."""
    assert state[0] is not None
    inputs = dict.fromkeys(state, state[0].factors()) | _scalars(*scalars)
    return Description(inputs, [Out(inputs[t], t.dtype) if t else None for t in updated])


def _scalars(*tensors: Tensor | None) -> dict[Tensor | None, Dims]:
    for tensor in tensors:
        if tensor and product(tensor.shape) not in (1, -1):
            raise ShardingError(f"{tensor} must hold one number")
    return {tensor: tensor.whole_factors() for tensor in tensors if tensor}


@rule(*_ADAM, outputs="param moment1 moment2 moment2_max beta1_pow beta2_pow master_param")
def adam(
    param: Tensor,
    grad: Tensor,
    learning_rate: Tensor,
    moment1: Tensor,
    moment2: Tensor,
    moment2_max: Tensor | None,
    beta1_pow: Tensor,
    beta2_pow: Tensor,
    master_param: Tensor | None,
    skip_update: Tensor | None,
    *_: object,
) -> Description:
    return _step(
        [param, grad, moment1, moment2, moment2_max, master_param],
        [learning_rate, beta1_pow, beta2_pow, skip_update],
        [param, moment1, moment2, moment2_max, beta1_pow, beta2_pow, master_param],
    )


@rule(*_ADAM, outputs="param moment1 moment2 beta1_pow beta2_pow master_param")
def adam_before_amsgrad(
    param: Tensor,
    grad: Tensor,
    learning_rate: Tensor,
    moment1: Tensor,
    moment2: Tensor,
    beta1_pow: Tensor,
    beta2_pow: Tensor,
    master_param: Tensor | None,
    skip_update: Tensor | None,
    *_: object,
) -> Description:
    return _step(
        [param, grad, moment1, moment2, master_param],
        [learning_rate, beta1_pow, beta2_pow, skip_update],
        [param, moment1, moment2, beta1_pow, beta2_pow, master_param],
    )


@rule("SgdInferSpmd", outputs="param master_param")
def sgd(
    param: Tensor, learning_rate: Tensor, grad: Tensor, master_param: Tensor | None, *_: object
) -> Description:
    return _step([param, grad, master_param], [learning_rate], [param, master_param])


@rule("CheckFiniteAndUnscaleSpmd", outputs="out[] found_infinite")
def check_finite_and_unscale(x: Sequence[Tensor], scale: Tensor) -> Description:
    inputs = _scalars(scale)
    for part, tensor in enumerate(x):
        inputs[tensor] = [reduced(size, "any", part=part) for size in tensor.shape]
    unscaled = [Out(inputs[tensor], tensor.dtype, never_partial=True) for tensor in x]
    return Description(inputs, [unscaled, Out([ONE], "bool")])


@rule("UpdateLossScalingSpmd", outputs="out[] loss_scaling good_steps bad_steps")
def update_loss_scaling(
    x: Sequence[Tensor],
    found_infinite: Tensor,
    loss_scaling: Tensor,
    good_steps: Tensor,
    bad_steps: Tensor,
    *_: object,
) -> Description:
    counters = [loss_scaling, good_steps, bad_steps]
    inputs = _scalars(found_infinite, *counters)
    for part, tensor in enumerate(x):
        inputs[tensor] = [free(size, part=part) for size in tensor.shape]
    outputs = [Out(inputs[tensor], tensor.dtype) for tensor in (*x, *counters)]
    return Description(inputs, [outputs[: len(x)], *outputs[len(x) :]])


@rule("CoalesceTensorInferSpmd", outputs="output[] fused_output")
def coalesce_tensor(
    x: Sequence[Tensor], dtype: str | None, *_: object, use_align: bool = True
) -> Description:
    """No layout of the fused buffer holds the shards of its tensors, so all are whole."""
    some(x, "input")
    inputs = {tensor: tensor.whole_factors() for tensor in x}
    counts = [product(tensor.shape) for tensor in x]
    # The alignment depends on the device.
    fused = whole(-1 if use_align or -1 in counts else sum(counts))
    return Description(
        inputs, [[Out(dims, dtype) for dims in inputs.values()], Out([fused], dtype)]
    )
