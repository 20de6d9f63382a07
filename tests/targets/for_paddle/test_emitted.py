"""What `--target paddle` writes. Nothing here needs Paddle or a compiler."""

import pytest

from generator.emit.cpp import cpp_comment, cpp_string
from tests.generator.project import Project, entry

SCORES = entry("scores", "(Tensor x, Tensor keys)", rule="m d, n d -> m n; sum d")


def gradient(params):
    return (
        "  backward : scores_grad\n- backward_op : scores_grad\n"
        "  forward : scores (Tensor x, Tensor keys) -> Tensor(out)\n"
        "  args : (Tensor x, Tensor keys, Tensor out_grad)\n  output : Tensor(x_grad)\n"
        f"  kernel :\n    param : [{params}]\n"
    )


@pytest.fixture
def emit(tmp_path):
    project = Project(tmp_path)

    def run(text):
        warnings = project.generate(text, targets=["paddle"]).warnings
        assert not project.generate(targets=["paddle"], check=True).diff
        code = project.files()["for_paddle.cc"].decode()
        return " ".join(code.split()), [line for line in warnings if "leaves out" in line]

    return run


def test_ops_without_notation_are_named_as_left_out(emit):
    others = entry("shifted", rule="ElementwiseUnaryInferSpmd") + entry("plain")
    code, warnings = emit(SCORES + others)
    assert "paddle leaves out shifted: only a rule in notation" in "".join(warnings)
    assert "paddle leaves out plain: it needs a rule in notation" in "".join(warnings)
    assert "// Left out: shifted" in code and "// Left out: plain" in code
    assert "ScoresInferSpmdReverse(" in code and "ShiftedInferSpmd" not in code


def test_a_function_takes_what_kernel_param_names(emit):
    code, warnings = emit(SCORES + gradient("out_grad, keys"))
    tensor = "const DistMetaTensor&"
    assert f"ScoresGradInferSpmd( {tensor} arg_out_grad, {tensor} arg_keys);" in code
    assert not warnings
    code, [warning] = emit(SCORES + gradient("out_grad"))
    assert "leaves out scores_grad" in warning and "cannot tell the shape of x" in warning
    assert "ScoresGradInferSpmd" not in code


def test_text_stays_text():
    assert cpp_string('é"\\??/\n1') == r'"\303\251\042\134\077\077/\0121"'
    assert cpp_comment("a\n#error \u202e\\") == r"// a #error \u202e\ //"
    lines = cpp_comment("x" * 92 + "\\ " + "y" * 90 + "??/ z").splitlines()
    assert [line[:2] + line[-2:] for line in lines] == ["////", "////", "// z"]
