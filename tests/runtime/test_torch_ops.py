"""An op with a `torch_op` is imported, planned, simulated, run and verified as PyTorch has it."""

import json
import pickle
from functools import cache

import numpy as np
import pytest

from shardwise import Mesh, ShardingError
from shardwise.cli import main
from shardwise.cli.importing import load_registry
from shardwise.engine import Description, Op, Out, Registry, Tensor, free, reduced, rule
from shardwise.engine.notation import notation_op
from shardwise.plan import Graph, Layout, Plan, make_plan
from shardwise.schema import Argument, Output, Schema
from shardwise.sim.plans import simulate
from shardwise.sim.reference import REFERENCES, is_built_in
from shardwise.verify import verify_ops
from shardwise.verify.reference import sample, torch_samples

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402

from shardwise.frontend import from_config, from_exported, from_module  # noqa: E402
from shardwise.torch import parallelize  # noqa: E402
from tests.runtime import own_ops  # noqa: E402
from tests.runtime.ranks import assert_close, gradients, on_ranks  # noqa: E402

own, fused, TP = torch.ops.own, torch.ops.fused, Mesh(tp=2)
LABELS = torch.tensor([0, 3, -100, 2, 1])

# The op that each becomes, what a module computes, and the shapes of its parameters.
CALLS = {
    "outer": (torch.outer, [(5,), (4,)]),
    "custom_sum": (lambda x: x.sum(-1, keepdim=True), [(3, 5)]),
    "average": (lambda x: x.mean((0, 2)), [(4, 3, 6)]),
    "affine": (own.affine, [(3, 5), (5, 4), (4,)]),
    "heads": (lambda x: own.heads(x, 6, 2, device=2.0), [(3, 12)]),
    "peak": (own.peak, [(3, 6), (6,)]),
    "twice": (
        lambda x, s: (lambda a, b, c: a + (b * c)[:, None])(*own.twice(x, s)),
        [(3, 4), (3,)],
    ),
    "scale_each": (lambda x, y, s: torch.mm(*own.scale_each([x, y], s)), [(3, 4), (4, 2), ()]),
    "gated": (own.gated, [(4,), (4,)]),
    "add_rms_norm": (lambda *x: torch.mul(*fused.add_rms_norm(*x)), [(5, 4), (5, 4), (4,)]),
    "custom_scaled_matmul": (fused.scaled_matmul, [(3, 256), (200, 256), (3, 2), (2, 2), (200,)]),
    "linear_cross_entropy": (lambda *x: fused.linear_cross_entropy(*x, LABELS), [(5, 3), (4, 3)]),
    "selective_scan": (
        lambda *x: fused.selective_scan(*x)[0],
        [(2, 3, 5), (2, 3, 5), (5, 4), (2, 3, 4), (2, 3, 4)],
    ),
}


class Calling(nn.Module):
    def __init__(self, function, shapes):
        super().__init__()
        self.function = function
        self.p = nn.ParameterList(torch.randn(shape, dtype=torch.float64) / 2 for shape in shapes)

    def forward(self):
        return self.function(*self.p)


def layouts(shapes):
    """Each axis of each parameter in turn is sharded."""
    for at, shape in enumerate(shapes):
        for axis in range(len(shape)):
            yield Layout(parameters={f"p.{at}": [*[None] * axis, "tp", ...]})


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    return str(own_ops.write_package(tmp_path_factory.mktemp("own")))


@pytest.fixture
def registry(package, monkeypatch):
    registry = cached_registry(package)
    # References go by an op's name, and other tests give theirs to ops of the same names.
    for name in registry.names():
        if name in REFERENCES and not is_built_in(REFERENCES[name].function):
            monkeypatch.delitem(REFERENCES, name)
    return registry


cached_registry = cache(load_registry)


def ops_of(graph):
    return [node.op for node in graph.nodes]


@pytest.mark.parametrize("name", CALLS)
def test_a_simulation_gives_pytorchs_values_and_gradients(registry, name):
    torch.manual_seed(0)
    model = Calling(*CALLS[name])
    graph = from_module(model, registry=registry)
    assert name in ops_of(graph) and not any(node.is_opaque for node in graph.nodes)
    seed = torch.randn_like(output := model())
    output.backward(seed)
    arrays = {key: x.detach().numpy() for key, x in model.named_parameters()}
    is_sharded = False
    for mesh in TP, Mesh(tp=3):
        for layout in layouts(CALLS[name][1]):
            plan = make_plan(graph, mesh, layout, train=True)
            outcome = simulate(plan, arrays, {"output": seed.numpy()})
            np.testing.assert_allclose(outcome.outputs["output"], output.detach(), atol=1e-10)
            for key, expected in gradients(model).items():
                np.testing.assert_allclose(outcome.gradients[key], expected, atol=1e-10)
            [step] = [step for step in plan.steps if getattr(step, "op", None) == name]
            is_sharded |= "@tp" in str(step.result.inputs)
    assert is_sharded


