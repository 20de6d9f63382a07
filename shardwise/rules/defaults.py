"""Rules for an op of which nothing is known but the shapes of its inputs and outputs."""

from collections.abc import Sequence

from shardwise.engine import Description, Out, Tensor, free, rule


@rule("ReplicatedInferSpmd", "VariadicReplicatedInferSpmd", outputs="out[]")
def replicated(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Description:
    """`outputs` only gives the shapes."""
    dims = {tensor: tensor.whole_factors() for tensor in (*inputs, *outputs)}
    return Description(dims, [[Out(dims[out], out.dtype) for out in outputs]], unread=outputs)


@rule("DefaultDataParallelInferSpmd", "VariadicDefaultDataParallelInferSpmd", outputs="out[]")
def data_parallel(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Description:
    """The caller vouches that axis 0 of every tensor runs over independent samples."""
    dims = {tensor: tensor.whole_factors() for tensor in (*inputs, *outputs)}
    batched = [tensor for tensor in dims if tensor.rank]
    for part, tensor in enumerate(batched):
        dims[tensor][0] = free(tensor.shape[0], "b", part=part)
    return Description(
        dims,
        [[Out(dims[out], out.dtype) for out in outputs]],
        alike=[dims[tensor][0] for tensor in batched],
        unread=outputs,
    )
