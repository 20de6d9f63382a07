"""The drop-in's objects, and the liberties that Paddle's callers take with them."""

import copy
import enum
import pickle
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

from shardwise import ShardingError
from shardwise.compat.paddle import (
    DistTensorSpec,
    ProcessMesh,
    TensorDistAttr,
    contains_spmd_rule,
    get_phi_spmd_rule,
)
from tests.compat.cases import answer, text
from tests.compat.notation import parse_case
from tests.compat.wheel import with_paddles_answers

MESH = ProcessMesh([[0, 1, 2], [3, 4, 5]])

# Calls with a stale or unknown shape, or with loose arguments, and Paddle's answers.
LIBERTIES = {
    "matmul forward 2 [6@0,4] [4,8] 0 0": "[0,-] [-,-] -> [0,-]",
    "slice forward 2 [4@0,6] (1) (0) (2) () (0)": "[0,-] -> [0,-]",
    "slice reverse 2 [4,6] [4@0,6] (1) (0) (2) () ()": "[0,-] -> [0,-]",
    "concat reverse 2 ([2,4] [6,4]) [2,4@0] 0": "([-,0] [-,0]) -> [-,0]",
    "split reverse 2 [4,6] ([4@0,6] [4,6]) (6 6) 1": "[0,-] -> [0,-] [0,-]",
    "reshape reverse 2 [4,6] [2@0,12] (4 6)": "[0,-] -> [0,-]",
    "reshape reverse 2 [-1,6] [0@0,-1,3] (0 -1 3)": "[0,-] -> [0,-,-]",
    "reshape forward 2x3 [-1@1,-1,8@0] (0 0 -1 2)": "[1,-,0] -> [1,-,0,-]",
    "cummax reverse 2 [4@0,6] [4,6] [4,2] 1 int64": "[0,-] [0,-] [0,-] -> [0,-]",
    "softmax_with_cross_entropy forward 2 [4,6,8@0] [4,6,1] False True True -1 1": (
        "[-,-,0] [-,-,0] -> [-,-,0] [-,-,0]"
    ),
    "softmax_with_cross_entropy reverse 2 [4,6] [4,1] [4@0,6] [4,1] True True True -1 1": (
        "[0,-] [0,-] -> [0,-] [0,-]"
    ),
    "fused_gemm_epilogue forward 2x3 [6@1,4,8@0] [4,12] [12@0] True False": (
        "[1,-,0] [-,-] [-] -> [1,0,-] []"
    ),
    "fused_gemm_epilogue forward 2 [6,4@0,8] [8,12] [12] True False": (
        "[-,0,-] [0,-] [-]P0 -> [-,-,-]P0 []"
    ),
    "fused_gemm_epilogue forward 2 [6,4,8] [8@0,12] [12] False True": (
        "[-,-,-] [0,-] [0] -> [-,-,0] []"
    ),
    "fused_gemm_epilogue forward 2 [4@0,6] [6] [4] False False": "[0,-] [-] [0] -> [0] []",
    "fused_gemm_epilogue forward 2 [4,6@0] [6@0] [6@0] False False": "[-,0] [0] [-]P0 -> [-]P0 []",
    "roi_align forward 2x2 [2@0,4@1,8,8] [6,6@1] [2] 3 3 0.5 -1 True": (
        "[-,1,-,-] [-,-] [-] -> [-,1,-,-]"
    ),
    "roi_align reverse 2 [2,4@0,8,8] [6,6] [2] [6@0,2,3,3] 3 3 0.5 -1 True": (
        "[-,0,-,-] [-,-] [-] [-,0,-,-] -> [-,0,-,-]"
    ),
    "label_smooth forward 2x2 [4@0,4@1,6] [4@0,4,6@1] 0.1": "[0,1,-] [0,1,-] -> [0,1,-]",
    "relu forward 2 [-1@0,4]": "[-,-] -> [-,-]",
    "add forward 2 [-1@0,4] [4]": "[0,-] [-] -> [0,-]",
    "pad forward 2 ([4@0,6]) (0 0 1 1) 0": "[0,-] -> [0,-]",
    "scale forward 2 [4@0] 2.0 1.0 True": "[0] -> [0]",
    "flash_attention reverse 2 [2,3,4,5] [2,3,4,5] [2,3,4,5] [] [] [2,3,4@0,5] [] [2,4@0,3] [] "
    "0.0 False False False": "[-,-,0,-] [-,-,0,-] [-,-,0,-] [] [] -> [-,-,0,-] [] [-,0,-] []",
}