def ranks_give_pytorchs_values(registry, name, parameter, axis):
    model = Calling(*CALLS[name])
    layout = Layout(parameters={f"p.{parameter}": [*[None] * axis, "tp", ...]})
    parallel = parallelize(model, (), TP, layout, registry=registry)
    outputs = [module() for module in (parallel, model)]
    for output in outputs:
        output.sin().sum().backward()
    assert_close({"output": outputs[0]}, {"output": outputs[1]})
    assert_close(gradients(parallel), gradients(model))
    [step] = [step for step in parallel.plan.steps if getattr(step, "op", None) == name]
    assert "@tp" in str(step.result.inputs)


@pytest.mark.parametrize(
    "case",
    [
        ("custom_sum", 0, 1),
        ("affine", 1, 0),  # the bias counts once
        ("heads", 0, 1),  # each rank has its own count
        ("twice", 0, 1),
        ("scale_each", 0, 0),
        ("custom_scaled_matmul", 1, 1),
        ("selective_scan", 2, 1),
    ],
    ids=lambda case: case[0],
)
def test_on_ranks(registry, case):
    on_ranks(2, ranks_give_pytorchs_values, registry, *case)


def backward_ops(plan):
    return [step.op for step in plan.steps if step.phase == "backward" and hasattr(step, "op")]


def test_a_declared_backward_operator_runs_where_it_gives_every_gradient(registry):
    model = Calling(*CALLS["gated"])
    assert backward_ops(make_plan(from_module(model, registry=registry), TP, train=True)) == [
        "gated_autograd"
    ]
    model.p[1].requires_grad_(False)
    plan = make_plan(from_module(model, registry=registry), TP, train=True)
    assert backward_ops(plan) == ["gated_grad"]


def test_autograd_keeps_the_inputs_and_a_declared_backward_what_it_takes(registry):
    def kept(function):
        model = Calling(lambda *p: function(*[x + 1 for x in p]), [(5, 4), (5, 4), (4,)])
        plan = make_plan(from_module(model, registry=registry), TP, train=True)
        [step] = [
            s for s in plan.steps if getattr(s, "op", "") in ("add_rms_norm_grad", "peak_grad")
        ]
        return {name for name in step.inputs.keys() - step.unread if not name.endswith("_grad")}

    assert kept(lambda x, residual, w: fused.add_rms_norm(x, residual, w)[0]) == {
        "summed",
        "weight",
    }
    assert kept(lambda x, _, w: own.peak(x, w)) == {"x", "w"}


def test_a_call_that_the_op_does_not_cover_gets_the_built_in_op(registry):
    model = Calling(lambda x: x.sum(0) + x.sum((0, 1)) + x.sum(1, dtype=torch.float32), [(3, 3)])
    sums = [op for op in ops_of(from_module(model, registry=registry)) if "sum" in op]
    assert sums == ["custom_sum", "sum", "sum"]


def declared(args, torch_op, notation="m, n -> m n", outputs=("out",), name="mine"):
    args = [Argument(*reversed(each.rstrip("?").split()), optional="?" in each) for each in args]
    schema = Schema(name, tuple(args), tuple(map(Output, outputs)), torch_op=torch_op)
    return notation_op(schema, notation) if notation else Op(schema)


X, Y = "Tensor x", "Tensor y"


@pytest.mark.parametrize(
    ("op", "cause"),
    [
        (declared([X], "aten::outer", "m -> m"), "the YAML lacks vec2, which has no default"),
        (declared([X, Y, "int n"], "aten::outer"), "it has no argument for n"),
        (declared([X, "int y"], "aten::outer", "m -> m"), "y is int in the YAML, but Tensor"),
        (declared(["Tensor vec2", Y], "aten::outer"), "has vec2 in the place of self"),
        (declared([X, "Tensor y?"], "aten::outer", None), "y is optional in the YAML"),
        (declared([X, Y], "aten::outer", None, ("a", "b")), "1 outputs, but the YAML declares 2"),
    ],
)
def test_a_signature_that_differs_is_an_error(op, cause):
    with pytest.raises(
        ShardingError, match=f"mine does not match its torch_op aten::outer.*{cause}"
    ):
        from_exported(outer_program(), registry=Registry([op]))


