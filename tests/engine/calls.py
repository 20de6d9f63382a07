"""Seeded random calls of any op, valid and damaged."""

from functools import cache

from shardwise import Mesh, ShardingError, TensorSpec, registry
from shardwise.sim.labels import labelled, substituted
from shardwise.verify.calls.examples import examples
from shardwise.verify.calls.layouts import on_mesh, random_layouts

MESHES = [Mesh(a=2), Mesh(a=4), Mesh(a=2, b=3), Mesh(a=2, b=1, c=2)]
WITH_TENSORS = [op for op in registry.OPS if op.kernel and any(a.is_tensor for a in op.schema.args)]


@cache
def samples(op):
    return examples(op)


def laid_out(specs, mesh, random):
    specs = {label: on_mesh(spec, mesh) for label, spec in specs.items()}
    return random_layouts(specs, random, strides=random.random() < 0.2)


def valid_call(op, random):
    """The arguments of one of the op's samples, in a random layout."""
    example = random.choice(samples(op))
    layouts = laid_out(example.specs, random.choice(MESHES), random)
    return list(substituted(example.arguments, layouts).values())


def wanted_outputs(op, args, random):
    outputs = op.infer(args).outputs
    specs = labelled(outputs)
    layouts = laid_out(specs, next(iter(specs.values())).mesh, random)
    return list(substituted(outputs._asdict(), layouts).values())


def resized(value, new_size):
    """The value with each size, in shapes and in lists of integers, passed through `new_size`."""
    if isinstance(value, list | tuple):
        return [new_size(v) if type(v) is int and v > 3 else resized(v, new_size) for v in value]
    if not isinstance(value, TensorSpec):
        return value
    try:
        return value.replace(shape=[new_size(size) for size in value.shape])
    except ShardingError:  # the new size does not suit a stride
        return value


def damaged(value, random):
    """Usually something of the right type that may make no sense, and sometimes junk."""
    if random.random() < 0.15:
        return random.choice([None, "x", 1.5, True, -1, [], [None], {}, object(), float("nan")])
    if isinstance(value, TensorSpec):
        return _damaged_spec(value, random)
    if isinstance(value, list | tuple):
        items = list(value)
        at = random.randrange(len(items) + 1)
        replacement = [damaged(items[at], random)] if at < len(items) else items[:1] or [1]
        items[at : at + 1] = random.choice([replacement, replacement, []])
        return items
    if isinstance(value, bool):
        return not value
    if isinstance(value, str):
        return random.choice(["", value[:-1], value + ",", value[::-1], "..." + value])
    return random.choice([-7, -2, -1, 0, 1, 2, 5, 1000, 0.5, float("inf"), 1j])


def _damaged_spec(spec, random):
    shape = list(spec.shape)
    at = random.randrange(len(shape) + 1)
    size = random.choice([-1, 0, 1, 7])
    shapes = [[], None, [*shape[:at], size, *shape[at:]], [*shape[:at], *shape[at + 1 :]]]
    shapes += [[*shape[:at], size, *shape[at + 1 :]]] * 3
    mesh = Mesh(other=2) if random.random() < 0.1 else spec.mesh
    dtype = random.choice([spec.dtype, spec.dtype, "bool", "int32"])
    return mesh.tensor(random.choice(shapes), dtype=dtype)
