"""What the rules answer. That the answers compute the right numbers is the verifier's job."""

import re

import pytest

from shardwise import Mesh, ops, registry, reverse
from shardwise.engine import Policy

mesh = Mesh(a=2, b=2, x=4)
SPEC = re.compile(r"\w*\[[^\]]*\](?:\{[^}]*\})?")


def specs(text):
    return [mesh.parse(each) for each in SPEC.findall(text)]


def flat(tensors):
    groups = [each if isinstance(each, tuple) else [each] for each in tensors if each is not None]
    return [spec for group in groups for spec in group]


def call(name, given, attributes):
    op, tensors = registry.get(name), specs(given)
    args = [tensors] if op.schema.args[0].type == "Tensor[]" else tensors
    return op, op.bind(*args, **attributes)


SAME = None  # the inputs stay as given
FORWARD = [
    # Elementwise, and pending reductions.
    ("relu", "[5@(a,b), 1@x]", {}, SAME, "[5@(a,b), 1@x]"),
    ("gelu", "[?@a, 0]{x:sum}", {}, "[?@a, 0]", "[?@a, 0]"),
    ("add", "[4@a, 8] [8@b]", {}, "[4@a, 8@b] [8@b]", "[4@a, 8@b]"),
    ("add", "[4@a] [4@b]", {}, "[4@a] [4@a]", "[4@a]"),
    ("add", "[4]{x:sum} [4]{x:sum}", {}, SAME, "[4]{x:sum}"),
    ("add", "[]{x:sum} []", {}, "[] []", "[]"),
    ("subtract", "[4]{a:sum, x:sum} [1@b]{x:sum}", {}, "[4]{x:sum} [1]{x:sum}", "[4]{x:sum}"),
    ("divide", "[4]{x:sum} [4]{a:sum}", {}, "[4]{x:sum} [4]", "[4]{x:sum}"),
    ("multiply", "[4]{a:sum} [2, 4]{b:sum}", {}, "[4] [2, 4]{b:sum}", "[2, 4]{b:sum}"),
    ("multiply", "[4]{a:sum, b:sum} [4@b]", {}, "[4@b] [4@b]", "[4@b]"),
    ("multiply", "[4]{a:max} [4]", {}, "[4] [4]", "[4]"),
    ("equal", "[4@a]{x:sum} [4]{x:sum}", {}, "[4@a] [4@a]", "bool[4@a]"),
    ("scale", "[]{x:sum}", {"bias": 10}, "[]", "[]"),
    ("scale", "[]{x:sum}", {"scale": 3}, SAME, "[]{x:sum}"),
    ("cast", "[4]{x:sum}", {"dtype": "bf16"}, SAME, "bf16[4]{x:sum}"),
    ("cast", "[4]{x:sum}", {"dtype": "int32"}, "[4]", "i32[4]"),
    # Products.
    ("matmul", "[2, 8@x, 4] [4, 4]", {}, SAME, "[2, 8@x, 4]"),
    ("matmul", "[8, 16@(a,b)] [16@(b,a), 8]", {}, "[8, 16@(a,b)] [16@(a,b), 8]", "[8, 8]{a, b}"),
    ("matmul", "[8, 16@a] [16@b, 8]", {}, "[8, 16@(a,b)] [16@(a,b), 8]", "[8, 8]{a, b}"),
    ("matmul", "[4@x, 2] [2, 8@x]", {}, "[4, 2] [2, 8@x]", "[4, 8@x]"),
    (
        "matmul",
        "[6@a, 4] [8@b, 6]",
        {"transpose_x": True, "transpose_y": True},
        "[6@a, 4] [8@b, 6@a]",
        "[4, 8@b]{a}",
    ),
    ("matmul", "[5@x] [5@x]", {}, SAME, "[]{x:sum}"),
    ("matmul", "[1, 3@a, 4, 6] [2@b, 1, 6, 5]", {}, SAME, "[2@b, 3@a, 4, 5]"),
    ("linear_v2", "[2, 8@x] [8@x, 4] [4]", {}, "[2, 8@x] [8@x, 4] [4]{x}", "[2, 4]{x}"),
    ("einsum", "[4@a, 4@b]", {"equation": "ii->i"}, "[4, 4]", "[4] [?] [0, 4, 4]"),
    # Reductions.
    ("sum", "[4@a, 5@x]", {"axis": -1, "keepdim": True}, SAME, "[4@a, 1]{x:sum}"),
    ("mean", "[4@a, 8@x]", {"axis": [1]}, SAME, "[4@a]{x:avg}"),
    ("mean", "[6@x]", {}, "[6]", "[]"),
    ("mean", "[?@x]", {}, "[?]", "[]"),
    ("max", "[7@x]", {}, SAME, "[]{x:max}"),
    ("max", "[5@x]", {}, "[5]", "[]"),
    ("max", "[8@x]{a:sum}", {}, "[8@x]", "[]{x:max}"),
    ("squared_l2_norm", "[4@a, 4@b]", {}, SAME, "[1]{a, b}"),
    ("p_norm", "[8@x]", {"porder": 2}, "[8]", "[]"),
    ("cumsum", "[4@a, 4@b]", {"axis": -2}, "[4, 4@b]", "[4, 4@b]"),
    ("softmax", "[3@a, 8@x]", {}, "[3@a, 8]", "[3@a, 8]"),
    # Norms.
    (
        "layer_norm",
        "[4@a, 6@b, 8@x]",
        {"begin_norm_axis": 2},
        "[4@a, 6, 8]",
        "[4@a, 6, 8] [24@a] [24@a]",
    ),
    ("layer_norm", "[5@a, 3, 8]", {"begin_norm_axis": 2}, "[5, 3, 8]", "[5, 3, 8] [15] [15]"),
    ("layer_norm", "[3@x, 2, 8]", {"begin_norm_axis": 2}, SAME, "[3@x, 2, 8] [6@x] [6@x]"),
    ("layer_norm", "[5@a, 8] [8@b]", {}, "[5@a, 8] [8]", "[5@a, 8] [5@a] [5@a]"),
    (
        "native_layer_norm",
        "[4@a, 6@b, 8]",
        {"begin_norm_axis": 2},
        SAME,
        "[4@a, 6@b, 8] [4@a, 6@b] [4@a, 6@b]",
    ),
    (
        "batch_norm",
        "[4@a, 3, 6@b] [6] [6] [6@b] [6]",
        {"data_format": "NLC"},
        "[4, 3, 6@b] [6@b] [6@b] [6] [6]",
        "[4, 3, 6@b]" + " [6@b]" * 4 + " [?]",
    ),
    ("native_batch_norm", "[4@a, 6] [6] [6]", {}, SAME, "[4@a, 6]" + " [6]" * 4 + " [?]"),
    # Shapes.
    ("transpose", "[3@a, 4]{x:max}", {"perm": [1, 0]}, SAME, "[4, 3@a]{x:max}"),
    ("reshape", "[6@x, 8]", {"shape": [48]}, "[6, 8]", "[48]"),
    ("reshape", "[2, 32@x]", {"shape": [0, -1, 8]}, SAME, "[2, 4@x, 8]"),
    ("reshape", "[4@a, 6@b]", {"shape": [24]}, "[4@(a,b), 6]", "[24@(a,b)]"),
    ("reshape", "[24@(a,b)]", {"shape": [2, 12]}, SAME, "[2@a, 12@b]"),
    ("reshape", "[6@a, 4]", {"shape": [4, 6]}, SAME, "[4@a, 6]"),
    ("reshape", "[?@a, 8@x, 4]", {"shape": [-1, 32]}, SAME, "[?@a, 32@x]"),
    ("reshape", "[24@(3,x)]", {"shape": [3, 8]}, SAME, "[3, 8@x]"),
    ("squeeze", "[1, 8@a, 1]", {"axis": [-1, 2, 1]}, SAME, "[1, 8@a] [0, 1, 8@a, 1]"),
    ("unsqueeze", "[2@a]", {"axis": [1, 0]}, SAME, "[1, 2@a, 1] [0, 2@a]"),
    ("unsqueeze", "[2@a]", {"axis": [0, 0]}, SAME, "[1, 1, 2@a] [0, 2@a]"),
    ("unsqueeze", "[]", {"axis": []}, SAME, "[] [0]"),
    ("concat", "[4@a, 2@b] [6, 2]", {}, "[4, 2@b] [6, 2@b]", "[10, 2@b]"),
    ("concat", "[4@a, 2] [6, 2]", {}, "[4, 2@a] [6, 2@a]", "[10, 2@a]"),
    ("concat", "[4@a, 2] [6@a, 2]", {}, "[4, 2] [6, 2]", "[10, 2]"),
    ("strided_slice", "[8@x]", {"axes": [0], "starts": 0, "ends": 8, "strides": 2}, SAME, "[4@x]"),
    ("concat", "[4@a, 2] [4, 2@a]", {}, "[4, 2@a] [4, 2@a]", "[8, 2@a]"),
    ("split", "[24@x]", {"sections": [8, 8, -1]}, "[24]", "[8] [8] [8]"),
    ("split", "[24@(3,x)]", {"sections": [8, 8, 8]}, SAME, "[8@x] [8@x] [8@x]"),
    # Indices.
    ("embedding", "i64[4@a] [10@x, 8@b]", {}, SAME, "[4@a, 8@b]{x:sum}"),
    ("scatter", "[8@x, 4@a] i64[2@b] [2, 4]", {}, "[8, 4@a] i64[2] [2, 4@a]", "[8, 4@a]"),
    (
        "scaled_dot_product_attention",
        "[1, 8@x, 3, 2] [1, 4, 3, 2] [1, 4, 3, 2]",
        {},
        "[1, 8@x, 3, 2]" + " [1, 4@x, 3, 2]" * 2,
        "[1, 8@x, 3, 2] [1, 8@x, 3]",
    ),
    # Gradients.
    ("add_grad", "[4@a, 8] [8] [4@a, 8]", {}, SAME, "[4@a, 8] [8]{a}"),
    ("matmul_grad", "[4@a, 6] [6, 8@x] [4@a, 8@x]", {}, SAME, "[4@a, 6]{x} [6, 8@x]{a}"),
    ("linear_v2_grad", "[2, 8@x] [8@x, 4] [4] [2, 4]", {}, SAME, "[2, 8@x] [8@x, 4] [4]"),
    ("relu_grad", "[4] [4]{x:sum}", {}, SAME, "[4]{x:sum}"),
    ("sum_grad", "[4@a, 8@x] [4@a]", {"axis": [1]}, SAME, "[4@a, 8@x]"),
    ("transpose_grad", "[2@a, 3, 4@x]", {"perm": [1, 2, 0]}, SAME, "[4@x, 2@a, 3]"),
    ("squeeze_grad", "[0, 1, 8@a] [8@x]", {}, SAME, "[1, 8@x]"),
    # The replicated default.
    ("inverse", "[4@a, 4]{x:sum}", {}, "[4, 4]", "unknown[*]"),
]


