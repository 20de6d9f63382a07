# Each device of `cp` takes a part of every sequence, and attention gathers the keys and values. The
# parts are stripes from all along the sequence, so that a causal mask leaves each device as much to
# do. The batch is on `dp`, if there is one.
version: 1
optional_axes: [dp]

inputs:
  "*": [dp, {striped: cp}, ...]
