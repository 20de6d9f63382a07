"""A bad call gets a clear error, and no call gets a malformed answer."""

import copy
import random

import pytest

from shardwise import ShardingError
from shardwise.compat.paddle import TensorDistAttr
from shardwise.compat.paddle.entries import find_entry
from tests.compat.cases import attrs_for, random_cases, text
from tests.compat.notation import parse_case
from tests.compat.shapes import DRAWS
from tests.compat.test_other_ops import OTHERS, sample_cases

JUNK = [
    None,
    True,
    0,
    1,
    -1,
    7,
    -9,
    2**70,
    1.5,
    float("nan"),
    "",
    "x",
    [],
    [0],
    [9, -9],
    [[1]],
    [None],
    1j,
]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("relu forward 2x2 [4@0,4@0]", "relu: x: mesh axis 'd0' shards the tensor twice"),
        ("relu forward 2 [4@0]P0", "both sharded and partial"),
        ("exp forward 2 [4@1]", r"exp: x: it names mesh axis 1, but a mesh of shape \[2\]"),
        ("relu forward 2 [-2]", "a size must be 0 or more"),
        ("add forward 2 [4] [6]", "add: x of shape .* do not broadcast"),
        ("add reverse 2 [4] [6] [6]", "do not broadcast"),
        ("matmul forward 2 [4,5] [6,7] False False", "contracted size, but have 5 and 6"),
        ("matmul forward 2 [4,6] [6,7] True False", "contracted size, but have 4 and 6"),
        ("matmul reverse 2x2 [4,4] [4,4] [4@0,4@0] False False", "out: mesh axis 'd0' shards"),
        ("matmul reverse 2 [4,4] [4,4] [4] False False", "out has shape"),
        ("fused_gemm_epilogue forward 2 [4,6] [6,8] [8] True False", "y has shape"),
        ("fused_gemm_epilogue forward 2 [2,4,6] [5,8] [8] True False", "have 4 and 5"),
        ("fused_gemm_epilogue forward 2 [4] [4] [1] False False", "must have rank 2"),
        ("label_smooth forward 2 [4,6] [2,6] 0.1", "prior_dist has shape"),
        ("transpose forward 2 [4,4] (0 0)", "may name an axis only once"),
        ("sum forward 2 [4,4] (2) False", "axis is 2"),
        ("softmax forward 2 [4,4] -3", "axis is -3"),
        ("reshape forward 2 [4,6] (-1 -1)", "may have one -1"),
        ("reshape reverse 2 [4,6] [5,5] (5 5)", "cannot hold exactly"),
        ("split forward 2 [4] (1 2) 0", "must add up"),
        ("slice forward 2 [4] (0) (0) (1) () (3)", "decrease_axis is 3"),
        ("concat forward 2 ([4,4] [4,6]) 0", r"x\[1\] has shape"),
        ("reduce_base forward 2 [4] (0) False 7", "reduce_type is 7"),
        ("bmm reverse 2 [2,4,4] [2,4,4] [4,4]", "out_grad has shape"),
        ("relu_grad reverse 2 [4] [4]", "has no reverse"),
    ],
)
def test_a_call_that_makes_no_sense(call, message):
    with pytest.raises(ShardingError, match=message):
        attrs_for(parse_case(call))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("softmax forward 2 [4]", r"softmax: takes \(x, axis\), but axis is missing"),
        ("softmax forward 2 [4] 0.0", "axis is 0.0, but it must be an integer"),
        ("relu forward 2 [4] [4]", "got a tensor after those"),
        ("add forward 2 [4] 3", "y is 3, but it must be a DistTensorSpec"),
        ("relu forward 2 3", "must be a DistTensorSpec"),
        ("matmul forward 2 [4] [4] 2 False", "transpose_x is 2"),
    ],
)
def test_arguments_of_the_wrong_number_or_type(call, message):
    with pytest.raises(TypeError, match=message):
        attrs_for(parse_case(call))


@pytest.mark.parametrize("name", [*DRAWS, *OTHERS])
def test_damaged_calls(name):
    rng = random.Random(name)
    valid = list(random_cases(0, 4, [name]) if name in DRAWS else sample_cases(name, rng))
    refused = 0
    for case in [*valid, *[damaged(rng.choice(valid), rng) for _ in range(60)]]:
        try:
            inputs, outputs = attrs_for(case)
        except (ShardingError, TypeError) as error:
            assert all(case is not each for each in valid), error
            assert str(error).startswith(f"{name}: "), text(case)
            assert not any(word in str(error) for word in ("object", "operand type", "'<'")), error
            refused += 1
        else:
            check_form(case, inputs, outputs)
    assert refused


def check_form(case, inputs, outputs):
    for attr in flat([inputs, outputs]):
        assert type(attr) is TensorDistAttr
        axes = [*flat(attr.multi_dims_mapping), *attr._partial_dims()]
        assert len(set(axes)) == len(axes) and set(axes) <= set(range(len(case["mesh"]))), text(
            case
        )
    forward, backward = find_entry(case["rule"])
    signature = forward if case["direction"] == "forward" else backward
    given = [
        a for name, a in zip(signature.inputs, case["args"]) if name not in signature.unreported
    ]
    ranks = [len(tensor["shape"]) if tensor else 0 for tensor in flat(given)]
    assert [len(attr.dims_mapping) for attr in flat(inputs)] == ranks, text(case)


def flat(value):
    return [item for each in value for item in flat(each)] if isinstance(value, list) else [value]


def damaged(case, rng):
    args = copy.deepcopy(case["args"])
    for _ in range(rng.choice([1, 1, 2])):
        holder = rng.choice([args, args, *[arg for arg in args if isinstance(arg, list)]])
        at = rng.randrange(len(holder)) if holder else None
        if at is None or rng.random() < 0.1:
            holder[at or 0 : (at or 0) + 1] = rng.choice([[], [rng.choice(JUNK[:12])] * 2])
        elif isinstance(holder[at], dict) and rng.random() < 0.8:
            holder[at] = damaged_tensor(holder[at], rng)
        else:
            holder[at] = copy.deepcopy(rng.choice(JUNK))
    return case | {"args": args}


def damaged_tensor(tensor, rng):
    shape, dims = tensor["shape"], tensor["dims"]
    at = rng.randrange(len(shape) or 1)
    return tensor | rng.choice(
        [
            {"shape": [*shape[:at], rng.choice([-2, -1, 0, 1, 5]), *shape[at + 1 :]]},
            {"shape": [*shape[:at], rng.choice([-1, 0, 1, 5]), *shape[at + 1 :]]},
            {"shape": shape[1:], "dims": dims[1:]},
            {"shape": [2, *shape], "dims": [[], *dims]},
            {"shape": [], "dims": []},
            {"dims": dims[1:]},
            {"dims": [[0] for _ in dims]},
            {"dims": [*dims[:at], [rng.choice([-2, 3])], *dims[at + 1 :]]},
            {"partial": [rng.choice([-1, 0, 3])]},
        ]
    )
