"""Random calls of an op in notation, our answers to them, and both as the server takes them."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from shardwise import Mesh, ShardingError, TensorSpec
from shardwise.engine import Op, Policy
from shardwise.engine.bind.binding import roles_of
from shardwise.engine.notation import notation_of
from shardwise.verify.calls.made_up import _Call, _Style

MESHES = [Mesh(a=2), Mesh(a=2, b=2), Mesh(a=2, b=3), Mesh(a=4, b=2), Mesh(a=2, b=1, c=3)]
MESHES += [Mesh(a=2, b=2, c=2)]
SIZES = (1, 2, 2, 3, 4, 4, 5, 6, 7, 8, 12, 16)
KINDS = ("sum",) * 6 + ("avg", "max")


class Call(NamedTuple):
    op: Op
    args: list
    wanted: list | None = None  # in a reverse call

    def question(self):
        tensors = [v for a, v in zip(self.op.schema.args, self.args) if a.is_tensor]
        values = [
            {"dtype": value} if a.type == "DataType" else 0 if a.type == "Place" else value
            for a, value in zip(self.op.schema.args, self.args)
            if not a.is_tensor
        ]
        method = "infer_forward" if self.wanted is None else "infer_backward"
        return self.op.name, method, plain([*tensors, *(self.wanted or ()), *values], whole=True)

    def our_answer(self):
        """None if the call is refused."""
        attributes = {argument.name for argument in self.op.schema.args if not argument.is_tensor}

        def keep_attributes_whole(problem):
            factors = enumerate(problem.constraints.factors)
            problem.blocked = [*problem.blocked, *(at for at, f in factors if f.name in attributes)]

        is_sized = attributes.intersection(notation_of(self.op.kernel).size_attributes)
        policy = Policy(narrow=keep_attributes_whole) if is_sized else Policy()
        with suppress(ShardingError):
            if self.wanted is None:
                result = self.op.infer(self.args, policy=policy)
            else:
                result = self.op.infer_reverse(self.args, self.wanted, policy)
            return plain([list(result.inputs), list(result.outputs)])
        return None


def plain(value, whole=False):
    """With `whole`, a spec has its mesh and its shape too."""
    if isinstance(value, list | tuple):
        return [plain(item, whole) for item in value]
    if not isinstance(value, TensorSpec):
        return value
    mesh, index = value.mesh, value.mesh.names.index
    layout = {
        "dims": [[*map(index, axes)] for axes in value.dims],
        "partial": {str(index(axis)): str(kind) for axis, kind in value.partial.items()},
    }
    ids = np.reshape(mesh.device_ids, mesh.shape).tolist()
    return layout | {"mesh": ids, "shape": list(value.shape)} if whole else layout


def random_calls(op, rng):
    """A forward call, and if that is valid a reverse call and a call of the backward op."""
    mesh = rng.choice(MESHES)
    sizes = tuple(rng.choices(SIZES + (0,) * (rng.random() < 0.1), k=6))
    flags = rng.random() < 0.4, rng.random() < 0.3
    style = _Style(sizes, tuple(rng.choices(range(4), k=3)), rng.randint(1, 3), *flags)
    values = _Call(op, notation_of(op.kernel), style).arguments()
    # Some calls are broadcast, have unknown sizes, or do not fit at all.
    changes = rng.choice([(), (), (), (1,), (-1,), (1, 3, 128, "drop")])

    def changed(shape):
        sizes = [rng.choice(changes) if changes and rng.random() < 0.15 else n for n in shape]
        return [size for size in sizes if size != "drop"]

    def specs(value):
        """Fresh layouts for a shape, a spec, or a list of either."""
        shape = getattr(value, "shape", value)
        if shape and not isinstance(shape[0], int):
            return [specs(item) for item in value]
        return None if value is None else random_spec(mesh, changed(shape), rng)

    def attribute(value):
        return value + rng.randint(-2, 2) if type(value) is int and "drop" in changes else value

    args = [(specs if a.is_tensor else attribute)(values[a.name]) for a in op.schema.args]
    yield Call(op, args)
    try:
        outputs = list(op.infer(args).outputs)
    except ShardingError:
        return
    if () in outputs:  # Paddle's Python API cannot take an empty list
        return
    kept = rng.randrange(len(outputs))
    is_given = [at == kept or rng.random() < 0.7 for at in range(len(outputs))]
    yield Call(op, args, [specs(out) if given else None for out, given in zip(outputs, is_given)])
    if backward := op.backward:
        seen = []
        for argument, (kind, at) in zip(backward.schema.args, roles_of(backward.schema)[0]):
            value = (
                argument.default if kind == "other" else (args if kind == "input" else outputs)[at]
            )
            seen.append(specs(value) if argument.is_tensor else value)
        yield Call(backward, seen)


def random_spec(mesh, shape, rng):
    dims, partial = [[] for _ in shape], {}
    for axis in rng.sample(mesh.names, len(mesh.names)):
        chance = rng.random()
        if chance < 0.5 and shape:
            rng.choice(dims).append(axis)
        elif chance > 0.7:
            partial[axis] = rng.choice(KINDS)
    return mesh.tensor(shape, dims, partial=partial)
