"""Meshes and specs to and from other libraries: `dtensor`, `jax` and `paddle`.

Each module imports its library. A conversion is exact, or it raises `ShardingError`.
"""

__all__: list[str] = []
