"""Sums of products in Einstein notation."""

from collections.abc import Sequence
from string import ascii_letters

import numpy as np

from shardwise.sim.reference import Array, NoValues, reference, sample
from shardwise.sim.references._axes import sum_to
from shardwise.sim.references._positions import sum_at

_WORTH_OPTIMIZING = 4096  # elements; below that, choosing an order takes longer than the sum


def _contract(equation: str, operands: Sequence[Array]) -> Array:
    optimize = max(operand.size for operand in operands) > _WORTH_OPTIMIZING
    return np.asarray(np.einsum(equation, *operands, optimize=optimize))


def _spelled_out(equation: str, operands: Sequence[Array]) -> tuple[list[str], str]:
    """A letter for each axis of each operand, and of the output."""
    left, arrow, output = equation.replace(" ", "").partition("->")
    if not arrow:
        output = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    spare = "".join(letter for letter in ascii_letters if letter not in equation)
    terms = left.split(",")
    hidden = [x.ndim - len(term.replace("...", "")) for term, x in zip(terms, operands)]
    return (
        [term.replace("...", spare[:count][::-1]) for term, count in zip(terms, hidden)],
        output.replace("...", spare[: max(hidden)][::-1]),
    )


@reference(
    "einsum",
    samples=[
        sample([(4, 6), (6, 8)], "ij,jk->ik"),
        sample([(3, 2, 5), (1, 5, 3)], "bij,bjk->kbi"),
        sample([(2, 4, 3), (4, 3)], "...j,...j"),
        sample([(4, 3), (6,)], "ij,k->ki"),
        sample([(4, 4, 3)], "iij->i"),
        sample([(5, 4)], "ji"),
    ],
)
def einsum(x: Sequence[Array], equation: str) -> tuple[Array, list[NoValues], list[NoValues]]:
    terms, output = _spelled_out(equation, x)
    workspaces = [NoValues()] * len(x)
    return _contract(f"{','.join(terms)}->{output}", x), workspaces, workspaces


@reference("einsum_grad")
def einsum_grad(x: Sequence[Array], out_grad: Array, equation: str) -> list[Array]:
    terms, output = _spelled_out(equation, x)

    def gradient(at: int) -> Array:
        # Ones stand in for the operand, and bring the letters that no other tensor has.
        term, shape = terms[at], x[at].shape
        factors = [np.ones(shape) if other == at else x[other].conj() for other in range(len(x))]
        sizes = dict(zip(term, shape))
        total = _contract(f"{','.join(terms)},{output}->{''.join(sizes)}", [*factors, out_grad])
        total = sum_to(total, tuple(sizes.values()))
        if len(sizes) == len(term):
            return total
        positions: dict[str, Array] = dict(zip(sizes, np.indices(total.shape, sparse=True)))
        return sum_at(shape, tuple(positions[letter] for letter in term), total)  # a diagonal

    return [gradient(at) for at in range(len(x))]
