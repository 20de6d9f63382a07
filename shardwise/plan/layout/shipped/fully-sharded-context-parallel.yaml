# Context parallelism on `cp`, with every parameter stored in shards on both `dp` and `cp`.
version: 1
extends: context-parallel

fully_shard:
  "*": [dp, cp]
