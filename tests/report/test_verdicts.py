"""Verdicts say what they assume, and leave out nothing that would turn them."""

import json
import re

import pytest

from shardwise import Mesh, ShardingError
from shardwise.cli import main
from shardwise.cost import Estimator, Job
from shardwise.plan import Graph, Layout, make_plan
from shardwise.plan.allocations import allocations_of, held_bytes
from shardwise.plan.kv_cache import cache_bytes
from shardwise.plan.report import html_report, text_report
from shardwise.plan.report.footprint import Footprint
from shardwise.plan.report.peak import held_at_peak
from tests.cost.models import H100, TENSOR, Stack
from tests.report.stack import planned

GIB = 2**30
HEADS = Layout(parameters={"*.{q,k,v}": [None, "tp"], "*.{o,rest}": ["tp", None]})


def decoder(layers, batch, seq, heads, key_heads, weights=0, depth=128, **attention):
    """`weights` is how many each layer has, with those of its attention."""
    graph, width = Graph("decoder"), heads * depth
    x = graph.input("x", (batch, seq, width), "bfloat16")

    def times(x, name, columns):
        weight = graph.parameter(name, (width, columns), "bfloat16")
        return graph.call("matmul", x, weight)

    for layer in (f"layers.{at}" for at in range(layers)):
        with graph.module(layer):
            operands = []
            for name, count in ("q", heads), ("k", key_heads), ("v", key_heads):
                flat = times(x, f"{layer}.{name}", count * depth)
                split = graph.call("reshape", flat, (batch, seq, count, depth))
                operands.append(graph.call("transpose", split, (0, 2, 1, 3)))
            options = {"causal": True, **attention}
            out = graph.call("scaled_dot_product_attention", *operands, None, **options)
            out = graph.call("reshape", graph.call("transpose", out, (0, 2, 1, 3)), x.shape)
            x = graph.call("add", x, times(out, f"{layer}.o", width))
            if weights:
                rest = weights // width - 2 * depth * (heads + key_heads)
                graph.output(graph.call("mean", times(x, f"{layer}.rest", rest)), layer)
    graph.output(graph.call("mean", x), "loss", loss=not weights)
    return graph


@pytest.fixture
def plan(tmp_path, monkeypatch, capsys):
    """What the command prints for a graph, with single spaces."""
    monkeypatch.chdir(tmp_path)

    def run(graph, line, status=0):
        graph.save("graph.json")
        assert main(["plan", "graph.json", *line.split()]) == status
        return " ".join(capsys.readouterr()[status > 0].split())

    return run


