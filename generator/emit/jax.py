"""The target `jax`: the ops that have something to partition."""

from ..model import BoundOp, Selection
from .python import Package


def select(package: Package) -> Selection[BoundOp]:
    ops, left_out = [], {}
    for op in (function.op for function in package.functions):
        if op.schema.outputs and any(argument.is_tensor for argument in op.schema.args):
            ops.append(op)
        else:
            left_out[op.name] = "only an op that takes and gives tensors can be partitioned"
    return Selection(ops, left_out)
