"""The target `dtensor`: the ops that are PyTorch operators."""

from ..model import BoundOp, Selection
from .python import Package


def select(package: Package) -> Selection[BoundOp]:
    ops = [function.op for function in package.functions]
    # Autograd gives DTensor a gradient that is no operator of its own.
    lacking = [op.name for op in ops if not op.schema.torch_op and op.forward is None]
    return Selection(
        [op for op in ops if op.schema.torch_op],
        dict.fromkeys(lacking, "DTensor knows an op by its operator, so give each a torch_op"),
    )
