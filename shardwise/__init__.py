"""Sharding rules for tensor operators.

`ops`, `reverse` and `registry` are generated, so they are not imported here: the generator
needs this package while they are missing. `from shardwise import ops` loads them.
"""

from typing import TYPE_CHECKING

from shardwise.errors import ShardingError
from shardwise.mesh import Mesh
from shardwise.spec import PartialKind, TensorSpec

__all__ = ["Mesh", "PartialKind", "ShardingError", "TensorSpec", "reshard"]

if TYPE_CHECKING:
    from shardwise.resharding import reshard
else:

    def __getattr__(name: str) -> object:
        """`reshard` is imported on first use, so that those who only call ops don't pay for it."""
        if name != "reshard":
            raise AttributeError(f"module 'shardwise' has no attribute {name!r}")
        from shardwise.resharding import reshard

        globals()[name] = reshard
        return reshard
