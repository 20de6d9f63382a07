# Tensor parallelism on `tp`, with each shard of a parameter stored in smaller shards on `dp`.
version: 1
extends: tensor-parallel

fully_shard:
  "*": dp
