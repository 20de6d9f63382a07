"""Real architectures import with a rule for every op, and compute what they do in PyTorch."""

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")

from shardwise import Mesh  # noqa: E402
from shardwise.frontend import from_config  # noqa: E402
from shardwise.frontend.huggingface import build_model, example_inputs  # noqa: E402
from shardwise.plan import Layout, make_plan  # noqa: E402
from tests.frontend.agreement import assert_agrees, without_rule  # noqa: E402
from tests.frontend.models import DENSE, small_config  # noqa: E402


def sizes(name):
    return {"batch": 2, "seq": None if name in ("vit", "resnet") else 5}


@pytest.mark.parametrize("name", DENSE)
def test_a_training_step_gives_pytorchs_outputs_gradients_and_buffers(name):
    model = build_model(small_config(name, dropout=False), dtype="float64", train=True)
    inputs = example_inputs(model, labels=True, **sizes(name))
    if "input_ids" in inputs:
        inputs["input_ids"][0, -1] = 0  # BERT's padding
        inputs["labels"][0, 1] = -100
    # The models do their norms and losses in float32, and the references all in float64.
    plan = assert_agrees(model, (), inputs, tolerance=2e-5)
    assert plan.graph.loss == plan.graph.outputs["loss"]
    assert plan.gradients.keys() == dict(model.named_parameters()).keys()


@pytest.mark.parametrize("name", ["gpt2", "resnet"])
def test_inference_gives_pytorchs_outputs(name):
    model = build_model(small_config(name), dtype="float64")
    plan = assert_agrees(model, (), example_inputs(model, **sizes(name)))
    assert "dropout" not in {node.op for node in plan.graph.nodes}
    assert not plan.graph.updates


@pytest.mark.parametrize("name", ["gpt2", "t5"])
def test_training_with_dropout_has_a_rule_for_every_op(name):
    graph = from_config(small_config(name), train=True, dtype="bfloat16", **sizes(name))
    plan = make_plan(graph, Mesh(dp=2), Layout.load("data-parallel"), train=True)
    assert without_rule(graph) == set()
    assert "dropout_grad" in {getattr(step, "op", None) for step in plan.steps}
    assert plan.warnings == ()


def test_gpt2_keeps_its_names_its_tied_head_and_its_batch_axis():
    graph = from_config(small_config("gpt2"), batch=2, seq=5)
    assert graph.aliases == {"lm_head.weight": "transformer.wte.weight"}
    [node] = [node for node in graph.nodes if node.module == "transformer.h.1.attn.c_attn"]
    assert (node.op, node.inputs["weight"]) == ("linear_v2", "transformer.h.1.attn.c_attn.weight")
    assert graph.values[node.name].shape == (2, 5, 96)
    assert graph.metadata["tp_plan"] == {}
