# Expert parallelism on `ep`. Each device's experts are stored in smaller shards on `dp`, and all
# other parameters in shards on both axes.
version: 1
extends: expert-parallel

fully_shard:
  "*": [dp, ep]