@cache
def outer_program():
    return torch.export.export(Calling(*CALLS["outer"]), ())


@pytest.mark.parametrize(
    ("op", "cause"),
    [
        (declared([X, Y], "aten::outr"), "no operator aten::outr. Did you mean 'aten::outer'?"),
        (declared([X, Y], "nobody::outer"), "give --import MODULE"),
        (declared([X, Y], "aten::mul"), "overloads are aten::mul.Tensor, "),
        (declared([X, Y], "aten::outer.Tensor"), "name one of aten::outer, aten::outer.out"),
        (declared([X, Y], "aten::mul_.Tensor"), "it changes self in place"),
        (declared([X], "own::jitter", "a* -> a*"), "own::jitter draws random numbers"),
        (declared([X, Y], "own::peak", "m n, n -> m; sum n"), "elements differ"),
    ],
)
def test_verify_names_the_cause(op, cause):
    assert cause in verify_ops([op]).faults[0].message


@pytest.mark.parametrize(
    ("op", "cause"),
    [
        (declared([X], "own::tagged", "a* -> a*"), "it draws random numbers"),
        (declared([X], "own::tagged", None), "mine has no spmd_rule"),
        (declared([X], "own::no_formula", "a* -> a*; dtype out int64"), "but PyTorch float64[4]"),
    ],
)
def test_a_call_that_cannot_be_sharded_runs_whole_and_says_why(op, cause):
    function = getattr(own, op.schema.torch_op.removeprefix("own::"))
    [node] = from_module(Calling(function, [(4,)]), registry=Registry([op])).nodes
    assert node.is_opaque and cause in node.attributes["reason"]


def test_autocast_casts_the_inputs_of_an_operator_that_asks_for_it():
    model = Calling(torch.autocast("cpu")(lambda x, y: own.narrow(x, y.half())), [(4,), (4,)])
    registry = Registry([declared([X, Y], "own::narrow", "a, a -> a")])
    graph = from_module(model.float(), registry=registry)
    read = [graph.values[name].dtype for name in graph.nodes[-1].inputs.values()]
    assert (ops_of(graph)[-1], read) == ("mine", ["bfloat16", "bfloat16"])


@pytest.mark.parametrize("dtype", [None, torch.float32])
def test_a_dtype_may_be_given_or_left_out(dtype):
    model = Calling(lambda x: x.cumsum(1, dtype=dtype), [(2, 3)])
    notation = "a* n[axis] b* -> a* n b*; whole n; dtype out dtype"
    registry = Registry([declared([X, "int axis", "DataType dtype"], "aten::cumsum", notation)])
    plan = make_plan(from_module(model, registry=registry), TP, train=True)
    assert backward_ops(plan) == ["mine_grad"]
    assert simulate(plan, {"p.0": np.ones((2, 3))}).gradients["p.0"].tolist() == [[3, 2, 1]] * 2


def test_an_op_that_hides_a_built_in_one_is_not_taken_for_it():
    hiding = declared([X, Y], None, "m, m -> m", name="sin")
    [node] = from_module(Calling(torch.sin, [(4,)]), registry=Registry([hiding])).nodes
    assert node.is_opaque and "the registry's op hides" in node.attributes["reason"]


def a_random_operator_is_refused(registry):
    parallel = parallelize(Calling(own.jitter, [(4,)]), (), TP, registry=registry)
    with pytest.raises(ShardingError, match="own::jitter draws random numbers"):
        parallel()


def test_a_random_operator_is_refused(registry):
    on_ranks(2, a_random_operator_is_refused, registry)


def test_verify_takes_values_and_gradients_from_pytorch(registry):
    names = ["average", "single_grad", "no_formula_grad"]
    report = verify_ops(map(registry.get, names))
    assert not report.faults and [op.simulated > 0 for op in report.ops] == [True, True, False]
    assert "autograd has no formula for own::no_formula" in report.ops[2].notes[0]


@rule("Peak")
def peak(x: Tensor, w: Tensor) -> Description:
    rows, columns = free(x.shape[0]), reduced(x.shape[1], "max")
    return Description({x: [rows, columns], w: [columns]}, [Out([rows])])


