"""Each op's loops. Forward, reverse and gradient shardings all follow from them."""

from shardwise.engine import Description, Out, Tensor, linear, reduced, rule


@rule("WeightedSumInferSpmd", grad="WeightedSumGradInferSpmd")
def weighted_sum(x: Tensor, weight: Tensor, axis: int) -> Description:
    axis = x.axis(axis)  # checked, and counted from the front
    loops = x.factors()  # one per axis, free to be sharded
    loops[axis] = reduced(x.shape[axis], "sum")  # sharding it leaves a pending sum
    return Description(
        inputs={x: loops, weight: [loops[axis]]},
        outputs=[Out(loops[:axis] + loops[axis + 1 :])],
        carries=[linear(x), linear(weight)],  # a pending sum passes through one or the other
    )
