"""The rotary position embedding."""

from typing import Any

import numpy as np

from shardwise.verify.reference import Array, indices, reference, sample


def _quarter_turn(x: Array, use_neox_rotary_style: bool) -> Array:
    """Each pair (a, b) becomes (-b, a). Paddle's neox style pairs neighbours, the other halves."""
    if use_neox_rotary_style:
        return np.stack([-x[..., 1::2], x[..., ::2]], axis=-1).reshape(x.shape)
    first, second = np.split(x, 2, axis=-1)
    return np.concatenate([-second, first], axis=-1)


def _sines_and_cosines(
    q: Array,
    sin: Array | None,
    cos: Array | None,
    position_ids: Array | None,
    time_major: bool,
    rotary_emb_base: float,
    **_: object,
) -> tuple[Array, Array]:
    """Both, in a shape that broadcasts against q."""
    length, width = q.shape[0 if time_major else 1], q.shape[3]
    positions = np.arange(length)[None] if position_ids is None else position_ids
    positions = (positions.T if time_major else positions)[..., None]
    if sin is None or cos is None:
        angles = positions[..., None] / rotary_emb_base ** (np.arange(width) // 2 * 2 / width)
        return np.sin(angles), np.cos(angles)
    if sin.ndim == 4:
        return sin[0, :, 0][positions], cos[0, :, 0][positions]
    return sin[positions], cos[positions]


def _position_count(call: Any) -> int:
    return 16 if call.sin is None else int(call.sin.shape[0 if call.sin.ndim == 2 else 1])


@reference(
    "fused_rotary_position_embedding",
    samples=[
        sample((2, 4, 4, 4), (2, 4, 2, 4), (2, 4, 2, 4), (1, 4, 1, 4), (1, 4, 1, 4), None),
        sample((3, 5, 3, 2), None, None, (5, 2), (5, 2), None, use_neox_rotary_style=False),
        sample((4, 2, 2, 4), (4, 2, 1, 4), None, (6, 4), (6, 4), (2, 4), False, time_major=True),
        sample((4, 3, 2, 4), None, None, (1, 4, 1, 4), (1, 4, 1, 4), None, time_major=True),
        sample((2, 4, 2, 4), (2, 4, 2, 4), None, None, None, None, rotary_emb_base=100.0),
    ],
    values={"position_ids": indices(_position_count)},
)
def rotary_embedding(
    q: Array, k: Array | None, v: Array | None, use_neox_rotary_style: bool, **angles: Any
) -> tuple[Array | None, ...]:
    sin, cos = _sines_and_cosines(q, **angles)
    return tuple(
        None if x is None else x * cos + _quarter_turn(x, use_neox_rotary_style) * sin
        for x in (q, k, v)
    )


@reference("fused_rotary_position_embedding_grad")
def rotary_embedding_grad(
    out_q_grad: Array,
    out_k_grad: Array | None,
    out_v_grad: Array | None,
    use_neox_rotary_style: bool,
    **angles: Any,
) -> tuple[Array | None, ...]:
    sin, cos = _sines_and_cosines(out_q_grad, **angles)
    return tuple(
        None if grad is None else grad * cos - _quarter_turn(grad * sin, use_neox_rotary_style)
        for grad in (out_q_grad, out_k_grad, out_v_grad)
    )
