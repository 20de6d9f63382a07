"""Calls of Paddle's rules as plain data, and how to put them to Paddle's API or ours.

A case has a `rule`, a `direction` ("forward" or "reverse"), a `mesh` shape and `args`, in which a
tensor is {"shape", "dims", "partial"}. An answer has `inputs` and `outputs`, each a list of
{"dims", "partial"}.
"""

import random
from itertools import count
from math import prod

from shardwise.compat import paddle as drop_in
from shardwise.compat.paddle.entries import find_entry
from shardwise.compat.paddle.families import UNARY
from shardwise.compat.paddle.translation import infer
from tests.compat.shapes import DRAWS, Dice

MESHES = [[2], [4], [2, 2], [2, 3], [2, 3], [3, 2], [4, 2], [2, 2, 2], [2, 3, 2], [2, 2, 4]]
SEED = (2,)  # the shape of a random generator's state, which nobody shards
MOST_ELEMENTS = 30_000  # so that the verifier is quick

# Paddle has no `infer_backward` for these.
FORWARD_ONLY = {
    *("add_n", "batch_norm", "group_norm", "unique", "linear_v2"),
    *("c_softmax_with_cross_entropy", "c_softmax_with_multi_label_cross_entropy"),
    *("fused_gemm_epilogue", "fused_linear_param_grad_add"),
}
# These read several mesh axes on one tensor axis. The rest warn and keep one, so get few of them.
SEVERAL_AXES = {
    *UNARY,
    *("argsort", "bmm", "fused_linear_param_grad_add", "gelu", "index_select", "label_smooth"),
    *("matmul", "matmul_v2", "reshape", "reshape2", "softmax", "log_softmax", "tile"),
    *("transpose", "transpose2"),
}


def random_cases(seed, each, rules=DRAWS):
    """`each` valid calls of every rule, in each direction that Paddle has."""
    for rule in rules:
        for direction in ["forward"] if rule in FORWARD_ONLY else ["forward", "reverse"]:
            for number in range(each):
                yield random_case(
                    random.Random(f"{seed} {rule} {direction} {number}"), rule, direction
                )


def random_case(rng, rule, direction):
    while True:
        mesh = rng.choice(MESHES)
        case = {"rule": rule, "direction": direction, "mesh": mesh}
        args = DRAWS[rule](Dice(rng, mesh))
        named = _with_outputs(rule, mesh, args)
        if all(prod(shape) <= MOST_ELEMENTS for shape in _shapes(list(named.values()))):
            break
    if direction == "reverse":
        backward = find_entry(rule).backward
        args = [_backward_argument(name, named) for name in backward.arguments]
    stacks = rng.random() < (0.3 if rule in SEVERAL_AXES else 0.02)
    shared = {}  # tensors of one shape are often laid out alike

    def place(shape):
        if rule in ("flash_attention", "fused_dropout_add") and shape == SEED:
            return _whole(shape)
        if shape not in shared or rng.random() < 0.6:
            shared[shape] = placed(rng, mesh, shape, stacks)
        return shared[shape]

    return case | {"args": map_shapes(place, args)}


def _with_outputs(rule, mesh, args):
    forward = find_entry(rule).forward
    whole = map_shapes(_whole, args)
    outputs = infer(forward, decoded(whole, mesh))[1].outputs._asdict()

    def shape_of(spec):
        if isinstance(spec, tuple):
            return [shape_of(item) for item in spec]
        return spec and tuple(4 if size < 0 else size for size in spec.shape)

    return {name: shape_of(spec) for name, spec in outputs.items()} | dict(
        zip(forward.arguments, args)
    )


def _whole(shape):
    return {"shape": list(shape), "dims": [[] for _ in shape], "partial": []}


def _backward_argument(name, named):
    return named["x"] if name == "inner_cache" else named[name.removesuffix("_grad")]


def _shapes(value):
    if isinstance(value, list):
        return [shape for item in value for shape in _shapes(item)]
    return [value] if isinstance(value, tuple) else []


def map_shapes(function, value):
    if isinstance(value, list):
        return [map_shapes(function, item) for item in value]
    return function(value or ()) if value is None or isinstance(value, tuple) else value


def placed(rng, mesh, shape, stacks):
    dims, partial = [[] for _ in shape], []
    is_partial = shape and rng.random() < 0.12
    for axis in rng.sample(range(len(mesh)), len(mesh)):
        vacant = [
            axes
            for size, axes in zip(shape, dims)
            if (stacks or not axes) and (size > 1 or rng.random() < 0.1)
        ]
        if is_partial and (not partial or rng.random() < 0.2):
            partial.append(axis)
        elif vacant and rng.random() < 0.6:
            rng.choice(vacant).append(axis)
    return {"shape": list(shape), "dims": dims, "partial": sorted(partial)}


def decoded(value, mesh_shape, api=drop_in):
    """Arguments as the objects of an API."""
    ids = count()

    def nested(shape):
        return [nested(shape[1:]) for _ in range(shape[0])] if shape else next(ids)

    mesh = api.ProcessMesh(nested(mesh_shape))

    def decode(item):
        if isinstance(item, list):
            return [decode(each) for each in item]
        if not isinstance(item, dict):
            return getattr(api, "int64", item) if item == "int64" else item
        attr = api.TensorDistAttr()
        attr.process_mesh = mesh
        attr.multi_dims_mapping = item["dims"]
        attr._set_partial_dims(item["partial"])
        return api.DistTensorSpec(list(item["shape"]), attr)

    return decode(value)


def attrs_for(case, api=drop_in):
    rule = api.get_phi_spmd_rule(case["rule"])
    method = rule.infer_forward if case["direction"] == "forward" else rule.infer_backward
    return method(*decoded(case["args"], case["mesh"], api))


def answer(case, api=drop_in):
    return dict(zip(("inputs", "outputs"), _encoded(attrs_for(case, api))))


def _encoded(attr):
    if isinstance(attr, list | tuple):
        return [_encoded(item) for item in attr]
    return {"dims": attr.multi_dims_mapping, "partial": sorted(attr._partial_dims())}


def text(value):
    """Arguments or an answer in short: [4@01,8]P2 is on mesh axes 0 and 1, and partial on 2."""
    if isinstance(value, list):
        return f"({' '.join(map(text, value))})"
    if not isinstance(value, dict):
        return str(value)
    if "inputs" in value:
        return f"{text(value['inputs'])[1:-1]} -> {text(value['outputs'])[1:-1]}"
    if "rule" in value:
        mesh = "x".join(map(str, value["mesh"]))
        return f"{value['rule']} {value['direction']} {mesh} {text(value['args'])[1:-1]}"
    axes = ["".join(map(str, each)) for each in value["dims"]]
    if "shape" in value:
        axes = [f"{size}@{each}".rstrip("@") for size, each in zip(value["shape"], axes)]
    partial = "".join(map(str, value["partial"]))
    return f"[{','.join(each or '-' for each in axes)}]" + (partial and f"P{partial}")
