"""One call in the terms that the solver works in: operands and products over factors."""

from collections.abc import Sequence
from typing import Any

from shardwise.engine.description import Carry, Description, Variant
from shardwise.engine.factors import Dims, Factor, size_of
from shardwise.errors import ShardingError
from shardwise.mesh import Mesh
from shardwise.spec import TensorSpec

__all__: list[str] = []

# How the op uses an operand.
READ = "read"
UNREAD = "unread"  # only its shape counts, so its pending reductions may stay
SLICED = "sliced"  # it stays replicated, and each device reads its slice
REPLICATED = "replicated"  # the rule gives it no factors
IGNORED = "ignored"  # it stays as it is, and a device gets a stand-in of the right shape


class Operand:
    """A tensor that the call is given. `key` is how carries and addends refer to it."""

    __slots__ = ("compounds", "dims", "given", "key", "name", "required", "use")
    required: TensorSpec

    def __init__(self, name: str, given: TensorSpec, dims: Dims, use: str, key: object) -> None:
        self.name = name
        self.given = given
        self.dims = dims
        self.use = use
        self.key = key
        needed, self.compounds = _measured(dims)
        if needed != given._key[0] and use is not REPLICATED:
            self._check_sizes(given._key[0], needed)

    def _check_sizes(self, shape: tuple[int, ...], needed: tuple[int, ...]) -> None:
        if len(shape) != len(needed) or any(
            size != other and size >= 0 and other >= 0 for size, other in zip(shape, needed)
        ):
            raise ShardingError(
                f"{self.name} has shape {list(shape)}, but the other arguments "
                f"call for {list(needed)}"
            )


def _measured(dims: Dims) -> tuple[tuple[int, ...], tuple[tuple[Factor, ...], ...]]:
    """The axes' sizes, and those axes that are products of factors."""
    sizes = []
    compounds: tuple[tuple[Factor, ...], ...] = ()
    for dim in dims:
        if isinstance(dim, Factor):
            sizes.append(dim.size)
        else:
            sizes.append(size_of(dim))
            compounds += (dim,) if dim else ()
    return tuple(sizes), compounds


class Product:
    """A tensor that the call gives."""

    __slots__ = (
        "compounds",
        "dims",
        "dtype",
        "name",
        "never_partial",
        "plus",
        "shape",
        "sliced",
        "spared",
        "spec",
    )
    spec: TensorSpec

    def __init__(
        self, name: str, dims: Dims, dtype: str, never_partial: bool = False, plus: object = None
    ) -> None:
        self.name = name
        self.dims = dims
        self.shape, self.compounds = _measured(dims)
        self.dtype = dtype
        self.never_partial = never_partial
        self.plus = plus  # the key of the operand that is added to it once
        self.sliced = False  # each device computes a slice, and pads it with zeros
        self.spared: Sequence[Factor] = ()  # factors that it lacks, yet does not sum over


class Problem:
    """Operands and products are listed flat; `inputs` and `outputs` hold them as the op does."""

    __slots__ = (
        "blocked",
        "carries",
        "compounds",
        "description",
        "direction",
        "inputs",
        "mesh",
        "operands",
        "outputs",
        "priority",
        "products",
        "variant",
        "voters",
    )

    def __init__(
        self,
        direction: str,
        description: Description,
        mesh: Mesh,
        inputs: list[Any],
        outputs: list[Any],
    ) -> None:
        self.direction = direction  # "forward", "reverse" or "gradient"
        self.description = description
        self.mesh = mesh
        self.inputs = inputs
        self.outputs = outputs
        self.operands: list[Operand] = flattened(inputs)
        self.products: list[Product] = flattened(outputs)
        self.compounds: tuple[tuple[Factor, ...], ...] = ()
        for operand in self.operands:
            self.compounds += operand.compounds
        for product in self.products:
            self.compounds += product.compounds
        self.voters = self.operands  # whose shardings are merged, most important first
        self.carries: Sequence[Carry] = description.carries
        self.priority = description.priority
        self.variant: Variant | None = description.variant
        self.blocked: Sequence[Factor] = ()  # factors that are whole in this direction


def flattened(slots: list[Any]) -> list[Any]:
    items = []
    for slot in slots:
        if isinstance(slot, list):
            items += [item for item in slot if item is not None]
        elif slot is not None:
            items.append(slot)
    return items
