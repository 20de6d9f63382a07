"""Element types. A dtype is its long name, such as "bfloat16"."""

from shardwise.errors import ShardingError, did_you_mean

__all__ = ["UNKNOWN", "bits", "canonical", "is_floating", "itemsize", "nbytes", "promote"]

UNKNOWN = "unknown"

# Short name and bits per element, in the order in which a mix of two types widens.
_TYPES = {
    "bool": ("bool", 8),
    "uint2": ("u2", 2),
    "uint3": ("u3", 3),
    "uint4": ("u4", 4),
    "int4": ("i4", 4),
    "uint8": ("u8", 8),
    "int8": ("i8", 8),
    "uint16": ("u16", 16),
    "int16": ("i16", 16),
    "uint32": ("u32", 32),
    "int32": ("i32", 32),
    "uint64": ("u64", 64),
    "int64": ("i64", 64),
    "float4_e2m1fn": ("f4e2m1fn", 4),
    "float4_e2m1fn_x2": ("f4e2m1fnx2", 8),  # PyTorch's, of which an element is two numbers
    "float8_e8m0fnu": ("f8e8m0fnu", 8),
    "float8_e5m2fnuz": ("f8e5m2fnuz", 8),
    "float8_e5m2": ("f8e5m2", 8),
    "float8_e4m3fnuz": ("f8e4m3fnuz", 8),
    "float8_e4m3fn": ("f8e4m3fn", 8),
    "bfloat16": ("bf16", 16),
    "float16": ("f16", 16),
    "float32": ("f32", 32),
    "float64": ("f64", 64),
    "complex64": ("c64", 64),
    "complex128": ("c128", 128),
    UNKNOWN: (UNKNOWN, 0),
}
_BY_NAME = {name: name for name in _TYPES} | {short: name for name, (short, _) in _TYPES.items()}
# Other spellings, in lower case. Where PyTorch and NumPy differ on `float`, it is PyTorch's.
_SPELLINGS = _BY_NAME | {
    **dict.fromkeys(("fp16", "half"), "float16"),
    **dict.fromkeys(("fp32", "float"), "float32"),
    **dict.fromkeys(("fp64", "double"), "float64"),
    **dict.fromkeys(("fp8_e4m3", "fp8_e4m3fn", "f8_e4m3"), "float8_e4m3fn"),
    **dict.fromkeys(("fp8_e5m2", "f8_e5m2"), "float8_e5m2"),
    **dict.fromkeys(("fp8_e8m0", "f8_e8m0", "ue8m0"), "float8_e8m0fnu"),
    **dict.fromkeys(("fp4", "f4", "float4", "fp4_e2m1", "f4_e2m1"), "float4_e2m1fn"),
    "bool_": "bool",
    "short": "int16",
    "torch.int": "int32",
    "long": "int64",
    "cfloat": "complex64",
    "cdouble": "complex128",
}
_AMBIGUOUS = {
    "int": "int32 or int64",
    **dict.fromkeys(("fp8", "f8", "float8"), "float8_e4m3fn or float8_e5m2"),
    **dict.fromkeys(("np.float", "numpy.float"), "float32 or float64"),
}
_LIBRARIES = ("", "torch", "np", "numpy", "jnp", "jax.numpy", "paddle")
_WIDTH = {name: index for index, name in enumerate(_TYPES)}
_FLOATING = frozenset(name for name in _TYPES if "float" in name or "complex" in name)
# Pairs of which neither type holds every value of the other.
_WIDENED = {
    ("uint4", "int4"): "int8",
    ("int4", "uint8"): "int16",
    ("uint8", "int8"): "int16",
    ("uint16", "int16"): "int32",
    ("uint32", "int32"): "int64",
    ("float8_e8m0fnu", "float16"): "float32",
    ("bfloat16", "float16"): "float32",
    ("float64", "complex64"): "complex128",
}


def canonical(dtype: object) -> str:
    """The long name of a dtype, from a name such as bf16, FP16 or half, or a library's dtype."""
    if not isinstance(dtype, str):
        name = str(getattr(dtype, "__name__", dtype)).rpartition(".")[2]
        if name not in _TYPES:
            raise TypeError(f"dtype is {dtype!r}, but it must be a name such as 'float32'")
        return name
    return _BY_NAME.get(dtype) or _respelled(dtype)


def _respelled(dtype: str) -> str:
    text = dtype.strip().lower()
    library, _, name = text.rpartition(".")
    for spelling in (text, name) if library in _LIBRARIES else ():
        if spelling in _SPELLINGS:
            return _SPELLINGS[spelling]
        if spelling in _AMBIGUOUS:
            raise ShardingError(f"dtype {dtype!r} may be {_AMBIGUOUS[spelling]}; say which")
    known = ", ".join(name for name in _TYPES if name != UNKNOWN)
    raise ShardingError(f"dtype {dtype!r} is not one of {known}.{did_you_mean(name, _BY_NAME)}")


def short_name(dtype: str) -> str:
    return _TYPES[dtype][0]


def bits(dtype: str) -> int:
    """Bits per element; 0 for the unknown type."""
    return _TYPES[dtype][1]


def itemsize(dtype: str) -> int:
    """The bytes of one element alone; 0 for the unknown type. For a tensor, use `nbytes`."""
    return nbytes(dtype, 1)


def nbytes(dtype: str, elements: int) -> int:
    """The bytes of so many elements. Those of less than a byte are packed."""
    return (elements * _TYPES[dtype][1] + 7) >> 3


def is_floating(dtype: str) -> bool:
    """Whether the type is real or complex floating point."""
    return dtype in _FLOATING


def promote(first: str, second: str) -> str:
    """The type of an arithmetic result on the two."""
    if first == second:
        return first
    pair = (first, second) if _WIDTH[first] < _WIDTH[second] else (second, first)
    return _WIDENED.get(pair, pair[1])
