"""Where PyTorch's kernels use memory otherwise than our ops' own tensors say."""

from shardwise.cost.profile.tasks import Task

__all__: list[str] = []

# The outputs of these are views of their input; those of the next, if they are as large as it.
VIEWS = frozenset(
    [
        "expand",
        "slice",
        "strided_slice",
        "split",
        "split_with_num",
        "unbind",
        "unstack",
        "concat_grad",
    ]
)
VIEWS_IF_EQUAL = frozenset(["add_grad", "assign", "assign_grad"])
# Autograd's formulas for these take several kernels, with so many tensors between them.
_TEMPORARIES = {"cross_entropy_with_softmax_grad": 1, "pow_grad": 2}
_EXPERTS_KERNELS = 30  # to count, sort and unsort rows, around the products


def adjust(task: Task, rows_bytes: float) -> None:
    """`rows_bytes` counts the tensors of experts that have a row for each of a token's picks."""
    largest = max([*task.reads.values(), *task.writes.values()], default=0)
    count = _TEMPORARIES.get(task.op, 0)
    if task.op in ("multiply_grad", "divide_grad"):  # a broadcast operand's is summed afterwards
        count = sum([size < largest for size in task.writes.values()])
    if count:
        task.kernels, task.scratch = task.kernels + count, round(count * largest)
        task.extra_traffic = 2 * count * largest
    elif task.kind == "experts":  # rows are sorted, activated and put back between the products
        task.kernels, task.extra_traffic = task.kernels + _EXPERTS_KERNELS, 1.5 * rows_bytes
    elif task.op.startswith(("embedding", "gather")):  # a table is read where it is looked up
        most = max(task.writes.values())
        task.reads = {buffer: min(size, most) for buffer, size in task.reads.items()}
