"""Sample calls for the ops of aten.yaml whose rules are in Python, or whose values matter.

Each op's operator is its reference.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shardwise.sim.reference import (
    Array,
    Sample,
    Values,
    booleans,
    indices,
    integers,
    sample,
    tensor,
    torch_samples,
    uniform,
)


def _calls(ops: str, *samples: Sample, **values: Values) -> None:
    for op in ops.split():
        torch_samples(f"aten_{op}", samples, values)


def _positive_definite(rng: np.random.Generator, shape: Sequence[int], call: Any) -> Array:
    root = rng.uniform(-1, 1, shape)
    return root @ root.swapaxes(-1, -2) + 2 * np.eye(shape[-1])


def _places_in_planes(rng: np.random.Generator, shape: Sequence[int], call: Any) -> Array:
    plane = shape[-len(call.output_size) :]
    count = int(np.prod(call.output_size))
    places = rng.random((*shape[: -len(plane)], count)).argsort(-1)
    return places[..., : np.prod(plane)].reshape(shape)


_SORTED = Values(lambda rng, shape, call: np.sort(rng.uniform(-2, 2, shape)))
_SQUARE = Values(_positive_definite)
_POSITIVE, _UNIT = uniform(0.5, 3), uniform(0.1, 0.9)
_ALONG_DIM = indices(lambda call: call.x.shape[call.dim])

# Elementwise
_calls("fmod_scalar", sample((4, 6), 0.7))
_calls("logit", sample((4, 6)), sample((3, 5), 0.2), x=_UNIT)
_calls("mvlgamma", sample((4, 6), 2), x=uniform(1, 3))
_calls("round", sample((4, 6), 1))
_calls("igamma igammac", sample((4, 6), (6,)), x=_POSITIVE, other=_POSITIVE)
_calls("xlogy", sample((4, 6), (6,)), sample((3, 1), (3, 5)), other=_POSITIVE)
_calls("clamp", sample((4, 6), (6,), (4, 1)), sample((3, 5), None, (3, 5)))
_calls("native_dropout_backward", sample((4, 6), (4, 6), 2.0), mask=booleans())
_calls("complex", sample((4, 6), (6,)))
_calls("polar", sample((4, 6), (6,)), abs=_POSITIVE)
_calls("view_as_real", sample(tensor((4, 6), "complex64")))

# Along one axis
_calls("renorm", sample((4, 6), 2, 0, 2.5), sample((2, 3, 4), 1, -2, 7.5))
_calls("linalg_cross", sample((4, 3), (4, 3)), sample((2, 3, 1), (2, 3, 4), 1))
_calls("fft_c2c", sample(tensor((4, 6), "complex64"), [1], 0, True))
_calls("fft_r2c", sample((4, 6), [1], 0, True), sample((3, 4, 2), [2, 0], 1, False))
_calls("fft_c2r", sample(tensor((4, 3), "complex64"), [1], 2, 5))

# Windows and diagonals
_calls("unfold", sample((4, 6), 1, 3, 2), sample((5, 2, 3), -3, 2, 1))
_calls("diagonal", sample((3, 5, 4)), sample((3, 4, 5), -1, 2, 0))
_calls("diagonal_scatter", sample((3, 5, 4), (4, 3)), sample((3, 4, 5), (4, 2), -3, 2, 0))
_calls("diag_embed", sample((4, 3)), sample((2, 3, 2), -1, 2, 0))

# Indices
_SCATTERS = ((4, 6), 0, (3, 6), (3, 6)), ((3, 4, 5), -1, (2, 4, 3), (2, 4, 3))
_calls("scatter_add", *(sample(*call) for call in _SCATTERS), index=_ALONG_DIM)
_calls(
    "scatter",
    sample((3, 4, 5), -1, (2, 4, 1), (2, 4, 1)),
    sample((4, 6), 0, (1, 6), (1, 6)),
    index=_ALONG_DIM,
)
_calls(
    "scatter_reduce",
    sample(*_SCATTERS[0], "mean"),
    sample(*_SCATTERS[1], "amax", False),
    index=_ALONG_DIM,
)
_calls(
    "index_reduce",
    sample((4, 6), 0, (3,), (3, 6), "prod"),
    sample((3, 4, 2), -2, (5,), (3, 5, 2), "amin", False),
    index=_ALONG_DIM,
)
_calls("masked_scatter", sample((4, 3), (3,), (14,)), mask=booleans())
_calls("put", sample((4, 3), (2, 2), (4,), True), index=integers(0, 12))
_calls("bucketize", sample((4, 6), (3,)), sample((5,), (4,), True, True), boundaries=_SORTED)
_calls("searchsorted", sample((3,), (4, 6)), sample((4, 3), (4, 5), True), sorted_sequence=_SORTED)
_calls("isin", sample((4, 6), (3,)), elements=integers(0, 5), test_elements=integers(0, 5))

# Matrices
_calls("cholesky linalg_cholesky", sample((4, 3, 3)), x=_SQUARE)
_calls("cholesky_inverse", sample((4, 3, 3)), x=_SQUARE)
_calls("linalg_matrix_exp", sample((4, 3, 3)), sample((2, 3, 2, 2)))
_calls("linalg_inv linalg_det linalg_slogdet", sample((4, 3, 3)), sample((2, 3, 2, 2)), A=_SQUARE)
_calls("cholesky_solve", sample((4, 3, 2), (3, 3)), input2=_SQUARE)
_calls(
    "linalg_solve_triangular",
    sample((4, 3, 3), (4, 3, 2), True),
    sample((3, 3), (2, 4, 3), False, False),
    x=_SQUARE,
)
_calls("pdist_forward", sample((4, 3)))

# Images
_calls("avg_pool2d", sample((4, 3, 5, 4), [2]), sample((4, 5, 5), [3, 2], [2], [1], True, True, 3))
_calls("avg_pool3d", sample((4, 3, 3, 2, 4), [2]), sample((4, 3, 3, 3), [2], [2], [1], True))
_calls("max_pool2d", sample((4, 3, 5, 4), [2]), sample((4, 5, 5), [2], [2], [1], [2], True))
_calls("max_pool3d", sample((4, 3, 3, 2, 4), [2]), sample((4, 3, 3, 3), [2], [1], [0], [2]))
_calls("adaptive_max_pool2d", sample((4, 3, 5, 4), [2, 3]))
_calls("adaptive_avg_pool3d adaptive_max_pool3d", sample((4, 3, 3, 2, 3), [2, 1, 2]))
_calls(
    "max_unpool2d",
    sample((4, 3, 2, 2), (4, 3, 2, 2), [4, 3]),
    indices=Values(_places_in_planes, "int64"),
)
_calls(
    "max_unpool3d",
    sample((4, 3, 1, 2, 1), (4, 3, 1, 2, 1), [2, 3, 2], [2] * 3, [0] * 3),
    indices=Values(_places_in_planes, "int64"),
)
for _rank, _smooth in enumerate(
    (
        "upsample_linear1d",
        "upsample_bilinear2d upsample_bicubic2d bilinear2d_aa bicubic2d_aa",
        "upsample_trilinear3d",
    ),
    start=1,
):
    _shape, _size, _scales = (4, 3, *(3, 2, 2)[:_rank]), [2, 3, 3][:_rank], [1.7] * _rank
    _nearest = f"upsample_nearest{_rank}d nearest_exact{_rank}d"
    _calls(_nearest, sample(_shape, _size), sample(_shape, None, _scales))
    _calls(_smooth, sample(_shape, _size, True), sample(_shape, None, False, _scales))
_calls("grid_sampler_2d", sample((4, 3, 3, 2), (4, 2, 3, 2), 0, 0, False), grid=uniform(-1, 1))
_calls("grid_sampler_3d", sample((2, 3, 3, 2, 2), (2, 2, 3, 2, 3), 0, 1, True), grid=uniform(-1, 1))
_calls("im2col", sample((4, 3, 3, 4), [2, 2], [1, 2], [1, 0], [2, 1]))
_calls("col2im", sample((4, 12, 4), [3, 4], [2, 2], [1, 2], [1, 0], [2, 1]))
_calls(
    "conv_transpose3d",
    sample((4, 2, 2, 1, 2), (2, 3, 2, 2, 1), (3,), [2, 1, 1], output_padding=[1, 0, 0]),
    sample((3, 2, 1, 2, 2), (2, 2, 1, 2, 2), padding=[0, 1, 0], groups=2),
)

# Losses
_LOSSES = [sample((4, 6), (4, 6), reduction=reduction) for reduction in range(3)]
_calls("huber_loss smooth_l1_loss soft_margin_loss", *_LOSSES)
_calls("binary_cross_entropy", *_LOSSES[1:], sample((4, 6), (4, 6), (6,), 0), x=_UNIT, target=_UNIT)
_calls("binary_cross_entropy_with_logits", *_LOSSES[1:], sample((4, 6), (4, 6), (4, 1), (6,), 0))
_calls(
    "multi_margin_loss",
    sample((4, 3), (4,)),
    sample((5, 3), (5,), 2, 0.5, (3,), 0),
    target=integers(0, 3),
)
_calls(
    "multilabel_margin_loss",
    *(sample((4, 3), (4, 3), reduction) for reduction in range(3)),
    target=integers(-1, 3),
)

# PyTorch takes these inputs as constants, or as matrices that stay symmetric or triangular.
for _op, _names in {
    "binary_cross_entropy": ["weight"],
    "binary_cross_entropy_with_logits": ["weight", "pos_weight"],
    "multi_margin_loss": ["weight"],
    "soft_margin_loss": ["target"],
    "cholesky": ["x"],
    "cholesky_inverse": ["x"],
    "cholesky_solve": ["input2"],
    "linalg_cholesky": ["x"],
}.items():
    torch_samples(f"aten_{_op}_grad", surrogates=[f"{name}_grad" for name in _names])
