# Sequence parallelism on `tp`, with each shard of a parameter stored in smaller shards on `dp`.
version: 1
extends: sequence-parallel

fully_shard:
  "*": dp
