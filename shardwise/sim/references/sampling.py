"""The random numbers that the importer makes all of PyTorch's distributions from."""

from shardwise.sim.reference import Array, reference, sample


@reference("rand_like", samples=[sample((4, 6)), sample((3, 1, 5))])
def rand_like(noise: Array) -> Array:
    return noise
