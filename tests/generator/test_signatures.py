"""The grammars of `args`, `output` and defaults."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from generator.diagnostics import Fault, Report
from generator.parse.signature import parse_args, parse_forward, parse_outputs, parse_pairs
from shardwise.schema import Argument, Output
from tests.generator.fuzz import check_notation, check_signature, check_spec, check_yaml, text_of

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)


def parsed(parse, text):
    report = Report()
    declared = parse(text_of(text), report)
    if report.errors:
        raise report.errors[0]
    return list(declared.values())


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        ("int", "-1", -1),
        ("int", "0x1f", 31),
        ("int", "(2 << 12) - 1", 8191),
        ("int", "-7 / 2", -3),
        ("int64_t", "10000L", 10000),
        ("int64_t", "INT64_MAX", 2**63 - 1),
        ("float", "0", 0.0),
        ("float", "0.", 0.0),
        ("float", ".5f", 0.5),
        ("float", "1.0e-10f", 1e-10),
        ("float", "1.0f/8", 0.125),
        ("float", "1/8", 0.0),
        ("double", "-INFINITY", -math.inf),
        ("bool", "true", True),
        ("str", '""', ""),
        ("str", r'"a, (b} = \"c\" \\ \n"', 'a, (b} = "c" \\ \n'),
        ("str[]", '{"127.0.0.1:6164", "a,b"}', ("127.0.0.1:6164", "a,b")),
        ("int[]", "{}", ()),
        ("IntArray", "{0,0}", (0, 0)),
        ("float[]", "{1.0f}", (1.0,)),
        ("Scalar", "-1", -1),
        ("Scalar", "false", False),
        ("Scalar", '"1e-5"', 1e-5),
        ("Scalar(double)", "0", 0.0),
        ("DataType", "DataType::BFLOAT16", "bfloat16"),
        ("DataType", "DataType::UNDEFINED", None),
        ("Place", "{}", None),
        ("Place", "CPUPlace()", "cpu"),
    ],
)
def test_default(kind, text, value):
    (argument,) = parsed(parse_args, f"({kind} a = {text})")
    assert repr(argument) == repr(Argument("a", kind, value))  # so that 0 is not 0.0


@pytest.mark.parametrize(
    "declaration",
    [
        "int a = 1.5",
        "int a = true",
        'int a = "1"',
        "int a = {1}",
        "int a =",
        "int a = 1 / 0",
        "int a = 1 << 99999999999",
        "int a = 9 ** 9 ** 9",
        "int a = 010",
        "int a = 1if 1 else 2",
        "int a = __import__(os)",
        "int a = " + "-" * 5000 + "1",
        "bool a = 1",
        "bool a = True",
        "str a = NCHW",
        r'str a = "\q"',
        'str a = "x" "y"',
        "int[] a = 1",
        "int[] a = [1]",
        "int[] a = {1.5}",
        "int[] a = {{1}}",
        "DataType a = DataType::FLOAT33",
        "Tensor a = 1",
    ],
)
def test_default_of_another_type_is_refused(declaration):
    with pytest.raises(Fault, match="default"):
        parsed(parse_args, f"({declaration})")


def test_spacing_is_free():
    tight = parsed(parse_args, "(Tensor[] x,Scalar(int) axis=-1,float lambda)")
    assert (
        parsed(parse_args, "( Tensor [ ]  x ,\n Scalar( int ) axis = -1 , float lambda, )") == tight
    )
    assert [argument.name for argument in tight] == ["x", "axis", "lambda_"]


@pytest.mark.parametrize(
    ("text", "outputs"),
    [
        ("Tensor", [Output("out")]),
        ("Tensor (a), Tensor(b@StringTensor)", [Output("a"), Output("b")]),
        ("Tensor[](a)", [Output("a", "Tensor[]")]),
        ("Tensor[]{num}", [Output("out", "Tensor[]", length="num")]),
        (
            "Tensor[] (a) {n<0 ? f(x, y):z[0]}",
            [Output("a", "Tensor[]", length="n<0 ? f(x, y):z[0]")],
        ),
    ],
)
def test_outputs(text, outputs):
    assert parsed(parse_outputs, text) == outputs


def test_forward_line():
    name, signature = parse_forward(text_of('f(Tensor x, str s = ") ->") -> Tensor(y)'), Report())
    assert name.value == "f"
    assert [argument.name for argument in signature.args.values()] == ["x", "s"]
    assert list(signature.outputs.values()) == [Output("y")]


@pytest.mark.parametrize("text", ["(a -> b), (c->d)", "(a -> b, c -> d)"])
def test_pairs(text):
    pairs = parse_pairs(text_of(text))
    assert [(source.value, target.value) for source, target in pairs] == [("a", "b"), ("c", "d")]


def soup(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=14).map("".join)


@seeded
@given(soup("(", "Tensor", "int", "Scalar", "[]", " a", " = ", "->", "1", "<<", *' (){},"\\.f-/'))
def test_any_signature_is_read_or_refused(text):
    check_signature(text)
    check_signature(f"(float a = {text})")


@seeded
@given(soup("bf16", "dp", "tp", "8", "max", *"[]{}(),:@?* -"))
def test_any_spec_is_read_or_refused(text):
    check_spec(text)
    check_spec(f"[{text}]")


@seeded
@given(soup("m ", "k ", "...", "->", "; sum ", "; whole ", "; linear x", "2 ", *"(),"))
def test_any_notation_is_read_or_refused(text):
    check_notation(text)
    check_notation(f"m k, k -> {text}")


@seeded
@given(
    soup(
        "- op : f\n",
        "  args : ()\n",
        "  output :\n",
        "  optional : ",
        "&a ",
        "*a",
        "<<: ",
        *"[]{}'\n\t",
    )
)
def test_any_file_is_read_or_refused(text):
    check_yaml(text.encode())


@seeded
@given(st.text(), st.floats(allow_nan=False, allow_infinity=False), st.integers(-(2**63), 2**63))
def test_written_defaults_read_back(text, real, integer):
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    written = f'(str a = "{escaped}", float b = {real!r}, int64_t[] c = {{{integer}}})'
    assert [argument.default for argument in parsed(parse_args, written)] == [
        text,
        real,
        (integer,),
    ]
