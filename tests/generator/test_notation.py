"""Rules written in the YAML itself."""

import pickle
import re

import numpy as np
import pytest

from shardwise import Mesh, ShardingError
from shardwise.plan import Graph
from shardwise.sim.reference import integers, reference, sample
from shardwise.verify import assert_verified
from tests.generator.project import entry

MESH = Mesh(dp=2, tp=2)
spec = MESH.parse


def gradient(name, forward, args, output):
    return (
        f"  backward : {name}_grad\n- backward_op : {name}_grad\n"
        f"  forward : {name} {forward}\n  args : {args}\n  output : {output}\n"
    )


LINEAR = entry(
    "linear",
    "(Tensor x, Tensor w, Tensor b)",
    rule="... k, k n, n -> ... n; sum k; plus b; linear x; linear w",
    more="optional : b",
) + gradient(
    "linear",
    "(Tensor input, Tensor w, Tensor b) -> Tensor(y)",
    "(Tensor input, Tensor w, Tensor y_grad)",
    "Tensor(input_grad), Tensor(w_grad), Tensor(b_grad)",
)
HEADS = entry("heads", "(Tensor x, int h)", rule="b (h d) -> b h d; linear x") + gradient(
    "heads", "(Tensor x, int h) -> Tensor(out)", "(Tensor out_grad)", "Tensor(x_grad)"
)
PEAK = entry("peak", rule="b n -> b; max n") + gradient(
    "peak", "(Tensor x) -> Tensor(out)", "(Tensor x, Tensor out, Tensor out_grad)", "Tensor(x_grad)"
)
TOP = entry(
    "top",
    "(Tensor x, int k)",
    "Tensor(out), Tensor(at)",
    "... n -> ... k, ... k; whole n; dtype at i64",
)
OTHERS = (
    entry("add", "(Tensor x, Tensor y)", rule="..., ... -> ...; linear x y")
    + entry("total", rule="... -> (); sum ...")
    + entry("pairs", rule="n 1 (d 2) -> n d; whole d")
)
ALL = LINEAR + HEADS + PEAK + TOP + OTHERS


@pytest.fixture
def ops(project):
    assert project.generate(ALL).with_default == ()
    return project.load("ops")


def test_forward(ops):
    result = ops.linear(spec("[8@dp, 3, 4@tp]"), spec("[4, 6]"), spec("[6]"))
    assert tuple(result.inputs) == (spec("[8@dp, 3, 4@tp]"), spec("[4@tp, 6]"), spec("[6]{tp}"))
    assert result.outputs.out == spec("[8@dp, 3, 6]{tp}")
    assert ops.linear(spec("[4]{dp}"), spec("[4, ?]")).outputs.out == spec("[?]{dp}")
    assert ops.peak(spec("[4@dp, 6@tp]")).outputs.out == spec("[4@dp]{tp:max}")
    assert ops.total(spec("[4@dp, 6@tp]")).outputs.out == spec("[]{dp, tp}")
    assert ops.pairs(spec("[4@dp, 1, 6@tp]")).outputs.out == spec("[4@dp, 3]")
    top = ops.top(spec("[4@dp, 6@tp]"), k=2)
    assert tuple(top.outputs) == (spec("[4@dp, 2]"), spec("i64[4@dp, 2]"))


def test_batch_axes_broadcast(ops):
    result = ops.add(spec("[4@dp, 1]{tp}"), spec("[6]{tp}"))
    assert result.outputs.out == spec("[4@dp, 6]{tp}")
    assert ops.add(spec("[4]{tp}"), spec("[4]")).outputs.out == spec("[4]")


def test_attribute_that_sizes_a_factor_is_made_local(ops):
    result = ops.heads(spec("[2, 12@tp]"), h=4)
    assert result.outputs.out == spec("[2, 4@tp, 3]")
    assert result.local().attributes == {"h": 2}


def test_reverse(ops, project):
    result = project.load("reverse").linear(
        spec("[8, 4]"), spec("[4, 6]"), out=spec("[8@dp, 6@tp]")
    )
    assert (result.inputs.x, result.inputs.w) == (spec("[8@dp, 4]"), spec("[4, 6@tp]"))


def test_gradients_come_from_the_forward_notation(ops):
    result = ops.linear_grad(spec("[8@dp, 4@tp]"), spec("[4@tp, 6]"), spec("[8@dp, 6]"))
    assert tuple(result.outputs) == (spec("[8@dp, 4@tp]"), spec("[4@tp, 6]{dp}"), spec("[6]{dp}"))
    assert ops.heads_grad(spec("bf16[2, 4@tp, 3]")).outputs.x_grad == spec("bf16[2, 12@tp]")
    peak = ops.peak_grad(spec("[4@dp, 6@tp]"), spec("[4@dp]"), spec("[4@dp]"))
    assert peak.outputs.x_grad == spec("[4@dp, 6]")  # a tie may span devices