@pytest.mark.parametrize(("name", "given", "attributes", "required", "outputs"), FORWARD)
def test_forward(name, given, attributes, required, outputs):
    op, args = call(name, given, attributes)
    result = op.infer(args)
    assert flat(result.inputs) == specs(required or given)
    assert flat(result.outputs) == specs(outputs)


@pytest.mark.parametrize(
    ("name", "given", "attributes", "wanted", "required"),
    [
        ("matmul", "[4, 6@x] [6@x, 8]", {}, "[4@a, 8@b]{x}", "[4@a, 6] [6, 8@b]"),
        ("add", "[4, 8] [1, 8]", {}, "[4@a, 8@b]", "[4@a, 8@b] [1, 8@b]"),
        ("sum", "[4, 8]", {"axis": [0]}, "[8@x]", "[4, 8@x]"),
        ("reshape", "[4, 6]", {"shape": [24]}, "[24@a]", "[4@a, 6]"),
        ("expand", "[4]", {"shape": [2, 4]}, "[2@a, 4@b]", "[4@b]"),
        ("embedding", "i64[4] [10@x, 8]", {}, "[4@a, 8@b]", "i64[4@a] [10, 8@b]"),
    ],
)
def test_reverse(name, given, attributes, wanted, required):
    op, args = call(name, given, attributes)
    result = op.infer_reverse(args, specs(wanted))
    assert flat(result.inputs) == specs(required)
    assert op(*result.inputs, **attributes).outputs == result.outputs


