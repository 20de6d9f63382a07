# Each device of `ep` holds some of the experts, and tokens travel to theirs and back. For all other
# layers `ep` is data parallelism, as is `dp`, if there is one.
version: 1
optional_axes: [dp]

inputs:
  "*": [[dp, ep], ...]

# The weights of a layer's experts are stacked, as [experts, ...].
parameters:
  "*.{gate_up_proj,up_proj,down_proj,gate_up_proj_bias,up_proj_bias}": [ep, ...]