def test_a_7b_fine_tune_fits_in_bf16_alone_and_the_verdict_says_so(plan):
    graph = decoder(2, 8, 16, 28, 4, weights=7_615_616_512 // 2)
    line = "--train --mesh dp=8 --layout data-parallel"
    text = plan(graph, f"{line} --device-memory 80GiB --html page.html")
    assert "Precision bf16 with no master weights, recomputation none, trainer none" in text
    assert "to spare, if the optimizer's state is in bf16 too." in text
    assert "In mixed precision it does not fit: it needs 113 GiB before any activation" in text
    assert plan(graph, f"{line} --device 80GiB") == text
    with open("page.html", encoding="utf-8") as page:
        assert "it needs 113 GiB" in page.read()
    compared = plan(graph, f"{line} --layout fully-sharded --device-memory 80GiB")
    assert "fits in 80 GiB yes yes" in compared and "in mixed precision no yes" in compared
    text = plan(graph, f"{line} --device h100-sxm")
    assert "Precision bf16-mixed, recomputation none, trainer pytorch" in text
    assert "It does not fit in" in text


def test_fp32_adapters_do_not_make_the_frozen_model_fp32(plan):
    graph = Graph()
    x, weight = graph.input("x", (4, 64), "bfloat16"), graph.parameter("w", (64, 32), "bfloat16")
    graph.freeze(weight)
    hidden = graph.call("cast", graph.call("matmul", x, weight), "float32")
    graph.output(graph.call("matmul", hidden, graph.parameter("adapter", (32, 2))))
    text = plan(graph, "--train --mesh dp=1 --device-memory 1GiB")
    assert "2,112 parameters in bf16/f32, 64 trained;" in text
    assert "Precision as stored, with the trained weights in f32," in text
    assert "the frozen weights as they are stored" in text and "all in f32" not in text


def test_a_forward_plan_counts_its_cache_or_says_that_it_has_none(plan):
    graph = decoder(4, 32, 2048, 64, 8)
    cache = 2 * 4 * 32 * 2048 * (8 // 2) * 128 * 2
    bare = make_plan(graph, Mesh(tp=2), HEADS)
    assert cache_bytes(bare, 2048).total() == cache == GIB // 2
    assert "No key/value cache is counted" in text_report(bare)
    limit = bare.memory.peak + cache
    text = " ".join(text_report(bare, device_memory=limit - 1).split())
    assert "(--kv-cache 2048) takes 512 MiB, and with it the step does not fit" in text
    assert "with 0 B to spare" in text_report(bare, device_memory=limit, kv_cache=2048)
    assert "it needs 1 B more" in text_report(bare, device_memory=limit - 1, kv_cache=2048)

    assert "key/value cache 4 GiB" in plan(graph, "--mesh dp=1 --kv-cache 8k --json plan.json")
    with open("plan.json", encoding="utf-8") as file:
        assert json.load(file)["kv_cache"] == {"tokens": 8192, "bytes": 4 * GIB}
    assert "to spare. That is with no key/value cache" in plan(graph, "--mesh dp=1 --device h200")
    assert "key/value cache 4 GiB" in plan(graph, "--mesh dp=1 --device h200 --kv-cache 8k")


def test_a_stage_caches_its_own_layers_for_every_micro_batch():
    estimator, mesh = Estimator(decoder(4, 2, 64, 8, 2), train=False), Mesh(pp=2, tp=2)
    bare, cached = (
        estimator.estimate(H100, mesh, HEADS, Job(batch=6, kv_cache=n)) for n in (None, 1000)
    )
    each = 2 * 2 * 6 * 1000 * 128 * 2
    assert [stage.memory.kv_cache for stage in cached.stages] == [each, each]
    assert cached.peak_bytes - bare.peak_bytes == each
    assert cached.reserved_bytes - bare.reserved_bytes == each


def test_a_window_bounds_the_cache_and_an_encoder_has_none(plan):
    windowed = make_plan(decoder(1, 1, 64, 2, 1, window=16), Mesh(tp=1))
    assert [cache_bytes(windowed, n).total() for n in (8, 16, 999)] == [4096, 8192, 8192]
    with pytest.raises(ShardingError, match="1 or more"):
        text_report(windowed, kv_cache=0)
    encoder = decoder(1, 1, 64, 2, 1, causal=False)
    assert "no causal or masked attention" in plan(encoder, "--mesh tp=1 --kv-cache 64", 2)
    assert "training keeps no" in plan(encoder, "--mesh tp=1 --kv-cache 64 --train", 2)


def test_the_page_folds_the_last_layer_with_those_like_it():
    page = html_report(make_plan(decoder(4, 1, 8, 2, 1), Mesh(tp=1), train=True))
    assert re.findall(r">(layers\.[\d-]+)</span>", page) == ["layers.0", "layers.1-3"]


def test_the_peak_has_the_optimizers_step():
    graph, weights = Stack(layers=2).graph(batch=1, seq=1), 2 * 8 * 1024 * 1024 * 2
    adam, sgd = (make_plan(graph, Mesh(x=1), train=True, optimizer=o) for o in ("adamw", "sgd"))
    assert adam.memory.peak < 4.1 * weights
    assert "160 MiB  in the optimizer's step" in text_report(adam)
    assert "it needs 1 B more" in text_report(adam, device_memory=5 * weights - 1)
    assert "optimizer's step" not in text_report(sgd)
    estimate = Estimator(graph).estimate(H100, Mesh(x=1), job=Job(precision="bf16"))
    assert estimate.peak_bytes == pytest.approx(5 * weights + estimate.trainer.workspace, rel=0.01)


def test_an_axis_that_leaves_its_node_is_slower_or_is_pointed_out(plan):
    graph = decoder(2, 2, 4096, 64, 16)
    line = "--train --layout tensor-parallel --mesh dp=2,tp=8 --mesh dp=1,tp=16"
    estimator = Estimator(Stack())
    inside, across = (
        estimator.estimate(H100, mesh, TENSOR, Job(batch=64, seq=4096))
        for mesh in (Mesh(dp=2, tp=8), Mesh(dp=1, tp=16))
    )
    assert across.step_seconds > inside.step_seconds
    with open("heads.yaml", "w", encoding="utf-8") as file:
        file.write('version: 1\nparameters: {"*.{q,k,v}": [null, tp], "*.o": [tp, null]}')
    line = line.replace("tensor-parallel", "heads.yaml")
    for device, note in ("", "tp spans 16 devices"), ("--device h100-sxm", "tp spans 2 nodes"):
        assert "tp spans" not in plan(graph, f"{line} {device}")
        text = plan(graph, f"{line} {device} --bandwidth tp=450GB/s")
        assert text.count("tp spans") == 1
        assert note in text.partition("Warnings on dp=1,tp=16")[2]


@pytest.mark.parametrize("train", [False, True])
def test_the_tensors_add_up_to_the_plans_memory(train):
    for made in (
        planned(train=train, optimizer="sgd"),
        make_plan(decoder(5, 2, 16, 4, 2), Mesh(tp=2), HEADS, train=train),
    ):
        held = held_bytes(allocations_of(made), len(made.steps))
        assert [size + made.memory.optimizer for size in held] == list(made.memory.timeline)
        footprint = Footprint(made)
        assert sum(group.bytes for group in held_at_peak(footprint)) == footprint.peak


def test_why_peak_lists_the_largest_tensors_by_group(plan):
    graph = Stack(layers=4).graph(batch=64)
    for device in "", "--device h100-sxm":
        text = plan(graph, f"--train --mesh dp=1 {device} --why peak")
        assert re.match(r"The peak is .* each [\d.]+ GiB activations [\d.]+ GiB \d+ 256 MiB", text)
        assert re.search(r"optimizer \d+ MiB 8 \d+ MiB layers\.\*\.{up,down}\.weight", text)
    graph = Graph()
    graph.output(graph.call("relu", graph.input("peak", (2,))))
    assert plan(graph, "--mesh dp=1 --why peak").startswith("peak: f32[2]")


def test_the_page_names_its_layout_parts_gradients_and_merges_equal_rows():
    page = html_report(planned(train=True), layout="mine.yaml")
    assert "under the layout <code>mine.yaml</code>" in page
    assert "</i>gradients<" in page and "</i>activations and temporaries<" in page
    assert re.search(r"layers\.\*\.{(up,down|down,up)}.*?128 KiB in 8 calls", page)
