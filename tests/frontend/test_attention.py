"""Attention is imported as one op, without the masks and the heads that it can do without."""

from math import inf

import pytest

torch = pytest.importorskip("torch")

from torch.nn.functional import scaled_dot_product_attention as attend  # noqa: E402

from shardwise.frontend import from_config, from_module  # noqa: E402
from shardwise.frontend.attention import _is_our_op  # noqa: E402
from shardwise.frontend.huggingface import build_model  # noqa: E402
from tests.frontend.agreement import Function, assert_agrees  # noqa: E402

OPS = "scaled_dot_product_attention", "general_attention"


def attentions(graph):
    """Of each: `causal`, `window`, `first_query`, the mask's shape and the key heads."""
    return [
        (
            *(node.attributes[name] for name in ("causal", "window", "first_query")),
            node.inputs["attn_mask"] and graph.values[node.inputs["attn_mask"]].shape,
            graph.values[node.inputs["k"]].shape[1],
        )
        for node in graph.nodes
        if node.op in OPS
    ]


def added(seen, penalty):
    return torch.where(seen, torch.zeros((), dtype=torch.float64), penalty)


def masks(padding):
    """Masks of 5 queries and 7 keys, each with what it is imported as."""
    query, key, ones = torch.arange(5)[:, None], torch.arange(7), torch.ones(5, 7, dtype=torch.bool)
    hidden, dense = torch.full((5, 7), -inf, dtype=torch.float64), (1, 1, 5, 7)
    least = torch.finfo(torch.float64).min
    looked_up = padding[torch.arange(2)[:, None, None, None], key]
    return [
        (key <= query, (True, 0, 0, None)),
        (query + 2 >= key, (True, 0, 2, None)),
        (key < query, (True, 0, -1, None)),  # the first query sees nothing
        ((key <= query) & (key > query - 3), (True, 3, 0, None)),
        ((query - key).abs() <= 2, (False, 3, 0, None)),
        ((query + 2 - key).abs() < 2, (True, 3, 3, None)),
        (key >= query, (True, 8, 7, None)),
        (ones.tril(1).expand(2, 1, 5, 7), (True, 0, 1, None)),
        (ones.tril(1) & ones.triu(-1), (False, 2, 0, None)),
        (hidden.triu(1), (True, 0, 0, None)),
        ((key <= query) & looked_up, (True, 0, 0, (2, 1, 1, 7))),
        (ones, (False, 0, 0, None)),
        (query >= 0, (False, 0, 0, None)),
        (query >= 1, (False, 0, 0, (1, 1, 5, 1))),
        (ones.long().cumsum(1) * ones - 1 <= query, (True, 0, 0, None)),
        ((key // 2 == query // 2) & (key <= query), (True, 0, 0, None)),
        (looked_up.long() == query // 3, (False, 0, 0, None)),
        (added(key <= query, least), (True, 0, 0, None)),
        (added(key < query, -inf), (True, 0, -1, None)),
        # These are no bands.
        (key <= 2 * query, (False, 0, 0, dense)),
        (key + query <= 4, (False, 0, 0, dense)),
        ((key <= query) | (key == 6), (False, 0, 0, dense)),
        ((key < query) & (key > query), (False, 0, 0, dense)),
        ((query - key).abs() >= 2, (False, 0, 0, dense)),
        (ones.tril().double(), (False, 0, 0, dense)),  # it is added
        (added(key < query, least), (False, 0, 0, dense)),  # the first query sees all alike
        (added(looked_up & (key <= query), least), (False, 0, 0, (2, 1, 5, 7))),
        (added(key <= query, -3.0), (False, 0, 0, dense)),
    ]


def test_a_mask_that_is_a_band_becomes_attributes():
    def function(q, k, padding):
        return [attend(q, k, k.cos(), mask) for mask, _ in masks(padding)]

    q, k = (torch.randn(2, 2, n, 3, dtype=torch.float64, requires_grad=True) for n in (5, 7))
    padding = torch.arange(7) >= torch.tensor([[0], [2]])
    graph = assert_agrees(Function(function), (q, k, padding)).graph
    assert [found[:4] for found in attentions(graph)] == [kept for _, kept in masks(padding)]


def test_repeated_heads_are_shared_again():
    def function(q, k):
        copies = k[:, :, None].expand(2, 2, 3, 4, 3).reshape(q.shape)
        ways = copies, k.repeat_interleave(3, 1), k.repeat(1, 3, 1, 1)  # the last is no grouping
        return [*(attend(q, x, x) for x in ways), attend(q, copies, q), attend(q, k[:, :1], q)]

    q, k = (torch.randn(2, n, 4, 3, dtype=torch.float64, requires_grad=True) for n in (6, 2))
    graph = assert_agrees(Function(function), (q, k)).graph
    assert [found[4] for found in attentions(graph)] == [2, 2, 6, 6, 6]


def language_model(model_type, **options):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 16, "num_hidden_layers": 2, "vocab_size": 96}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
    config = transformers.AutoConfig.for_model(model_type, **sizes, **options)
    torch.manual_seed(0)
    model = build_model(config, dtype="float64", train=True)
    model.config._experts_implementation = "eager"  # the others lack float64
    return model


WINDOWS = [(True, 4, 0, None, 2), (True, 0, 0, None, 2)]


@pytest.mark.parametrize(
    ("model_type", "options", "expected"),
    [
        ("llama", {}, 2 * [(True, 0, 0, None, 2)]),
        ("gemma2", {"sliding_window": 4, "attn_logit_softcapping": 0.01}, WINDOWS),
        ("gpt_oss", {"sliding_window": 4, "num_local_experts": 4}, WINDOWS),
    ],
)
def test_packed_language_models_have_no_tensor_of_queries_by_keys(model_type, options, expected):
    model, positions = language_model(model_type, **options), torch.arange(26).view(2, 13) % 9
    inputs = {"input_ids": positions + 3, "position_ids": positions, "labels": positions}
    graph = assert_agrees(model, (), inputs, tolerance=1e-5).graph
    assert attentions(graph) == expected
    assert [value.name for value in graph.values.values() if value.shape.count(13) > 1] == []


def test_dropout_stays_inside_the_op():
    graph = from_config(
        pytest.importorskip("transformers").GPT2Config(n_layer=1), seq=13, train=True
    )
    assert attentions(graph) == [(True, 0, 0, None, 12)]
    assert {node.op for node in graph.nodes}.isdisjoint({"general_attention", "softmax"})
    assert [value.name for value in graph.values.values() if value.shape.count(13) > 1] == []


def test_attention_that_is_not_quite_ours_is_traced_as_it_is():
    gemma = pytest.importorskip("transformers.models.gemma2.modeling_gemma2")
    eager, options = gemma.eager_attention_forward, {"scaling": 0.3, "softcap": 50.0, "window": 3}
    assert _is_our_op(eager, options)
    assert not _is_our_op(lambda *args, **given: eager(*args, **given | {"softcap": 49}), options)
    assert not _is_our_op(lambda *args, window, **given: window and eager(*args, **given), options)


def test_variable_length_attention_is_packed_or_paged():
    from torch.nn.attention.varlen import varlen_attn

    def function(q, k, cache, bounds, lengths, table):
        packed, paged = (q, k, k, bounds, bounds, 5, 5), (q, cache, cache, bounds, None, 5, 8)
        pages = {"seqused_k": lengths, "block_table": table}
        return [
            *(varlen_attn(*packed, window_size=w, enable_gqa=True) for w in windows),
            varlen_attn(*paged, window_size=(-1, 0), enable_gqa=True, **pages),
        ]

    windows = (-1, -1), (-1, 0), (3, 0), (2, 2), (1, 2)
    floats = [torch.ones(shape) for shape in [(8, 4, 16), (8, 2, 16), (6, 4, 2, 16)]]
    integers = [torch.ones(shape, dtype=torch.int32) for shape in [(3,), (2,), (2, 2)]]
    nodes = from_module(Function(function), (*floats, *integers)).nodes
    assert [(n.op, n.attributes.get("causal"), n.attributes.get("window")) for n in nodes] == [
        ("packed_attention", False, 0),
        ("packed_attention", True, 0),
        ("packed_attention", True, 4),
        ("packed_attention", False, 3),
        ("torch_attn._varlen_attn.default", None, None),
        ("paged_attention", True, 0),
    ]
