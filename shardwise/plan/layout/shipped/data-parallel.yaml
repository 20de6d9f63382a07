# Each device of `dp` takes a part of the batch, and holds the whole model.
version: 1

inputs:
  "*": [dp, ...]
