# Data parallelism on both axes. Parameters are stored in shards on `fsdp`, which usually spans one
# node, and replicated on `dp`, so that only shards of gradients travel between nodes.
version: 1
optional_axes: [dp]

inputs:
  "*": [[dp, fsdp], ...]

fully_shard:
  "*": fsdp