def spec(shape, dims_mapping, partial=(), mesh=MESH):
    attr = TensorDistAttr()
    attr.process_mesh, attr.dims_mapping = mesh, dims_mapping
    attr._set_partial_dims(partial)
    return DistTensorSpec(shape, attr)


def forward(name, *args):
    return get_phi_spmd_rule(name).infer_forward(*args)


def mappings(attrs):
    return [attr.dims_mapping for attr in attrs]


@pytest.mark.parametrize("call", LIBERTIES)
def test_liberties(call):
    assert text(answer(parse_case(call))) == LIBERTIES[call]


@pytest.mark.skipif(not find_spec("paddle"), reason="needs paddlepaddle")
def test_paddle_allows_the_same_liberties():
    cases = with_paddles_answers(map(parse_case, LIBERTIES))
    assert dict(zip(LIBERTIES, [text(case["expect"]) for case in cases])) == LIBERTIES


def test_a_spec_is_checked_only_when_it_is_read():
    x = spec([6, 6], [1, 0], mesh=ProcessMesh([0, 1]))
    x.shape = [6, 6, 6]
    with pytest.raises(ShardingError, match=r"relu: x: dims_mapping is \[1, 0\]"):
        forward("relu", x)
    x.set_dims_mapping([1, -1, 0])
    x.set_process_mesh(MESH)
    assert mappings(forward("relu", x)[1]) == [[1, -1, 0]]


def test_reverse_reads_only_the_inputs_shapes_and_mesh():
    x, y = spec([6, 6], [5, 5, 5], [9]), DistTensorSpec([6], TensorDistAttr())
    out = spec([6, 6], [0, 1], mesh=ProcessMesh([0, 1]))
    inputs, outputs = get_phi_spmd_rule("add").infer_backward(x, y, out)
    assert mappings(inputs) == [[0, 1], [1]]
    assert outputs[0].process_mesh == MESH


def test_inputs_must_share_a_mesh():
    with pytest.raises(ShardingError, match="one mesh"):
        forward("add", spec([6], [0]), spec([6], [0], mesh=ProcessMesh([0, 1])))


def test_the_default_rules_read_only_the_shapes_of_outputs():
    outs = [DistTensorSpec([4, 2], TensorDistAttr())]
    inputs, outputs = forward(
        "default_data_parallel", [spec([6, 6], [0, 1]), spec([2], [-1])], outs
    )
    assert (mappings(inputs), mappings(outputs)) == ([[0, -1], [0]], [[0, -1]])


def test_absent_tensors():
    x = spec([6, 6], [0, -1])
    assert forward("label_smooth", x, DistTensorSpec(), 0.1)[0][1] == TensorDistAttr()
    assert mappings(forward("expand_as", x, DistTensorSpec(), [2, 6, 6])[1]) == [[-1, 0, -1]]
    empty = DistTensorSpec([0], TensorDistAttr())
    assert mappings(forward("layer_norm", x, empty, empty, 1e-5, 1)[0]) == [[0, -1], [-1], [-1]]


def test_a_spec_copies_its_attribute():
    attr = TensorDistAttr()
    attr.dims_mapping = [0]
    first = DistTensorSpec([4], attr)
    attr.dims_mapping = [1]
    for clone in DistTensorSpec, copy.copy, copy.deepcopy, lambda s: pickle.loads(pickle.dumps(s)):
        other = clone(first)
        assert (other.shape, other.dims_mapping()) == ([4], [0])
        other.set_dims_mapping([-1])
    assert first.dims_mapping() == [0]


def test_several_mesh_axes_on_one_axis():
    attr = TensorDistAttr()
    attr.process_mesh, attr.multi_dims_mapping = MESH, [[0, 1], []]
    assert attr.dims_mapping == [1, -1]
    (out,) = forward("transpose", DistTensorSpec([6, 2], attr), [1, 0])[1]
    assert out.multi_dims_mapping == [[], [0, 1]]


