"""The names of a plan's tensors. Only those who print or read a plan need them.

`x` is the graph's value, `x#0` the same before its annotation applies, and `x#1`, `x#2` and so on
its copies in other layouts. `x#grad`, `x#grad#1` and so on are its gradient, or terms of it.
`x#again` is `x` as the backward phase recomputes it.
"""

__all__: list[str] = []


def copy_name(value: str, number: int) -> str:
    return f"{value}#{number}"


def gradient_name(value: str, number: int) -> str:
    return f"{value}#grad#{number}" if number else f"{value}#grad"


def recomputed_name(tensor: str) -> str:
    return f"{tensor}#again"


def is_recomputed(tensor: str) -> bool:
    return tensor.endswith("#again")


def value_of(tensor: str) -> str:
    """The graph's value that a tensor is, or is a copy or a gradient of."""
    return tensor.partition("#")[0]
