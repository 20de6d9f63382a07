import pytest

from shardwise import Mesh, ShardingError
from shardwise.plan import Graph, Layout, make_plan
from shardwise.plan.report import comparison, html_report, text_report
from shardwise.plan.report.folding import layers_of
from shardwise.plan.report.totals import costliest, traffic_of
from shardwise.plan.report.units import read_links, read_size, time_text
from shardwise.resharding import Link
from tests.report.stack import planned, stack


def lines_of(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_the_report_of_a_forward_pass():
    # A device reduces f32[4, 64], 1 KiB: 1,536 bytes sent at 1 GB/s, after 1 us.
    lines = lines_of(text_report(planned(links={"tp": Link(1e-6, 1e9)})))
    assert lines[:2] == [
        "stack, forward pass on dp=2,tp=4 (8 devices)",
        "131,072 parameters in f32; x f32[8, 64]",
    ]
    at = lines.index("layers.0-3 (4 layers), each:")
    assert lines[at + 1 : at + 3] == ["down forward all_reduce tp activation 1 1 KiB 2.54 us 0", ""]
    assert "tp 4 4 KiB 10.1 us 1 us, 1 GB/s" in lines
    assert "dp 0 0 B 0 s 10 us, 100 GB/s" in lines
    assert "parameters 128 KiB" in lines
    assert not any(line.startswith("gradients") for line in lines)


def test_only_layers_that_are_alike_fold():
    plan = planned(stack(12, wide=(4, 10)), train=True)
    names = [layer.name for layer in layers_of(plan) if layer.rows]
    # The first layer's input needs no gradient.
    assert names == ["layers.0", "layers.{1-3,5-9,11}", "layers.{4,10}"]


@pytest.mark.parametrize("graph", [stack(12, wide=(4,), opaque=(2, 3)), stack(3, stem="a.0.b")])
def test_every_view_adds_up_to_the_plans_collectives(graph):
    plan = planned(graph, train=True)
    whole = len(plan.collectives), sum(collective.bytes for collective in plan.collectives)
    by_layer = [row for layer in layers_of(plan) for row in layer.rows * len(layer.paths)]
    for rows in by_layer, costliest(plan):
        assert (sum(row.calls for row in rows), sum(row.bytes for row in rows)) == whole
    axes = traffic_of(plan)
    assert (sum(a.calls for a in axes), sum(a.forward + a.backward for a in axes)) == whole
    times = [row.seconds for row in costliest(plan)]
    assert times == sorted(times, reverse=True)


def test_ops_without_a_rule_come_first():
    lines = lines_of(text_report(planned(stack(opaque=(1, 3), name="sinc"))))
    assert lines[4].startswith("Ops without a rule")
    assert lines[6] == "sinc layers.*.odd 2 8 KiB layers"  # an input and an output of 2 KiB each


def test_a_warning_that_layers_repeat_is_given_once():
    graph = Graph()
    x = graph.input("x", (4, 16))
    for at in range(3):
        weight = graph.parameter(f"layers.{at}.weight", (16, 16))
        with graph.module(f"layers.{at}"):
            heads = graph.call("reshape", graph.call("matmul", x, weight), (4, 2, 8))
            x = graph.call("reshape", graph.call("softmax", heads), (4, 16))
    graph.output(x)
    plan = make_plan(graph, Mesh(tp=4), Layout(parameters={"*.weight": [None, "tp"]}))
    report = " ".join(text_report(plan).split())
    assert report.count("2 does not divide by 4") == 1
    assert "(and 2 more like it)" in report


def test_it_says_whether_the_step_fits():
    plan = planned()
    assert "with 0 B to spare" in text_report(plan, device_memory=plan.memory.peak)
    assert "it needs 1 B more" in text_report(plan, device_memory=plan.memory.peak - 1)


def test_a_comparison_has_a_column_for_each_mesh():
    plans = [planned(mesh=mesh, train=True) for mesh in ("dp=2,tp=4", "dp=8,tp=1")]
    lines = lines_of(comparison(plans, device_memory=1 << 20))
    assert "per device dp=2,tp=4 dp=8,tp=1" in lines
    assert "bytes over dp 128 KiB 512 KiB" in lines
    assert "bytes over tp 7 KiB 0 B" in lines
    assert "optimizer (adamw) 256 KiB 1 MiB" in lines
    assert "fits in 1 MiB yes no" in lines


def test_a_name_cannot_drive_the_terminal():
    hostile = "\x1b[2J\r\n\u202e"
    report = text_report(planned(stack(opaque=(0,), name=hostile, stem=hostile)))
    assert all(line.isprintable() for line in report.split("\n"))
    assert r"\x1b[2J\r\n\u202e.0" in report


def test_a_graph_with_no_steps_has_reports():
    graph = Graph()
    graph.output(graph.input("x", ()))
    plan = make_plan(graph, Mesh(x=1))
    assert "No collectives" in text_report(plan)
    assert "exchange nothing" in html_report(plan)


def test_quantities_are_read_with_their_units():
    meshes = [Mesh(dp=2, tp=2), Mesh(pp=2)]
    assert read_links(["tp=2us", "1ms"], ["dp = 400 Gbit/s,tp=1GiB/s"], meshes) == [
        {"dp": Link(1e-3, 50e9), "tp": Link(2e-6, 2**30)},
        {"pp": Link(1e-3)},
    ]
    assert (read_size("80GB", ""), read_size("1.5 KiB", "")) == (80 * 10**9, 1536)
    assert [time_text(time) for time in (0, 2e-6, 0.0125, 90)] == ["0 s", "2 us", "12.5 ms", "90 s"]


@pytest.mark.parametrize("text", ["25", "25gb/s", "-1GB/s", "1e999GB/s", "nan", "", "0", "pp=1B/s"])
def test_a_doubtful_bandwidth_is_refused(text):
    with pytest.raises(ShardingError, match="--bandwidth"):
        read_links([], [text], [Mesh(dp=2)])