def test_partial_accessors():
    (out,) = forward("sum", spec([6, 6], [0, 1]), [], False)[1]
    assert out._is_partial() and out._is_partial(1) and out._partial_dims() == {0, 1}
    out._clean_partial_dims([1])
    assert out._partial_dims() == {0}
    out._clean_partial_status()
    assert not out._is_partial()


@pytest.mark.parametrize(
    ("name", "shown"),
    [("sum", "SUM"), ("max", "MAX"), ("min", "MIN"), ("mean", "AVG"), ("any", "ANY")],
)
def test_text_shows_the_kind_of_a_partial(name, shown):
    (out,) = forward(name, spec([6], [1]), [0], False)[1]
    assert f"partial: [Partial(dims:1, {shown}), ]" in str(out)


def test_the_kind_of_a_partial_reaches_the_next_rule():
    (largest,) = forward("max", spec([6, 6], [1, -1]), [0], False)[1]
    (moved,) = forward("reshape", DistTensorSpec([6], largest), [2, 3])[1]
    assert "MAX" in str(moved)
    assert not forward("multiply", DistTensorSpec([6], largest), spec([6], [-1]))[1][
        0
    ]._is_partial()


def test_dtype_and_reduce_type_objects():
    dtype, reduce_type = enum.Enum("DataType", "INT32 FP16"), enum.Enum("ReduceType", "kRedMax")
    partial = spec([6], [-1], [0])
    assert forward("cast", partial, dtype.FP16)[1][0]._is_partial()
    assert not forward("cast", partial, dtype.INT32)[1][0]._is_partial()
    assert "MAX" in str(forward("reduce_base", spec([6], [0]), [0], False, reduce_type.kRedMax))


def test_an_op_that_paddle_cannot_reach_has_defaults():
    assert mappings(forward("expand", spec([6], [0]), [2, 6])[1]) == [[-1, 0]]
    assert mappings(forward("matmul_grad", *[spec([6, 6], [0, -1])] * 3)[1]) == [[0, -1], [-1, -1]]


def test_a_repeated_call_is_not_answered_by_an_equal_one():
    x = spec([6, 6], [0, 1])
    assert mappings(forward("softmax", x, 1)[1]) == [[0, -1]]
    for axis in 1.0, True:
        with pytest.raises(TypeError, match="must be an integer"):
            forward("softmax", x, axis)
    with pytest.raises(TypeError, match=r"shape is \[6.0, 6\]"):
        x.shape = [6.0, 6]


def test_a_repeated_call_sees_changes():
    x, axes, axis = spec([6, 6], [0, 1]), [0], np.array(0)
    forward("sum", x, axes, False)[1][0]._clean_partial_status()
    assert forward("sum", x, axes, False)[1][0]._partial_dims() == {0}
    axes[0] = 1
    assert forward("sum", x, axes, False)[1][0]._partial_dims() == {1}
    x.set_dims_mapping([1, 0])
    assert forward("sum", x, axes, False)[1][0]._partial_dims() == {0}
    assert mappings(forward("softmax", x, axis)[1]) == [[-1, 0]]
    axis += 1
    assert mappings(forward("softmax", x, axis)[1]) == [[1, -1]]
    x.set_process_mesh(ProcessMesh([[5, 4, 3], [2, 1, 0]], ["a", "b"]))
    mesh = forward("sum", x, axes, False)[1][0].process_mesh
    assert (mesh.process_ids[0], mesh.dim_names) == (5, ["a", "b"])


def test_the_mesh():
    mesh = ProcessMesh(np.arange(6).reshape(2, 3), dim_names=["x", "y"])
    assert (mesh.shape, mesh.ndim, mesh.size, mesh.get_dim_size("y")) == ([2, 3], 2, 6, 3)
    assert mesh == MESH == ProcessMesh(shape=[2, 3], process_ids=range(6))
    for bad in [[0, 1], [2]], [], [0, 0]:
        with pytest.raises(ShardingError):
            ProcessMesh(bad)


def test_an_unknown_rule():
    assert contains_spmd_rule("matmul_v2") and not contains_spmd_rule("matmull")
    for caught in ShardingError, RuntimeError:  # the second is Paddle's
        with pytest.raises(caught, match="Did you mean 'matmul'"):
            get_phi_spmd_rule("matmull")


def test_only_the_standard_library_is_imported():
    code = "import sys, shardwise.compat.paddle; assert not {'paddle', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
