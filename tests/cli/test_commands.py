"""The dispatcher, `infer`, `ops` and `generate`, as a user types them."""

import json
import sys
from functools import partial

import pytest

from shardwise import registry
from shardwise.cli import main
from tests.cli.in_process import run_line
from tests.generator.project import SCALED, entry, python
from tests.generator.test_emitted import RULES

MATMUL = "infer matmul [64@dp,1024@tp] [1024,4096] --mesh dp=2,tp=4"


@pytest.fixture
def shardwise(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", sys.dont_write_bytecode)
    return partial(run_line, capsys)


def test_infer(shardwise):
    assert shardwise(MATMUL).splitlines() == [
        "inputs",
        "  x: f32[64@dp, 1024@tp]",
        "  y: f32[1024@tp, 4096]  (given f32[1024, 4096])",
        "outputs",
        "  out: f32[64@dp, 4096]{tp:sum}",
    ]
    assert "k is sharded on tp, to match x" in shardwise(f"{MATMUL} --explain")


def test_json(shardwise):
    document = json.loads(shardwise(f"{MATMUL} --json --explain"))
    assert (document["version"], document["mesh"]) == (1, {"dp": 2, "tp": 4})
    assert document["explanation"].startswith("matmul: ")
    assert document["outputs"]["out"] == {
        "spec": "f32[64@dp, 4096]{tp:sum}",
        "shape": [64, 4096],
        "dtype": "float32",
        "dims": [["dp"], []],
        "partial": {"tp": "sum"},
    }


@pytest.mark.parametrize(
    ("words", "line"),
    [
        ("matmul [4,8] [6@a,8] transpose_y=true", "out: f32[4, 6@a]"),
        ("matmul y=[8,6] x=[4@a,8]", "out: f32[4@a, 6]"),
        ("sum [4@a,8] axis=0 keepdim=True dtype=f64", "out: f64[1, 8]{a:sum}"),
        ("sum [4@a,8] axis=[]", "out: f32[]{a:sum}"),
        ("softmax [4,8@a] -2", "out: f32[4, 8@a]"),
        ("transpose [4@a,8] perm=1,0", "out: f32[8, 4@a]"),
        ("reshape [4@a,8] 'shape=(-1, 2)'", "out: f32[16@a, 2]"),
        ("topk [2000] k=1,024 --mesh a=2", "out: f32[1024]"),
        ("scale [4@a] scale=1e-3", "out: f32[4@a]"),
        ("layer_norm [4@a,8] none [8]", "scale: none"),
        ("concat [4@a,2] [4,3] axis=1", "out: f32[4@a, 5]"),
        ("concat 'x=[4@a,2];[4,3]' axis=1", "out: f32[4@a, 5]"),
        ("split [4@a,5] sections=2,3 axis=1", "out: f32[4@a, 2]; f32[4@a, 3]"),
        ("mish [4@a] lambda=20", "out: f32[4@a]"),
        ("matmul [4,8] --reverse [8,6] out=[4,6@a]", "y: f32[8, 6@a]  (given f32[8, 6])"),
        ("split [4,5] 2,3 1 --reverse 'out=none;[4@a,3]'", "x: f32[4@a, 5]  (given f32[4, 5])"),
    ],
)
def test_ways_to_give_arguments(shardwise, words, line):
    assert f"  {line}" in shardwise(f"infer {words} --mesh a=2").splitlines()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("infre", "Did you mean 'infer'?"),
        ("infer relu [4]", "--mesh"),
        ("infer relu [4] --mesh dp", "dp=2,tp=4"),
        ("infer matmull --mesh a=2", "Did you mean 'matmul'?"),
        ("infer matmul [4,4] --mesh a=2", 'matmul: y is missing: give it like "['),
        ("infer matmul [4,4] [5,4] --mesh a=2", "matmul: "),
        ("infer relu [4 --mesh a=2", "relu: x: cannot read"),
        ("infer relu [4@b] --mesh a=2", "'b' is not an axis"),
        ("infer relu [4] [4] --mesh a=2", "one too many"),
        ("infer relu [4] x=[4] --mesh a=2", "x is given twice"),
        ("infer relu [4] out=[4] --mesh a=2", "needs --reverse"),
        ("infer relu [4] --reverse --mesh a=2", "give an output"),
        ("infer relu_grad [4] [4] --reverse --mesh a=2", "has no reverse"),
        ("infer softmax [4] axes=0 --mesh a=2", "Did you mean 'axis'?"),
        ("infer softmax [4] axis=last --mesh a=2", "axis is 'last', but it must be an integer"),
        ("infer relu [32,000@a] --mesh a=2", "thousands separator"),
        ("infer reshape [32,1] shape=32,000 --mesh a=2", "thousands separator"),
        ("infer reshape [8192] shape=8k --mesh a=2", "write '8k' in full"),
        ("infer relu [4] --mesh a=2 --mesh a=4", "--mesh: given twice, as a=2 and a=4"),
        ("verify relu --seed 0 --seed 1", "--seed: given twice"),
        ("generate --ops a.yaml --out a --out b", "--out: given twice"),
        ("generate --ops a.yaml --out -", "standard input or output"),
        ("generate --ops - --out out", "standard input or output"),
        ("init -", "standard input or output"),
        ("plan - --mesh a=2", "standard input or output"),
        ("plan m --mesh dp=2 tp=4", "in quotes"),
        ("infer relu [4] --mesh dp=2 tp=4", 'use quotes: --mesh "dp=2 tp=4"'),
        ("plan m --seq 8.192", "like 8192 or 8k"),
        ("ops --package nowhere", "cannot import the package nowhere"),
        ("ops --package .", "it has no registry.py"),
        ("ops --package ./nowhere", "nor an existing path"),
        ("generate --ops missing.yaml --out out", "missing.yaml: No such file"),
        ("generate --ops . --out out", "Is a directory"),
        ("generate --ops a.yaml ./a.yaml --out out", "given twice"),
    ],
)
def test_bad_input_gets_one_message(shardwise, line, words):
    assert words in shardwise(line, status=2)


