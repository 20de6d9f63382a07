import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from shardwise.cli import main

ROOT = Path(__file__).parents[2]
WRONG_MEANING = """
from shardwise.verify.reference import reference, sample

@reference("relu", samples=[sample((4, 6))])
def running_total(x):
    return x.cumsum(1)
"""


def shardwise(*arguments, cwd):
    command = [sys.executable, "-m", "shardwise", *arguments]
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


def test_a_table_has_a_row_for_each_op(capsys):
    assert main(["verify", "relu", "exp", "--jobs", "1"]) == 0
    header, first, second, *_, summary = capsys.readouterr().out.splitlines()
    assert header.split() == ["op", "samples", "cases", "simulated", "result"]
    assert first.startswith("relu") and second.startswith("exp") and first.endswith("ok")
    assert summary.startswith("2 ops") and summary.endswith("seed 0: 0 faults.")


def test_json_and_seed(capsys):
    assert main(["verify", "relu", "--json", "--seed", "7"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["ok"], report["seed"], report["ops"][0]["op"]) == (True, 7, "relu")


def test_a_fault_fails_the_run_and_its_line_reproduces_it(tmp_path):
    (tmp_path / "meaning.py").write_text(WRONG_MEANING)
    arguments = ("relu", "exp", "--jobs=2", "--seed=3", "--references=meaning.py", "--json")
    run = shardwise("verify", *arguments, cwd=tmp_path)
    assert run.returncode == 1
    faults = json.loads(run.stdout)["ops"][0]["faults"]
    assert [fault["direction"] for fault in faults] == ["forward", "reverse"]
    for fault in faults:
        again = shardwise(*shlex.split(fault["command"])[1:], "--json", cwd=tmp_path)
        assert again.returncode == 1
        assert json.loads(again.stdout)["ops"][0]["faults"] == [fault]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["matmull"], "Did you mean 'matmul'?"),
        (["relu", "--jobs=0"], "at least 1"),
        (["relu", "--references=no_such_module"], "no_such_module"),
        (["--case={}"], "one op"),
        (["relu", "--case=[1"], "cannot read the case"),
        (["relu", '--case={"sample": 99, "mesh": "a=2"}'], "does not fit"),
        (
            ["relu", '--case={"sample": 0, "mesh": "a=2", "inputs": {"y": "f32[1]"}}'],
            "does not fit",
        ),
    ],
)
def test_bad_input_gets_one_message(arguments, message, capsys):
    assert main(["verify", *arguments]) == 2
    assert message in capsys.readouterr().err
