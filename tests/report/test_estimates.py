"""The report of an estimate, its comparisons, and its trace."""

import json
from html import unescape
from itertools import groupby, pairwise
from pathlib import Path

import pytest

from shardwise import Mesh
from shardwise.cli import main
from shardwise.cost import Estimator, Job, report
from shardwise.plan.report.units import time_text
from shardwise.plan.units import size_text
from tests.cost.models import DATA, H100, Stack

USUAL = "graph.json --train --layout data-parallel --device h100-sxm"


@pytest.fixture
def plan(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Stack().graph(batch=4).save("graph.json")

    def run(line):
        status, (out, error) = main(["plan", *line.split()]), capsys.readouterr()
        return status, [" ".join(line.split()) for line in out.splitlines()], error

    return run


def saved(name):
    return json.loads(Path(name).read_text(encoding="utf-8"))


def test_it_leads_with_the_settings_the_figures_and_the_verdict(plan):
    settings = "--batch 32 --zero 1 --recompute full --trainer megatron"
    _, lines, _ = plan(f"{USUAL} --mesh pp=4,dp=4 {settings} --json p.json")
    found = saved("p.json")["estimate"]
    step, reserved = found["step_seconds"], found["reserved_bytes"]
    assert lines[0].endswith("on pp=4,dp=4 (16 h100-sxm in 2 nodes) under data-parallel")
    assert lines[2:6] == [
        "A batch of 32 examples; a device takes 8 micro-batches of 1",
        "Precision bf16-mixed, recomputation full, trainer megatron, ZeRO 1",
        "",
        f"Step time {time_text(step)}",
    ]
    assert lines[6].startswith(f"Examples a second {32 / step:,.0f}, or")
    assert lines[7] == f"MFU {found['mfu']:.1%} of 989 TFLOP/s"
    assert lines[8].startswith(f"Memory {size_text(reserved)} reserved")
    assert lines[9].startswith("It fits in")
    assert lines[10].startswith("These are estimates. Those of published runs were off by")
    for label, key in ("exposed communication", "exposed"), ("pipeline bubble", "bubble"):
        seconds = found[f"{key}_seconds"]
        assert seconds and f"{label} {time_text(seconds)} {seconds / step:.1%}" in lines
    assert "layers 2 2 2 2" in lines


def test_a_pipeline_is_not_shown_as_copies_that_exchange_nothing(plan):
    lines = plan(f"{USUAL} --mesh pp=2,dp=4 --batch 32 --html page.html")[1]
    axes = lines[lines.index("axis calls forward backward time latency, bandwidth") + 1 :]
    assert [line.split()[0] for line in axes if line.endswith("B/s")] == ["dp"]
    page = Path("page.html").read_text(encoding="utf-8")
    assert "only the stage that runs its layer holds it. 4 devices along dp hold the same" in page
    assert ">dp</td>" in page and ">pp</td>" not in page


def test_it_says_that_gradients_are_not_reduced_for_each_micro_batch(plan):
    line = f"{USUAL} --mesh dp=4 --batch 32 --micro-batch 1 --html page.html"
    once = "A step has 8 micro-batches, but reduces the parameters' gradients once."
    assert once in plan(line)[1]
    assert once in unescape(Path("page.html").read_text(encoding="utf-8"))
    for sharded in line + " --zero 2", line.replace("data-parallel", "fully-sharded"):
        assert "A step has 8 micro-batches." in plan(sharded)[1]


def test_a_saved_plan_is_not_passed_off_as_its_estimate(plan):
    plan(f"{USUAL} --mesh pp=2,dp=4 --json estimated.json")
    plan("graph.json --train --mesh dp=4 --json plain.json")
    assert "this is not its estimate" in plan("estimated.json --device-memory 80GiB")[2]
    assert plan("plain.json --device-memory 80GiB")[2] == ""


def test_a_verdict_within_the_error_says_so(plan):
    plan(f"{USUAL} --mesh dp=4 --json p.json")
    reserved = saved("p.json")["estimate"]["reserved_bytes"]
    for memory, verdict in (
        (reserved, "with 0 B to spare, which is too close to be sure."),
        (reserved - 1, "it needs 1 B more, which is too close to be sure."),
        (reserved * 2, "to spare."),
    ):
        assert plan(f"{USUAL} --mesh dp=4 --device-memory {memory}B")[1][9].endswith(verdict)


def test_a_comparison_names_the_fastest_that_fits(plan):
    line = f"{USUAL} --layout fully-sharded --mesh dp=4"
    lines = plan(f"{line} --json p.json --trace t.json")[1]
    whole, sharded = (saved(f"p.{n}.json")["estimate"] for n in ("data-parallel", "fully-sharded"))
    times = [whole["step_seconds"], sharded["step_seconds"]]
    assert f"step time {time_text(times[0])} {time_text(times[1])}" in lines
    assert {"layout data-parallel fully-sharded", "ZeRO 0 3"} <= set(lines)
    fastest = "data-parallel" if times[0] < times[1] else "fully-sharded"
    assert f"dp=4 under {fastest} is the fastest" in " ".join(lines)
    assert saved("t.fully-sharded.json") != saved("t.data-parallel.json")
    text = " ".join(plan(f"{line} --device-memory {sharded['reserved_bytes']}B")[1])
    assert "no yes?" in text and "Only dp=4 under fully-sharded fits." in text
    assert "None of them fits." in " ".join(plan(f"{line} --device-memory 1MiB")[1])


def test_an_error_names_the_mesh_as_it_was_given(plan, monkeypatch):
    monkeypatch.setattr("shardwise.cli.plan.model_to_estimate", lambda *_: Stack())
    Path("tp.yaml").write_text('version: 1\ninputs: {x: [dp, ...]}\nparameters: {"*": [tp, ...]}')
    error = plan("graph.json --train --device h200 --mesh dp=16 --layout tp.yaml")[2]
    assert "the mesh dp=16 has no axis 'tp'" in error


def test_the_trace_has_every_event_on_its_stage_and_stream():
    estimate = Estimator(Stack()).estimate(H100, Mesh(pp=2, dp=2), DATA, Job(batch=8, zero=1))
    events = json.loads(report.chrome_trace(estimate))["traceEvents"]
    names = {(e["pid"], e["tid"]): e["args"]["name"] for e in events if e["ph"] == "M"}
    slices = [event for event in events if event["ph"] == "X"]
    assert [(names[e["pid"], 0], names[e["pid"], e["tid"]], e["name"]) for e in slices] == [
        (f"stage {event.stage}", event.stream, event.name) for event in estimate.events()
    ]
    for _, own in groupby(slices, lambda event: event["tid"]):
        assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-6 for a, b in pairwise(own))
    end = max(event["ts"] + event["dur"] for event in slices)
    assert end == pytest.approx(estimate.step_seconds * 1e6, abs=0.01)


def test_a_trace_is_refused_without_a_device_or_past_its_limit(plan):
    assert "--trace needs a device" in plan("graph.json --mesh dp=4 --trace t.json")[2]
    long = f"{USUAL} --mesh dp=4 --batch 4000000"
    status, _, error = plan(f"{long} --json p.json --trace t.json")
    assert status == 2 and "at most 8,192 micro-batches" in error
    assert [path.name for path in Path().iterdir()] == ["graph.json"]
    assert plan(f"{long} --html p.html")[0] == 0
    assert "There is none: a timeline" in Path("p.html").read_text(encoding="utf-8")
