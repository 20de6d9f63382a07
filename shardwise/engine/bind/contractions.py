"""Finds the products and convolutions of a forward op, and those of its gradient."""

from collections.abc import Iterator
from itertools import permutations

from shardwise.engine.bind.instance import Instance
from shardwise.engine.describe.description import Band, Contraction, Description, Out
from shardwise.engine.describe.factors import factors_of, product, shape_of
from shardwise.engine.record.rule import BoundContraction

__all__: list[str] = []


def contractions_of(instance: Instance, is_gradient: bool) -> Iterator[BoundContraction]:
    """The gradient of a product is one more over the same loops for each operand."""
    description, numbers = instance.description, instance.numbers
    stated = description.contractions
    for loops, left, right, band in _implied(description) if stated is None else stated:
        if not all(factor in numbers for factor in factors_of(loops)):
            continue  # the backward op is given no gradient of this product
        factors = tuple([numbers[factor] for factor in factors_of(loops)])
        visible = _visible(band) if band else (1, 1)
        if not is_gradient:
            yield BoundContraction(factors, (0,), visible)
            continue
        for sources in left, right:
            if outputs := [at for at, tensor in enumerate(instance.tensors) if tensor in sources]:
                yield BoundContraction(factors, tuple(outputs), visible)


def _visible(band: Band) -> tuple[int, int]:
    rows, columns = band.rows.size, band.columns.size
    if rows <= 0 or columns <= 0:
        return 1, 1

    def triangle(side: int) -> int:
        return max(side, 0) * (side + 1) // 2

    def up_to(diagonal: int) -> int:
        unbounded = triangle(diagonal + rows) - triangle(diagonal)
        return unbounded - triangle(diagonal + rows - columns) + triangle(diagonal - columns)

    pairs = up_to(columns if band.highest is None else band.highest)
    pairs -= 0 if band.lowest is None else up_to(band.lowest - 1)
    return max(pairs, 0), rows * columns


def _implied(description: Description) -> list[Contraction]:
    """If the op is bilinear in inputs that share a sum, each output element is a dot product."""
    out = description.outputs[0] if description.outputs else None
    if not isinstance(out, Out):
        return []
    inputs = {tensor: dims for tensor, dims in description.inputs.items() if tensor}
    groups = [carry.operands for carry in description.carries if "sum" in carry.kinds]
    kept, found = factors_of(out.dims), []
    for x, y in permutations(inputs, 2):
        if any(
            x in one and y in other and x not in other for one, other in permutations(groups, 2)
        ):
            shared = [f for f in factors_of(inputs[y]) if f.reduction == "sum" and f not in kept]
            axes = [dim for dim in inputs[x] if any(f in shared for f in factors_of([dim]))]
            inner = [factor for factor in factors_of(axes) if factor not in kept]
            found += [Contraction([*kept, *inner], [x], [y])] if inner else []
    # Scales share a summed factor too, but only the blocks' part of it.
    return sorted(found, key=lambda each: -product(shape_of(each.loops)))[:1]
