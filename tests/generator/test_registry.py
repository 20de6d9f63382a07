"""The committed package against the YAML, which is read here without the generator."""

import inspect
import re
from fractions import Fraction
from keyword import iskeyword

import pytest
import yaml

from shardwise import ops, registry, reverse
from shardwise.schema import REQUIRED
from tests.generator.project import REPOSITORY


def entries_of(*texts):
    entries = [entry for text in texts for entry in yaml.safe_load(text) if "version" not in entry]
    return {entry.get("op") or entry["backward_op"]: entry for entry in entries}


ENTRIES = entries_of(*[(REPOSITORY / f).read_text("utf-8") for f in ("ops.yaml", "backward.yaml")])
WORDS = {"true": True, "false": False, "DataType::UNDEFINED": None, "CPUPlace()": "cpu"}


def python_name(name):
    return name + "_" * iskeyword(name)


def value_of(kind, text):
    if kind == "Place" and text == "{}":
        return None
    if text in WORDS:
        return WORDS[text]
    if text.startswith("{"):
        return tuple(value_of("", item.strip()) for item in text[1:-1].split(",") if item)
    if text.startswith('"'):
        return text[1:-1]
    if text.startswith("DataType::"):
        return text.removeprefix("DataType::").lower()
    numerator, _, denominator = text.replace("f", "").replace("L", "").partition("/")
    return float(Fraction(numerator) / Fraction(denominator or 1))


def arguments_of(text):
    pattern = r'([\w\[\]()]+)\s+(\w+)\s*(?:=\s*(\{[^}]*\}|"[^"]*"|[^,]+))?'
    return [
        (python_name(name), kind, value_of(kind, default.strip()) if default else REQUIRED)
        for kind, name, default in re.findall(pattern, text.strip()[1:-1])
    ]


def outputs_of(text):
    found = re.findall(r"(Tensor(?:\[\])?)\s*(?:\((\w+)\))?", text)
    return [(python_name(name or "out"), kind) for kind, name in found]


def test_every_op_is_there_and_no_other():
    assert sorted(registry.names()) == sorted(ops.__all__) == sorted(ENTRIES)
    assert sorted(reverse.__all__) == sorted(op.name for op in registry.OPS if op.reverse)


@pytest.mark.parametrize("name", ENTRIES)
def test_op_is_as_declared(name):
    check_declared(ENTRIES[name], registry.get(name), ops, reverse)


def test_an_op_in_notation_would_pass_too(project):
    page = (REPOSITORY / "docs" / "custom-ops.md").read_text(encoding="utf-8")
    text = "".join(re.findall(r"```yaml\n# add to .*?\n(.*?)```", page, re.DOTALL))
    project.generate(text)
    for name in ("scores", "scores_grad"):
        op = project.load("registry").get(name)
        check_declared(entries_of(text)[name], op, project.load("ops"), project.load("reverse"))


def check_declared(entry, op, ops, reverse):
    name = op.name
    arguments, outputs = arguments_of(entry["args"]), outputs_of(entry["output"])
    assert [argument[:3] for argument in op.schema.args] == arguments
    assert [output[:2] for output in op.schema.outputs] == outputs
    optional = set(re.findall(r"\w+", entry.get("optional", "")))
    assert {
        tensor.name for tensor in (*op.schema.args, *op.schema.outputs) if tensor.optional
    } == optional

    rule = entry.get("infer_meta", {}).get("spmd_rule")
    if op.forward and "->" in (op.forward.rule or "") and not op.forward.forward:
        rule = None if entry.get("replicated") else op.forward.rule  # notation serves both
    assert (op.rule, op.is_default) == (rule, rule is None)
    assert rule is None or rule in (*op.kernel.names, *op.kernel.gradient_names)
    assert (op.backward and op.backward.name) == entry.get("backward")
    assert (op.forward and op.forward.name) == (
        entry.get("forward", "").split("(")[0].strip() or None
    )

    function = getattr(ops, name)
    parameters = inspect.signature(function).parameters.values()
    found = [(p.name, REQUIRED if p.default is p.empty else p.default) for p in parameters]
    expected = [(arg, None if arg in optional else default) for arg, _, default in arguments]
    assert found[: len(expected)] == expected
    assert [arg for arg, _ in found[len(expected) :]] in ([], ["mesh"])
    assert " ".join(entry.get("description", "").split()) in " ".join(function.__doc__.split())
    if op.reverse:
        parameters = inspect.signature(getattr(reverse, name)).parameters.values()
        keywords = [p.name.rstrip("_") for p in parameters if p.kind is p.KEYWORD_ONLY]
        assert keywords == [output for output, _ in outputs]
