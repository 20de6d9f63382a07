# Data parallelism with every parameter, gradient and optimizer state stored in shards on `dp`.
# A parameter is gathered when it is used, and its gradient is reduce-scattered.
version: 1
extends: data-parallel

fully_shard:
  "*": dp
