"""Sharding rules for tensor operators.

`ops`, `reverse` and `registry` are generated, so they are not imported here: the generator
needs this package while they are missing. `from shardwise import ops` loads them.
"""

from shardwise.errors import ShardingError
from shardwise.mesh import Mesh
from shardwise.resharding import reshard
from shardwise.spec import PartialKind, TensorSpec

__all__ = ["Mesh", "PartialKind", "ShardingError", "TensorSpec", "reshard"]
