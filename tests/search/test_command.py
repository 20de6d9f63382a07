"""`shardwise search`, as a user types it."""

import json
import shlex
import sys
from functools import partial
from pathlib import Path

import pytest

from benchmarks.enumeration import Transformer
from tests.cli.in_process import run_line

pytest.importorskip("highspy")

FOUR = "--train --device h100-sxm --devices 4"


@pytest.fixture
def shardwise(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Transformer(2).graph(batch=4).save("named.json")
    Transformer(2, is_named=False).graph(batch=1).save("nameless.json")
    return partial(run_line, capsys)


@pytest.mark.parametrize(
    "line",
    [
        f"named.json {FOUR} --batch 16 --trainer megatron --devices-per-node 2 --latency tp=3us",
        f"nameless.json {FOUR} --batch 4 --device-memory 2GB --optimizer sgd",
        "named.json --device a100-40gb --devices 2 --precision bf16",
    ],
)
def test_each_command_gives_its_estimate_again(shardwise, line):
    Path("out").mkdir()
    text = shardwise(f"search {line} --json out/found.json")
    candidates = json.loads(Path("out/found.json").read_text())["candidates"]
    times = [each["estimate"]["step_seconds"] for each in candidates]
    assert len(times) > 1 and times == sorted(times)
    assert shlex.split(text.splitlines()[-1]) == ["shardwise", *candidates[0]["command"]]
    for each in candidates:
        planned = json.loads(shardwise(shlex.join([*each["command"], "--json", "-"])))
        assert planned["estimate"] == each["estimate"]
    assert "nameless" not in line or list(Path("out").glob("found.*.yaml"))


def test_without_a_file_it_prints_the_layout_and_writes_nothing(shardwise):
    text = shardwise("search nameless.json --train --device h100-sxm --mesh tp=2")
    assert "Save this as found." in text and "version: 1" in text
    assert len(list(Path().iterdir())) == 2


def test_counts_and_kinds_are_compared_in_days(shardwise):
    line = "named.json --train --trainer deepspeed --devices 2,4 --device h100-sxm,b200"
    text = shardwise(f"search {line} --tokens 2B --json found.json")
    assert "The fastest of each" in text and "GPU-hours" in text
    found = json.loads(Path("found.json").read_text())
    assert len(found["searches"]) == 4
    for each in found["candidates"]:
        seconds = 2e9 / 4 * each["estimate"]["step_seconds"]  # its examples are not tokens
        assert each["days"] == pytest.approx(seconds / 86400)
        assert each["gpu_hours"] == pytest.approx(seconds / 3600 * each["devices"])


@pytest.mark.parametrize("target", ["deepspeed", "jax"])
def test_emit_prints_what_the_best_command_would(shardwise, target):
    line = f"named.json {FOUR} --device-memory 1.3GB --emit {target} --json found.json"
    settings = shardwise(f"search {line}")
    best = json.loads(Path("found.json").read_text())["candidates"][0]
    assert shardwise(shlex.join([*best["command"], "--emit", target])) == settings
    planned = json.loads(shardwise(shlex.join([*best["command"], "--json", "-"])))
    assert planned["estimate"] == best["estimate"]


def test_nothing_fits(shardwise):
    line = "named.json --train --device h100-sxm --devices 1 --device-memory 1.2GB"
    text = shardwise(f"search {line} --trainer megatron", status=1)
    assert "Nothing fits on 1 h100-sxm" in text and "One that fits, on 2 devices:" in text
    planned = shardwise(text.splitlines()[-1].split(maxsplit=1)[1] + " --json -")
    assert json.loads(planned)["estimate"]["fits"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--devices 4", "give --device with a file, or with one of a100"),
        ("--device h100-sxm", "give the number of devices"),
        ("--device h100-sxm --devices 2,000,000", "from 1 to 1,048,576"),
        (f"{FOUR} --margin 5", "write 10% or 0.1"),
        (f"{FOUR} --time-limit soon", "write 30, 30s or 2min"),
        (f"{FOUR} --tokens lots", "like 300B"),
        (f"{FOUR} --json named.json", "named.json"),
        (f"{FOUR} --layout missing.yaml", "missing.yaml"),
    ],
)
def test_bad_input_is_one_message(shardwise, line, message):
    assert message in shardwise(f"search named.json {line}", status=2)


def test_a_missing_solver_names_the_extra(shardwise, monkeypatch):
    monkeypatch.setitem(sys.modules, "highspy", None)
    assert 'pip install "shardwise[search]"' in shardwise(f"search named.json {FOUR}", status=2)
