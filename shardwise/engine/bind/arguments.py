"""Checks a call's arguments against the op's signature, and freezes them."""

from collections.abc import Callable, Sequence
from operator import index
from typing import Any

from shardwise import dtypes
from shardwise.engine.bind.keys import types_of
from shardwise.errors import ShardingError
from shardwise.mesh import Mesh
from shardwise.schema import REQUIRED, Argument
from shardwise.spec import TensorSpec

__all__: list[str] = []

Convert = Callable[[Any], Any]  # raises TypeError for a value that it cannot accept


def _exactly(kind: type) -> Convert:
    def convert(value: Any) -> Any:
        if not isinstance(value, kind):
            raise TypeError
        return value

    return convert


def _integer(value: Any) -> int:
    if isinstance(value, bool):
        raise TypeError
    return index(value)


def _real(value: Any) -> float:
    if isinstance(value, bool) or not hasattr(value, "__float__"):
        raise TypeError
    return float(value)


def _scalar(value: Any) -> complex:
    if type(value) in (bool, int, float, complex):
        return value  # type: ignore[no-any-return]
    return index(value) if hasattr(value, "__index__") else _real(value)


def _list_of(convert: Convert) -> Convert:
    def convert_each(values: Any) -> tuple[Any, ...]:
        if not isinstance(values, tuple | list | range):
            raise TypeError
        return tuple(map(convert, values))

    return convert_each


def _or_none(convert: Convert) -> Convert:
    return lambda value: None if value is None else convert(value)


_integers = _list_of(_integer)


def _int_array(value: Any) -> Any:
    return (_integer(value),) if hasattr(value, "__index__") else _integers(value)


_SPEC = _exactly(TensorSpec)
_INTEGER, _REAL = (_integer, "an integer"), (_real, "a number")
_TYPES: dict[str, tuple[Convert, str]] = {
    "Tensor": (_SPEC, "a TensorSpec, from mesh.tensor or mesh.parse"),
    "Tensor[]": (_list_of(_SPEC), "a list of TensorSpecs"),
    "Tensor?[]": (_list_of(_or_none(_SPEC)), "a list of TensorSpecs or Nones"),
    "bool": (_exactly(bool), "True or False"),
    "bool[]": (_list_of(_exactly(bool)), "a list of True or False"),
    "str": (_exactly(str), "a string"),
    "str[]": (_list_of(_exactly(str)), "a list of strings"),
    "Scalar": (_scalar, "a number"),
    "Scalar[]": (_list_of(_scalar), "a list of numbers"),
    "IntArray": (_int_array, "an integer or a list of integers"),
    "DataType": (_or_none(dtypes.canonical), "a dtype's name, such as 'float32'"),
    "Place": (_or_none(_exactly(str)), "a string or None"),
    **dict.fromkeys(("int", "int64_t", "Scalar(int)", "Scalar(int64_t)"), _INTEGER),
    **dict.fromkeys(("float", "double", "Scalar(float)", "Scalar(double)"), _REAL),
    **dict.fromkeys(("int[]", "int64_t[]"), (_integers, "a list of integers")),
    **dict.fromkeys(("float[]", "double[]"), (_list_of(_real), "a list of numbers")),
}

# A value of exactly this class needs no converting.
_READY = {
    "Tensor": TensorSpec,
    "bool": bool,
    "int": int,
    "int64_t": int,
    "float": float,
    "str": str,
}


class Signature:
    """The checks for one list of arguments."""

    __slots__ = ("_allowed", "_converters", "_ready", "names", "types")

    def __init__(self, arguments: Sequence[Argument]) -> None:
        self.names = tuple(argument.name for argument in arguments)
        self.types = types_of(arguments)
        types = [_TYPES.get(argument.type, (lambda value: value, "")) for argument in arguments]
        self._allowed = [allowed for _, allowed in types]
        self._ready = [_READY.get(argument.type) for argument in arguments]
        self._converters = [
            _or_none(convert) if argument.optional else convert
            for argument, (convert, _) in zip(arguments, types)
        ]

    def check(self, values: Sequence[object]) -> tuple[Any, ...]:
        """The values, with lists as tuples and each attribute in its declared type."""
        if len(values) != len(self.names):
            names = ", ".join(self.names)
            raise TypeError(f"takes {len(self.names)} arguments ({names}), not {len(values)}")
        checked: list[Any] = []
        try:
            for at, value in enumerate(values):
                is_ready = type(value) is self._ready[at]
                checked.append(value if is_ready else self._converters[at](value))
        except (TypeError, OverflowError):
            if values[at] is REQUIRED:
                raise TypeError(f"{self.names[at]} is missing: give {self._allowed[at]}") from None
            raise TypeError(
                f"{self.names[at]} is {values[at]!r}, but it must be {self._allowed[at]}"
            ) from None
        return tuple(checked)


def named_specs(name: str, value: Any) -> list[tuple[str, TensorSpec]]:
    """The specs in one argument or output, which may be absent or a list."""
    if isinstance(value, TensorSpec):
        return [(name, value)]
    items = enumerate(value) if isinstance(value, tuple) else ()
    return [(f"{name}[{at}]", item) for at, item in items if isinstance(item, TensorSpec)]


def specs_in(values: Sequence[Any], positions: Sequence[int]) -> list[TensorSpec]:
    """The specs in the checked tensor arguments at these positions."""
    specs = []
    for at in positions:
        value = values[at]
        if type(value) is TensorSpec:
            specs.append(value)
        elif value:
            specs += value
    return specs


def common_mesh(names: Sequence[str], values: Sequence[Any], mesh: Mesh | None) -> Mesh:
    """The one mesh that the specs among the values are on. `mesh` is for ops that take none."""
    if mesh is not None and not isinstance(mesh, Mesh):
        raise TypeError(f"mesh is {mesh!r}, but it must be a Mesh")
    found = mesh
    for value in values:
        for spec in value if type(value) is tuple else (value,):
            if type(spec) is not TensorSpec:
                continue
            if found is None:
                found = spec._key[1].mesh
            elif spec._key[1].mesh._key != found._key:
                raise _two_meshes(names, values, mesh)
    if found is None:
        raise ShardingError("there is no tensor to take the mesh from; give one, or a mesh")
    return found


def _two_meshes(names: Sequence[str], values: Sequence[Any], mesh: Mesh | None) -> ShardingError:
    meshes = [("the mesh argument", mesh)] if mesh else []
    meshes += [(n, spec.mesh) for pair in zip(names, values) for n, spec in named_specs(*pair)]
    first, second = meshes[0], next(each for each in meshes if each[1] != meshes[0][1])
    return ShardingError(
        f"{first[0]} is on the mesh {first[1]}, but {second[0]} is on {second[1]}; "
        "all tensors of a call must be on one mesh"
    )
