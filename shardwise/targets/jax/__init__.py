"""What `for_jax.py` calls. Importing this imports JAX."""

from shardwise.targets.jax.function import Kernel, partitioned

__all__ = ["Kernel", "partitioned"]
