"""The random numbers that the importer makes all of PyTorch's distributions from."""

from shardwise.engine import Description, Out, Tensor, rule


@rule("RandLikeInferSpmd")
def rand_like(x: Tensor) -> Description:
    dims = x.factors()
    return Description({x: dims}, [Out(dims, "float32")], unread=[x], noise=dims)
