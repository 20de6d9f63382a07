"""Seeded random stacks of layers, wired in the ways that make repeated blocks hard to fold."""

import random
import re
from math import prod

from shardwise.plan import Graph, Layout
from tests.plan.random_ops import MESHES, grow, sharding

SHAPE = (4, 6)
PATTERNS = ["a", "a", "a", "a", "ab", "aab", "aaaaaaab", "baaaaaaaaaaaaaa"]


def random_stack(seed):
    """A graph, a mesh and a layout. Layers of one kind are equal, and some are annotated apart."""
    rng, graph = random.Random(seed), Graph()
    states = [graph.input("x", SHAPE, trainable=rng.random() < 0.7)]
    shared = [
        graph.input("mask", SHAPE),
        graph.parameter("tied", SHAPE),
        graph.call("matmul", graph.input("z", SHAPE), graph.parameter("encoder", (6, 6))),
    ]
    pattern, depth, every_state = rng.choice(PATTERNS), rng.randint(6, 14), rng.random() < 0.15
    for number in range(depth):
        kind = pattern[number % len(pattern)]
        name = f"layers.{number}.{kind}"
        with graph.module(name):
            states.append(layer(graph, random.Random(f"{seed}{kind}"), name, states, shared))
        if every_state or rng.random() < 0.03:
            graph.output(states[-1], f"state{number}")
    last = graph.call("add", states[-1], rng.choice([*shared, states[0], rng.choice(states)]))
    graph.output(graph.call("multiply", last, graph.parameter("head", SHAPE)), "y")
    mesh = rng.choice(MESHES)
    return graph, mesh, random_layout(graph, rng, mesh)


def layer(graph, rng, name, states, shared):
    """Equal generators give equal layers."""
    x, pool = states[-1], rng.sample(shared, rng.choice([0, 0, 1, 2]))
    if rng.random() < 0.2:
        pool.append(states[max(len(states) - 2, 0)])
    pool.append(x)
    outside = list(pool)
    for step in range(rng.randint(1, 4)):
        with graph.module(f"m{step}"):
            pool.append(grow(graph, rng, pool, f"{name}.m{step}"))
    with graph.module("down"):
        rows = graph.call("reshape", pool[-1], [1, prod(pool[-1].shape)])
        weight = graph.parameter(f"{name}.down.weight", (rows.shape[1], prod(SHAPE)))
        y = graph.call("reshape", graph.call("matmul", rows, weight), SHAPE)
    if rng.random() < 0.15:
        (y,) = graph.opaque("mine", [y], [(SHAPE, "float32")])
    if rng.random() < 0.1:
        graph.update(graph.buffer(f"{name}.mean", SHAPE), y)
    if rng.random() < 0.15:  # only a view goes on; the rest is an output, or is not needed
        if rng.random() < 0.5:
            graph.output(y, name)
        return graph.call("transpose", graph.call("transpose", x, [1, 0]), [1, 0])
    for other in outside:
        if rng.random() < 0.7:
            y = graph.call(rng.choice(["add", "add", "multiply"]), other, y)
    return y if rng.random() < 0.8 else graph.call("reshape", graph.call("flatten", y, 0, 1), SHAPE)


def random_layout(graph, rng, mesh):
    """Patterns for every layer, after entries for single layers."""
    alike = {}
    for value in graph.values.values():
        if value.shape and 0 not in value.shape:
            alike.setdefault(re.sub(r"^layers\.\d+", "layers.*", value.name), []).append(value)
    repeated = [values for values in alike.values() if len(values) > 1]
    single = [rng.choice(values) for values in rng.sample(repeated, rng.choice([0, 0, 1, 3]))]
    tensors = {value.name: sharding(rng, value.shape, mesh) for value in single}
    for pattern, (value, *_) in alike.items():
        if rng.random() < (0.6 if value.role == "input" else 0.2):
            tensors[pattern] = sharding(rng, value.shape, mesh)
    modules = {}
    if rng.random() < 0.3:
        where = rng.choice(["*", rng.randrange(6)])
        modules[f"layers.{where}.*.down"] = {"input": [mesh.names[0], "..."]}
    stored = {rng.choice(["*", "layers.3.*"]): mesh.names[0]} if rng.random() < 0.3 else {}
    return Layout(tensors=tensors, modules=modules, fully_shard=stored)
