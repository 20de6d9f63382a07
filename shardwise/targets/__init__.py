"""What the files of `shardwise generate --target` call: our rules, inside other frameworks.

`dtensor` and `jax` each import their library. Generated packages depend on their public names.
"""

__all__: list[str] = []