def test_a_number_that_may_have_a_separator_is_warned_of(capsys):
    assert main(["infer", "relu", "[8, 50,257]", "--mesh=a=2"]) == 0
    assert "50,257 is read as separate numbers" in capsys.readouterr().err
    assert main(["infer", "relu", "[8,50,257]", "--mesh=a=2"]) == 0
    assert capsys.readouterr().err == ""


def test_a_thousands_separator_in_a_default_is_refused(shardwise, tmp_path):
    (tmp_path / "ops.yaml").write_text(entry(args="(Tensor x, int[] sizes = {32,000})"))
    assert "thousands separator" in shardwise("generate --ops ops.yaml --out out", status=2)


def test_ops(shardwise):
    listed = dict(line.split(maxsplit=1) for line in shardwise("ops").splitlines())
    assert sorted(listed) == sorted(registry.names())
    shown = shardwise("ops matmul").splitlines()
    assert shown[0] == (
        "matmul(x: Tensor, y: Tensor, transpose_x: bool = False, transpose_y: bool = False)"
        " -> (out: Tensor)"
    )
    assert shown[-3:] == ["rule: MatmulInferSpmd", "reverse: yes", "backward: matmul_grad"]


def test_generate_check_and_use_a_package_elsewhere(shardwise, tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src" / "cli_rules.py").write_text(RULES)
    (tmp_path / "ops.yaml").write_text(SCALED + entry(rule="FlipInferSpmd"))
    line = "generate --ops ops.yaml --rules src/cli_rules.py --out src/cli_ops"
    assert "ops.py is missing" in shardwise(f"{line} --check", status=1)
    assert "3 ops: 1 with a rule, 2 with the replicated default" in shardwise(line)
    assert "up to date" in shardwise(f"{line} --check")
    infer = ["infer", "f", "[2@a,3]", "--mesh=a=2", "--package", tmp_path / "src" / "cli_ops"]
    assert "out: f32[3, 2@a]" in python("-m", "shardwise", *infer).stdout
    assert "replicated default" in shardwise("ops scaled --package src/cli_ops")


@pytest.mark.parametrize("directory", ["generated", "json", "my-ops"])
def test_package_may_have_any_directory_name(shardwise, tmp_path, directory):
    (tmp_path / "ops.yaml").write_text(entry())
    shardwise(f"generate --ops ops.yaml --out {directory}")
    assert shardwise(f"ops --package {directory}") == "f  replicated default\n"


@pytest.mark.parametrize(
    ("package", "line", "extra"),
    [
        ("jinja2", "generate --ops a.yaml --out out", "generate"),
        ("yaml", "generate --ops a.yaml --out out", "generate"),
        ("yaml", "init project", "generate"),
        ("numpy", "verify relu", "verify"),
    ],
)
def test_missing_extra_is_named(package, line, extra):
    ran = run_without([package], line)
    assert ran.returncode == 2
    assert f'pip install ".[{extra}]"' in ran.stderr


@pytest.mark.parametrize("command", ["generate", "init", "verify", "plan", "run"])
def test_help_needs_no_extra(command):
    ran = run_without(["jinja2", "yaml", "black", "numpy", "torch"], f"{command} --help")
    assert ran.stdout.startswith(f"usage: shardwise {command}"), ran.stderr


def run_without(packages, line):
    script = f"import sys; sys.modules |= dict.fromkeys({packages}); import shardwise.cli as cli"
    return python("-c", f"{script}; sys.exit(cli.main())", *line.split())


def test_overview_lists_the_commands(shardwise):
    assert "generate  write a typed package" in shardwise("")
    assert shardwise("--version").startswith("shardwise ")
