"""Tracing equal layers once gives the graph that a full trace gives."""

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")

from torch import nn  # noqa: E402

from shardwise.frontend import from_module  # noqa: E402
from shardwise.frontend.folding.folded import Folded, Replay  # noqa: E402
from shardwise.frontend.huggingface import build_model, example_inputs  # noqa: E402
from shardwise.frontend.symbolic.tracing import Example, trace_fixed  # noqa: E402
from tests.frontend.models import contents, deep_config  # noqa: E402


def repeated_modules(make):
    """The modules that were not traced, once the graph is known to be that of a full trace."""

    def example():
        with torch.device("meta"):
            return Example(*make())

    folded, graph = trace_fixed(example(), example)
    model, inputs = example()
    assert contents(graph) == contents(from_module(model, (), inputs))
    steps = folded.steps if isinstance(folded, Folded) else ()
    return [step.module for step in steps if isinstance(step, Replay)]


@pytest.mark.parametrize(
    ("name", "train", "repeated"),
    [
        ("llama", True, "1 2"),
        ("bert", False, "1 2"),
        ("t5", True, "2 2 2"),  # the first blocks make the position bias, and share a part
        ("resnet", True, "2"),  # changes its buffers
        ("alternating windows", True, "2 3"),
        ("dense then sparse", True, "1 3"),
        ("per-layer scales", True, ""),
    ],
)
def test_an_architecture_folds_where_its_layers_are_equal(name, train, repeated):
    def make():
        model = build_model(deep_config(name), train=train)
        seq = None if name == "resnet" else 6
        return model, example_inputs(model, batch=2, seq=seq, labels=train)

    assert " ".join(path.rpartition(".")[2] for path in repeated_modules(make)) == repeated


class Layer(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.linear, self.step, self.scale = nn.Linear(4, 4), step, 2
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x, shared):
        return self.step(self, x, shared)


class Stack(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.layers = nn.ModuleList(Layer(step) for _ in range(4))

    def forward(self, x):
        shared = {"count": 0}
        for layer in self.layers:
            x = layer(x, shared)
        return x + shared.get("kept", 0)


def scaled(layer, x, shared):
    return layer.linear(x) * layer.scale


def counts(layer, x, shared):
    shared["count"] += 1
    return layer.linear(x) * shared["count"]


def keeps_a_tensor(layer, x, shared):
    shared["kept"] = layer.linear(x)
    return shared["kept"].relu()


def changes_its_buffer(layer, x, shared):
    layer.total += x.detach().sum(0)
    return layer.linear(x)


def changes_its_input(layer, x, shared):
    return layer.linear(x.mul_(2)) if x.requires_grad else layer.linear(x)


def makes_a_constant(layer, x, shared):
    return layer.linear(x) * torch.tensor([1.0, 2, 3, 4], device="cpu").to(x.device)


def tie(model):
    model.layers[2].linear.weight = model.layers[1].linear.weight


def hook(model):
    model.layers[2].linear.register_forward_hook(lambda module, given, result: result.tanh())


@pytest.mark.parametrize(
    ("step", "change", "repeated"),
    [
        # The first layer's input has no gradient, so the second is the first to be repeated.
        (scaled, None, [2, 3]),
        (scaled, lambda model: setattr(model.layers[2], "scale", 2.0), [3]),
        (scaled, lambda model: setattr(model.layers[2], "unread", 1), [2, 3]),
        (scaled, lambda model: model.layers[2].requires_grad_(False), [3]),
        (scaled, tie, [2]),
        (scaled, hook, [3]),
        (counts, None, []),
        (keeps_a_tensor, None, []),
        (changes_its_buffer, None, []),
        (changes_its_input, None, [2, 3]),
        (makes_a_constant, None, []),
    ],
)
def test_a_layer_that_may_differ_is_traced(step, change, repeated):
    def make():
        model = Stack(step)
        if change:
            change(model)
        return model, {"x": torch.empty(3, 4)}

    assert repeated_modules(make) == [f"layers.{at}" for at in repeated]


def test_layers_that_count_their_calls_elsewhere_are_traced():
    def make():
        calls = []

        def step(layer, x, shared):
            calls.append(None)
            return layer.linear(x) * len(calls)

        return Stack(step), {"x": torch.empty(3, 4)}

    assert repeated_modules(make) == []


@pytest.mark.parametrize(
    ("scale", "repeated"),
    [
        (lambda index: 2, [2, 3]),
        (lambda index: len([index + 1]), [2, 3]),
        (lambda index: 1 / (index + 1), []),
        (lambda index: [1, 2, 3, 4][index], []),
        (lambda index: 3 if index == 2 else 2, []),
        (lambda index: isinstance(index, int), []),
    ],
)
def test_an_index_that_is_only_handed_on_makes_no_difference(scale, repeated):
    def make():
        model = Stack(lambda layer, x, shared: layer.linear(x) * scale(layer.layer_idx))
        for index, layer in enumerate(model.layers):
            layer.layer_idx = index
        return model, {"x": torch.empty(3, 4)}

    assert repeated_modules(make) == [f"layers.{at}" for at in repeated]
