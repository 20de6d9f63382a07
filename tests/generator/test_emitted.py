"""The generated code: how it is called, what a type checker makes of it, and hostile text in it."""

import json
import math
import pickle
import typing

import black
import pytest

from shardwise import Mesh, ShardingError
from tests.generator.project import SCALED, entry, python

MESH = Mesh(dp=2)
X = MESH.parse("[4@dp, 6]")
UNARY = "ElementwiseUnaryInferSpmd"

TAKEN = (
    "int float str bool tuple list type sum lambda None Any Sequence Result Tensors TensorSpec "
    "Mesh Op Registry Schema Argument Output REQUIRED MISSING OPS get names registry views mesh "
    "XTensors OutTensors annotations self notation_op dataclass_transform f_op unary_kernel"
)


def test_required_argument_may_follow_an_optional_one(project):
    project.generate(SCALED)
    scaled_grad = project.load("ops").scaled_grad
    by_keyword = scaled_grad(x=X, out_grad=X, factor=2.0)
    assert by_keyword == scaled_grad(X, None, X, 2.0)
    assert by_keyword.outputs.bias_grad is None
    with pytest.raises(TypeError, match="scaled_grad: out_grad is missing"):
        scaled_grad(X, factor=2.0)


def test_op_without_tensors_takes_a_mesh(project):
    project.generate(entry(args="(IntArray shape, str mesh)"))
    out = project.load("ops").f([2], "theirs", mesh_=MESH).outputs.out
    assert (out.mesh, out.shape) == (MESH, None)


def test_output_named_like_an_argument_gets_another_keyword(project):
    project.generate(entry(output="Tensor(x)", rule=UNARY))
    assert project.load("reverse").f(X.replicated(), x_=X).inputs.x == X


def test_gradient_of_a_tensor_named_like_a_keyword(project):
    project.generate(
        entry(args="(Tensor in)", rule=UNARY, more="backward : g")
        + "- backward_op : g\n  forward : f (Tensor in) -> Tensor(out)\n"
        "  args : (Tensor in, Tensor out_grad)\n  output : Tensor(in_grad)\n"
        "  infer_meta : {spmd_rule : ElementwiseUnaryGradInferSpmd}\n"
    )
    assert project.load("ops").g(in_=X, out_grad=X).outputs.in_grad == X


def test_any_name_may_be_an_op_or_an_argument(project, mypy):
    names = TAKEN.split()
    attributes = (
        "int[] a = {}, float b = INFINITY, str c, bool d = true, DataType e = DataType::BOOL"
    )
    text = entry(args=f"({attributes})", output="Tensor[](list)") + entry("g", rule="n -> n")
    text += "".join(entry(name, f"(Tensor {name})", f"Tensor({name})", UNARY) for name in names)
    text += entry("h", f"({', '.join(f'Tensor[] {name}' for name in names)})")
    project.generate(text)
    ops, reverse, registry = map(project.load, ("ops", "reverse", "registry"))
    for name in names:
        name += "_" * (name in ("lambda", "None"))
        assert getattr(getattr(ops, name)(**{name: X}).outputs, name) == X
        assert getattr(reverse, name)(X, **{f"{name}_": X}).inputs[name] == X
        assert registry.get(name).name == name
    assert registry.get("f").schema.args[1].default == math.inf
    assert typing.get_type_hints(ops.f)["d"] is bool
    checked = mypy(project.out.name, cwd=project.root)
    assert checked.returncode == 0, checked.stdout


HOSTILE = [
    '"""\nraise SystemExit\n"""',
    "''' + str(1 / 0) + '''",
    'ends with a quote"',
    '"starts with one, and has five: """""',
    "ends with a backslash \\",
    "\\N{nothing} \\x \\u",
    "{{ 1 / 0 }} {% raise %} {x}",
    "a\n\n\n\nb\r\nc\x00\x1b[2J\u2028\u202e 算子",
    "# fmt: off\n# type: ignore",
    "word " * 60 + "w" * 200,
]


def test_descriptions_and_defaults_stay_text(project):
    def written(text):
        default = text.replace("\\", "\\\\").replace('"', '\\"')
        return json.dumps(f'(Tensor x, str s = "{default}")'), json.dumps(text)

    entries = [
        entry(f"f{number}", args, more=f"description : {description}")
        for number, (args, description) in enumerate(map(written, HOSTILE))
    ]
    project.yaml = project.root / "coding=utf-7\nraise SystemExit.yaml"
    project.generate("".join(entries))
    for number, text in enumerate(HOSTILE):
        function = getattr(project.load("ops"), f"f{number}")
        assert function.__defaults__ == (text,)
        assert " ".join(function.__doc__.split()).startswith(" ".join(text.split()))
        assert project.load("registry").get(f"f{number}").schema.description == text
    for path in project.out.glob("*.py"):
        code = path.read_text(encoding="utf-8")
        assert black.format_str(code, mode=black.Mode(line_length=100)) == code


def test_blocks_are_formatted_as_the_whole_file_would_be(project):
    args = "(Tensor x, float scale = 1.0, float bias = 0.0, bool bias_after_scale = true)"
    project.generate(entry(args=args, rule="n -> n"))
    code = (project.out / "reverse.py").read_text(encoding="utf-8")
    assert black.format_str(code, mode=black.Mode(line_length=100)) == code


