"""Optimizer steps, loss scaling and gradient buffers."""

from typing import Any

import numpy as np

from shardwise import dtypes
from shardwise.sim.arrays import numpy_type
from shardwise.sim.reference import (
    Array,
    NoValues,
    Sample,
    Values,
    booleans,
    integers,
    reference,
    sample,
    tensor,
    uniform,
)

_ONE = (1,)
_TRUE, _FALSE = tensor(_ONE, values=booleans(1)), tensor(_ONE, values=booleans(0))
_DEFAULT_ALIGNMENT = 4096  # bytes, as on Paddle's CPU


def _overflowed(rng: np.random.Generator, shape: tuple[int, ...], call: object) -> Array:
    """One infinity, so that only one shard sees it."""
    values = rng.uniform(-2, 2, shape)
    values.flat[-1:] = np.inf
    return values


@reference(
    "sgd_",
    samples=[
        sample((4, 6), _ONE, (4, 6)),
        sample(tensor((3,), "float16"), _ONE, tensor((3,), "float16"), (3,), True),
    ],
    values={"learning_rate": uniform(0.1, 0.5)},
)
def sgd(
    param: Array, learning_rate: Array, grad: Array, master_param: Array | None
) -> tuple[Array, Array | None]:
    out = (param if master_param is None else master_param) - learning_rate.reshape(()) * grad
    return out, None if master_param is None else out


def _adam_sample(shape: tuple[int, ...], **keywords: object) -> Sample:
    return sample(shape, shape, _ONE, shape, shape, beta1_pow=_ONE, beta2_pow=_ONE, **keywords)


_ADAM_SAMPLES = [
    _adam_sample((4, 6)),
    _adam_sample((3,), moment2_max=(3,), amsgrad=True, skip_update=_FALSE),
    _adam_sample((4,), master_param=(4,), multi_precision=True),
    _adam_sample((), skip_update=_TRUE),
]
_ADAM_VALUES = {
    "learning_rate": uniform(0.1, 0.5),
    "moment2": uniform(0.1, 2),
    "moment2_max": uniform(0.1, 2),
    "beta1_pow": uniform(0.1, 0.9),
    "beta2_pow": uniform(0.1, 0.9),
    "skip_update": booleans(),
}


@reference("adam_", samples=_ADAM_SAMPLES, values=_ADAM_VALUES)
@reference(
    "adamw_",
    samples=[*_ADAM_SAMPLES[1:], _adam_sample((4, 6), coeff=0.25, with_decay=True)],
    values=_ADAM_VALUES,
)
def adam(
    param: Array,
    grad: Array,
    learning_rate: Array,
    moment1: Array,
    moment2: Array,
    moment2_max: Array | None,
    beta1_pow: Array,
    beta2_pow: Array,
    master_param: Array | None,
    skip_update: Array | None,
    beta1: float,
    beta2: float,
    epsilon: float,
    use_global_beta_pow: bool,
    lr_ratio: float = 1,
    coeff: float = 0,
    with_decay: bool = False,
) -> tuple[Array | None, ...]:
    if skip_update is not None and skip_update.any():
        return param, moment1, moment2, moment2_max, beta1_pow, beta2_pow, master_param
    moment1 = beta1 * moment1 + (1 - beta1) * grad
    moment2 = beta2 * moment2 + (1 - beta2) * grad**2
    if moment2_max is not None:
        moment2_max = np.maximum(moment2_max, moment2)
    mean = moment1 / (1 - beta1_pow.reshape(()))
    square = (moment2 if moment2_max is None else moment2_max) / (1 - beta2_pow.reshape(()))
    start = param if master_param is None else master_param
    step = mean / (np.sqrt(square) + epsilon) + (coeff * start if with_decay else 0)
    out = start - learning_rate.reshape(()) * lr_ratio * step
    if not use_global_beta_pow:
        beta1_pow, beta2_pow = beta1_pow * beta1, beta2_pow * beta2
    master_out = None if master_param is None else out
    return out, moment1, moment2, moment2_max, beta1_pow, beta2_pow, master_out


@reference(
    "check_finite_and_unscale_",
    samples=[
        sample([(4, 6)], _ONE),
        sample([(4,), tensor((3, 2), values=Values(_overflowed))], _ONE),
    ],
    values={"scale": uniform(2, 8)},
)
def check_finite_and_unscale(x: list[Array], scale: Array) -> tuple[list[Array], Array]:
    is_finite = all(np.isfinite(part).all() for part in x)
    return [part / scale.reshape(()) for part in x], np.array([not is_finite])


@reference(
    "update_loss_scaling_",
    samples=[
        sample([(4, 6)], _FALSE, _ONE, _ONE, _ONE, incr_every_n_steps=2),
        sample([(3, 2), (4,)], _TRUE, _ONE, _ONE, _ONE),
        sample([(3,)], _TRUE, _ONE, _ONE, _ONE, stop_update=True),
    ],
    values={
        "found_infinite": booleans(),
        "prev_loss_scaling": uniform(1, 8),
        "in_good_steps": integers(0, 2, "int32"),
        "in_bad_steps": integers(0, 2, "int32"),
    },
)
def update_loss_scaling(
    x: list[Array],
    found_infinite: Array,
    prev_loss_scaling: Array,
    in_good_steps: Array,
    in_bad_steps: Array,
    incr_every_n_steps: int,
    decr_every_n_nan_or_inf: int,
    incr_ratio: float,
    decr_ratio: float,
    stop_update: bool,
) -> tuple[Any, ...]:
    found = bool(found_infinite.any())
    out = [np.zeros_like(part) if found else part for part in x]
    if stop_update:
        return out, prev_loss_scaling, in_good_steps, in_bad_steps
    good, bad = (in_good_steps + 1) * (not found), (in_bad_steps + 1) * found
    grows, shrinks = good == incr_every_n_steps, bad == decr_every_n_nan_or_inf
    scaling = np.where(grows, prev_loss_scaling * incr_ratio, prev_loss_scaling)
    scaling = np.where(shrinks, np.maximum(prev_loss_scaling * decr_ratio, 1), scaling)
    return out, scaling, good * ~grows, bad * ~shrinks


@reference(
    "coalesce_tensor_",
    samples=[
        sample([(4, 6), (4,)], "float32", copy_data=True, use_align=False),
        sample([(3,), (2, 3)], "float32", copy_data=True, align_size=16),
        sample([(4,), ()], "float32", set_constant=True, constant=1.5, use_align=False),
    ],
)
def coalesce_tensor(
    input: list[Array],
    dtype: str,
    copy_data: bool,
    set_constant: bool,
    constant: float,
    use_align: bool,
    align_size: int,
    size_of_dtype: int,
) -> tuple[Any, Any]:
    """Each tensor starts at a multiple of the alignment. The gaps hold zeros here."""
    itemsize = size_of_dtype if size_of_dtype > 0 else dtypes.itemsize(dtype)
    alignment = align_size if align_size > 0 else _DEFAULT_ALIGNMENT
    block = max(alignment // itemsize, 1) if use_align else 1
    parts = [part.astype(numpy_type(dtype)) for part in input]
    fused = np.concatenate([np.pad(part.ravel(), (0, -part.size % block)) for part in parts])
    if copy_data:
        return parts, fused
    if set_constant:
        return [np.full_like(part, constant) for part in parts], np.full_like(fused, constant)
    return [NoValues(part.shape) for part in parts], NoValues(fused.shape)
