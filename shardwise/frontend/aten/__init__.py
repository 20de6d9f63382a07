"""What each ATen op is in our ops.

`table` has the mapping. The other modules, named as the families of rules are, have the expansions
that it names. An expansion takes the builder, the ATen op's first argument, and its other arguments
by their ATen names.
"""