def test_output_does_not_depend_on_the_run(project):
    project.generate(SCALED + entry(rule=UNARY) + entry("g", rule="m n -> n m"))
    for seed in ("1", "2"):
        out = project.root / seed
        python("-m", "generator", "--ops", project.yaml, "--out", out, PYTHONHASHSEED=seed)
        assert {name: (out / name).read_bytes() for name in project.files()} == project.files()


USER_FILE = """\
from shardwise import Mesh, TensorSpec, ops, reverse

x = Mesh(dp=2).parse("[4@dp, 4]")
out: TensorSpec = ops.matmul(x, x, transpose_y=True).outputs.out
parts: tuple[TensorSpec, ...] = ops.split(x, [2, 2], axis=1).outputs.out
y: TensorSpec = reverse.matmul(x, x, out=out).inputs.y
ops.sum(x, axis=0, dtype="float64")
ops.matmul(x, x, transpose_z=True)  # call-arg
ops.matmul(x, x, transpose_x="yes")  # arg-type
ops.matmul(x, [4, 4])  # arg-type
ops.matmul(x)  # call-arg
ops.matmull(x, x)  # attr-defined
ops.matmul(x, x).outputs.output  # attr-defined
ops.matmul(x, x).outputs.out = x  # misc
ops.layer_norm(x).inputs.scale.shape  # union-attr
reverse.matmul(x, x, output=out)  # call-arg
"""


def test_mypy_rejects_misuse_and_nothing_else(tmp_path, mypy):
    (tmp_path / "user.py").write_text(USER_FILE)
    printed = mypy("user.py", cwd=tmp_path).stdout.splitlines()
    found = {
        int(line.split(":")[1]): line.split("[")[-1][:-1] for line in printed if ": error:" in line
    }
    lines = enumerate(USER_FILE.splitlines(), 1)
    assert found == {number: line.split("# ")[1] for number, line in lines if "#" in line}


RULES = """\
from shardwise.engine import Description, Out, Tensor, rule

@rule("FlipInferSpmd", "ElementwiseUnaryInferSpmd")
def flip(x: Tensor) -> Description:
    dims = x.factors()
    return Description({x: dims}, [Out(dims[::-1])])
"""


def test_users_kernels_are_bound_and_come_first(project):
    (project.root / "flip_rules.py").write_text(RULES)
    project.generate(entry(rule="FlipInferSpmd") + entry("g", rule=UNARY), rules=["flip_rules"])
    ops = project.load("ops")
    assert ops.f(X).outputs.out == ops.g(X).outputs.out == MESH.parse("[6, 4@dp]")
    assert pickle.loads(pickle.dumps(ops.f(X))).explain() == ops.f(X).explain()


@pytest.mark.parametrize(
    ("code", "words"),
    [
        (None, "No module named 'bad_rules'"),
        ("\n1 / 0", "bad_rules.py:2: cannot import"),
        ("def f(:", "bad_rules.py, line 1"),
    ],
)
def test_rules_that_cannot_be_imported(project, code, words):
    if code:
        (project.root / "bad_rules.py").write_text(code)
    assert words in project.errors(entry(), rules=["bad_rules"])


def test_kernel_that_cannot_be_imported_by_name_is_refused(project):
    made = RULES.replace("\n@", "\ndef make():\n @").replace("\ndef flip", "\n def flip")
    (project.root / "made_rules.py").write_text(made + " return flip\nkernel = make()\n")
    assert "top level" in project.errors(entry(rule="FlipInferSpmd"), rules=["made_rules"])


def test_templates_override_file_by_file(project):
    project.generate(SCALED)
    ours = project.files()
    templates = project.root / "templates"
    templates.mkdir()
    (templates / "reverse.py.jinja").write_text("{{ header }}\nTEXT = '''a\n\n\nb'''\nN=( 1 )")
    (templates / "ops.md.jinja").write_text("{% for f in functions %}{{ f.op.name }} {% endfor %}")
    project.generate(templates=templates)
    assert project.files()["reverse.py"].endswith(b'TEXT = """a\n\n\nb"""\nN = 1\n')
    assert project.files()["ops.md"] == b"scaled scaled_grad "
    assert project.files()["ops.py"] == ours["ops.py"]
    project.generate()
    assert project.files() == ours


@pytest.mark.parametrize(
    ("template", "words"),
    [
        ("\n{% for %}", "ops.py.jinja:2: error"),
        ("\n\n{{ nothing.at_all }}", "ops.py.jinja:3: error: 'nothing' is undefined"),
        ("def f(:", "does not render Python"),
        (None, "holds no template"),
    ],
)
def test_faulty_template(project, template, words):
    if template:
        (project.root / "ops.py.jinja").write_text(template)
    assert words in project.errors(SCALED, templates=project.root)


def test_bad_call_names_the_op_and_the_argument(project):
    project.generate(entry(args="(Tensor x, Tensor y)"))
    with pytest.raises(ShardingError, match="f: x is on the mesh dp=2, but y"):
        project.load("ops").f(X, Mesh(tp=2).parse("[4]"))