def test_results_pickle(ops):
    for result in (ops.heads(spec("[2, 12@tp]"), 4), ops.heads_grad(spec("[2, 4@tp, 3]"))):
        assert pickle.loads(pickle.dumps(result)).explain() == result.explain()


def test_bad_calls(ops):
    for call, words in [
        (
            lambda: ops.linear(spec("[8, 4]"), spec("[5, 6]")),
            "linear: w .* 5 at k, but that must be 4",
        ),
        (lambda: ops.peak(spec("[8]")), "peak: x .* must have rank 2"),
        (lambda: ops.heads(spec("[2, 10]"), 4), r"10 at \(h d\), but that must be a multiple of 4"),
        (lambda: ops.heads(spec("[2, 10]"), -4), "h is -4"),
        (lambda: ops.add(spec("[2]"), spec("[3]")), "do not broadcast"),
        (lambda: ops.pairs(spec("[4, 2, 6]")), "must be 1"),
    ]:
        with pytest.raises(ShardingError, match=words):
            call()


@pytest.mark.parametrize(
    ("rule", "at", "words"),
    [
        ("m k -> m", "m k", "the op's inputs are (x, y)"),
        ("m k, k -> m", "k, k", "Add `; sum k`"),
        ("m k, k -> m k n", "n", "the size of n"),
        ("(m k), (k m) -> m k", "m k)", "the size of m"),
        ("k k, k -> k", "k, k", "twice"),
        ("m k, k -> ; sum k", ";", "A scalar is written ()"),
        ("m k, k -> m; summ k", "summ", "Did you mean 'sum'?"),
        ("m k, k -> m; sum j", "j", "one of: m, k"),
        ("m k, k -> m; sum k; linear z", "z", "one of: x, y"),
        ("m k, k -> m; sum k; dtype out int65", "int65", "'int64'?"),
        ("m k, k => m", "=>", "expected a factor"),
    ],
)
def test_faulty_notation_is_pointed_at(project, rule, at, words):
    message = project.errors(entry(args="(Tensor x, Tensor y)", rule=rule), lenient=True)
    assert message.startswith(f"ops.yaml:5:{17 + rule.index(at)}: error: ")
    assert words in message


def test_what_notation_cannot_serve(project):
    blind = PEAK.replace("(Tensor x, Tensor out, ", "(")
    assert "Add x to its args" in project.errors(blind)
    assert "forward op only" in project.errors(PEAK + "  infer_meta :\n    spmd_rule : n -> n\n")


def test_notation_is_sound_by_computation(project):
    renamed = re.sub(r"\b(linear|heads|peak)(?=_grad| \(|\n)", r"noted_\1", LINEAR + HEADS + PEAK)
    project.generate(renamed)

    @reference("noted_linear", samples=[sample((3, 4), (4, 2), (2,)), sample((5,), (5, 4))])
    def linear(x, w, b):
        return x @ w + (0 if b is None else b)

    @reference("noted_linear_grad")
    def linear_grad(input, w, y_grad):
        batch = list(range(input.ndim - 1))
        return y_grad @ w.T, np.tensordot(input, y_grad, (batch, batch)), y_grad.sum(tuple(batch))

    @reference("noted_heads", samples=[sample((2, 12), h=4)])
    def heads(x, h):
        return x.reshape(len(x), h, x.shape[1] // h if h else 3)

    @reference("noted_heads_grad")
    def heads_grad(out_grad):
        return out_grad.reshape(len(out_grad), out_grad.shape[1] * out_grad.shape[2])

    @reference("noted_peak", samples=[sample((3, 4))], values={"x": integers(0, 2, "float32")})
    def peak(x):
        return x.max(1, initial=-np.inf)

    @reference("noted_peak_grad")
    def peak_grad(x, out, out_grad):
        ties = x == out[:, None]
        return ties * (out_grad / ties.sum(1))[:, None]

    assert_verified(*project.load("registry").OPS)


def test_a_graph_takes_the_generated_module(ops, project):
    graph = Graph(registry=project.load("registry"))
    assert graph.call("peak", graph.input("x", (4, 6))).shape == (4,)
    graph.save(project.root / "graph.json")
    loaded = Graph.load(project.root / "graph.json", registry=project.load("registry"))
    assert [node.op for node in loaded.nodes] == ["peak"]
    with pytest.raises(TypeError, match="from my_package import registry"):
        Graph(registry=ops)