def test_the_reverse_of_layer_norm_merges_its_outputs():
    x, out, mean = specs("[4, 6, 8] [4, 6@b, 8] [24@a]")
    assert reverse.layer_norm(x, begin_norm_axis=2, out=out, mean=mean).inputs.x.dims[0] == ("a",)


def test_strides_appear_only_when_asked_for():
    (x,), op = specs("[4, 8@x]"), registry.get("reshape")
    assert op.infer([x, [32]]).outputs.out == mesh.parse("[32]")
    assert op.infer([x, [32]], policy=Policy(strides=True)).outputs.out == mesh.parse("[32@(4,x)]")


def test_local_calls():
    device = {"a": 1, "b": 0, "x": 3}
    assert ops.reshape(*specs("[2, 32@x]"), [2, 4, 8]).local(device).attributes == {
        "shape": (2, 1, 8)
    }
    lookup = ops.embedding(*specs("i64[4] [10@x, 8]")).local(device)
    assert (lookup.variant, lookup.parameters) == ("shifted_ids", {"start": 9})
    norm = ops.batch_norm(*specs("[4, 6@a] [6] [6] [6] [6]")).local(device)
    assert norm.slices == {"scale": (slice(3, 6),), "bias": (slice(3, 6),)}
    (pooled,) = ops.native_batch_norm(*specs("[4@a, 6@b] [6] [6]")).exchanges
    assert pooled == ("sum", ("a",), mesh.parse("[2, 6@b]"))