@rule("Twice", outputs="out grown sign")
def twice(x: Tensor, scale: Tensor) -> Description:
    rows, columns = x.factors()
    outputs = [Out([rows, columns]), Out([rows]), Out([rows], "int64")]
    return Description({x: [rows, columns], scale: [rows]}, outputs)


@pytest.mark.parametrize(("kernel", "shapes"), [(peak, [(2, 4), (4,)]), (twice, [(2, 4), (2,)])])
def test_a_rule_in_python_that_says_nothing_of_gradients_has_sound_ones(kernel, shapes):
    name = f"python_{kernel.attribute}"
    schema = declared([X, Y], f"own::{kernel.attribute}", None, kernel.outputs, name).schema
    torch_samples(name, [sample(*shapes)])
    backward = Registry([Op(schema, name, kernel)]).get(f"{name}_grad")
    report = verify_ops([backward])
    assert not report.faults and report.ops[0].simulated


def test_a_registry_keeps_its_gradients_when_pickled(registry):
    copy = pickle.loads(pickle.dumps(registry))
    assert copy.names() == registry.names()
    assert copy.get("outer").backward is copy.get("outer_grad")
    assert copy.get("gated").autograd is copy.get("gated_autograd")


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.head = nn.Parameter(torch.ones(8)), nn.Parameter(torch.randn(5, 8))
        self.up, self.down = nn.Parameter(torch.randn(8, 6)), nn.Parameter(torch.randn(6, 8))

    def forward(self, x, labels):
        hidden = own.affine(own.affine(x, self.up).tanh(), self.down, self.norm)
        normed, summed = fused.add_rms_norm(hidden, x, self.norm)
        mixed = normed * summed.sum(1, keepdim=True)
        return {"loss": fused.linear_cross_entropy(mixed, self.head, labels)}


def test_the_commands_plan_save_and_run_a_model(package, registry, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    example = torch.randn(4, 8), torch.tensor([0, 1, 2, 3])
    torch.export.save(torch.export.export(Block(), example), "model.pt2")
    (tmp_path / "layout.yaml").write_text(
        "version: 1\nparameters: {up: [null, tp], down: [tp, null]}"
    )
    ours = ["--package", package, "--import", "tests.runtime.own_ops"]
    step = ["--mesh=tp=2", "--layout=layout.yaml", "--train"]
    assert main(["plan", "model.pt2", *step, *ours, "--json=p.json", "--save-graph=g.json"]) == 0
    graph = Graph.load("g.json", registry=registry)
    assert ops_of(graph) == [
        *("affine", "tanh", "affine", "add_rms_norm", "custom_sum", "multiply"),
        "linear_cross_entropy",
    ]
    plan = Plan.load("p.json", registry=registry)
    assert [(each.phase, each.kind) for each in plan.collectives] == [("forward", "all_reduce")]
    arrays = {v.name: np.ones(v.shape) for v in graph.values.values() if v.role != "activation"}
    assert simulate(plan, arrays).outputs["loss"] == pytest.approx(4 * np.log(5))
    assert main(["plan", "p.json"]) == 0
    capsys.readouterr()
    assert main(["plan", "g.json", *step]) == 2
    assert "--package" in capsys.readouterr().err
    assert main(["run", "model.pt2", *step, *ours]) == 0
    assert "4 gradients" in capsys.readouterr().out


def test_a_module_that_fails_to_import_is_named(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "broken_kernels.py").write_text("x = 1\n1 / 0\n")
    assert main(["verify", "abs", "--import", str(tmp_path / "broken_kernels.py")]) == 2
    message = "broken_kernels.py:2: cannot import broken_kernels: ZeroDivisionError"
    assert message in capsys.readouterr().err


def test_a_config_is_imported_with_the_registry_whatever_the_cache_holds(tmp_path):
    pytest.importorskip("transformers")
    config = {"model_type": "gpt2", "n_embd": 8, "n_head": 2, "n_layer": 1, "vocab_size": 11}
    (tmp_path / "config.json").write_text(json.dumps(config))
    registry = Registry([declared([X], "aten::tanh", "a* -> a*")])
    for given in registry, registry, None:
        ops = ops_of(from_config(tmp_path, batch=1, seq=1, cache=True, registry=given))
        assert ("mine" in ops, "tanh" in ops) == (bool(given), not given)
