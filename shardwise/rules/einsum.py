"""Einstein summation, whose equation already names the factors."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce

from shardwise.dtypes import promote
from shardwise.engine import (
    ONE,
    Contraction,
    Description,
    Dim,
    Dims,
    Out,
    Tensor,
    free,
    linear,
    opaque,
    reduced,
    rule,
    whole,
)
from shardwise.errors import ShardingError
from shardwise.rules.common import known, some


@rule("EinsumInferSpmd", grad="EinsumGradInferSpmd", outputs="out inner_cache[] xshape[]")
def einsum(x: Sequence[Tensor], equation: str) -> Description:
    some(x, "x")
    terms, result = _labels(x, equation)
    sizes: dict[str, list[int]] = {}
    for tensor, term in zip(x, terms):
        for label, size in zip(term, tensor.shape):
            sizes.setdefault(label, []).append(size)
    diagonals = {label for term in terms for label in term if term.count(label) > 1}

    def factor(label: str) -> Dim:
        stretched = [size for size in sizes[label] if size != 1]
        if not stretched:
            return ONE
        if label in diagonals:
            return whole(known(*stretched), label)
        size = known(*stretched)
        return free(size, label) if label in result else reduced(size, "sum", label)

    factors = {label: factor(label) for label in sizes}
    inputs = {t: t.broadcast_to([factors[label] for label in term]) for t, term in zip(x, terms)}
    out = Out([factors[label] for label in result], reduce(promote, [t.dtype for t in x]))
    xshape = [Out([whole(0), *dims], shape_only=True) for dims in inputs.values()]
    caches, carries = [opaque(-1)] * len(x), [linear(tensor) for tensor in x]
    products = [*_products(inputs, out.dims)]
    outputs: list[Out | list[Out]] = [out, caches, xshape]
    return Description(inputs, outputs, carries, gradient_yields=True, contractions=products)


def _products(inputs: Mapping[Tensor, Dims], result: Dims) -> Iterator[Contraction]:
    """From left to right, summing each label as early as possible."""
    tensors = list(inputs)
    left = [dim for dim in inputs[tensors[0]] if dim]
    for at, tensor in enumerate(tensors[1:], 1):
        right = [dim for dim in inputs[tensor] if dim]
        later = [*result, *[dim for other in tensors[at + 1 :] for dim in inputs[other]]]
        summed = [dim for dim in dict.fromkeys(left) if dim in right and dim not in later]
        left = [dim for dim in dict.fromkeys([*left, *right]) if dim in later]
        if summed:
            yield Contraction([*left, *summed], tensors[:at], [tensor])


def _labels(tensors: Sequence[Tensor], equation: str) -> tuple[list[list[str]], list[str]]:
    """Each operand's labels and the result's, with "..." spelt out from the last axis back."""
    operands, arrow, result_text = equation.replace(" ", "").partition("->")
    texts = operands.split(",")
    if len(texts) != len(tensors):
        raise ShardingError(
            f"equation {equation!r} has {len(texts)} operands, but x has {len(tensors)} tensors"
        )
    terms = [_term(text, t.rank - len(text.replace("...", ""))) for text, t in zip(texts, tensors)]
    for tensor, term, text in zip(tensors, terms, texts):
        if len(term) != tensor.rank:
            raise ShardingError(f"equation {equation!r} gives {tensor} the labels {text!r}")
    used = [label for term in terms for label in term]
    if not arrow:
        result_text = "..." + "".join(sorted(c for c in used if len(c) == 1 and used.count(c) == 1))
    result = _term(result_text, len({label for label in used if len(label) > 1}))
    if len(set(result)) != len(result) or not set(result) <= set(used):
        raise ShardingError(
            f"the result of equation {equation!r} may only have labels of the operands, once each"
        )
    return terms, result


def _term(text: str, ellipsis_rank: int) -> list[str]:
    before, dots, after = text.partition("...")
    if not all(letter.isascii() and letter.isalpha() for letter in before + after):
        raise ShardingError(
            f"equation has the term {text!r}, but may only use letters and one '...'"
        )
    hidden = [f"_{back}" for back in range(ellipsis_rank, 0, -1)] if dots else []
    return [*before, *hidden, *after]
