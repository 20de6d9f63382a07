"""Shared key heads, and shards of causal queries."""

import pytest

from shardwise import Mesh, ShardingError, ops

MESH = Mesh(a=2, tp=4)


def attend(q, k, **options):
    return ops.scaled_dot_product_attention(MESH.parse(q), *2 * [MESH.parse(k)], None, **options)


@pytest.mark.parametrize(
    ("heads", "given", "required", "variant"),
    [
        ("32@tp", "2", "2", "located"),
        ("32@tp", "2@tp", "2", "located"),
        ("32@tp", "8", "8@tp", None),
        ("32@(a,tp)", "2", "2@a", "located"),
        ("12@tp", "3", "3", "located"),  # a device's 3 heads lie in two groups of 4
        ("6@tp", "3", "3@tp", None),
    ],
)
def test_queries_stay_where_they_are_however_few_the_key_heads(heads, given, required, variant):
    q = f"[8, {heads}, 64, 128]"
    result = attend(q, f"[8, {given}, 64, 128]")
    assert result.inputs.q == result.outputs.out == MESH.parse(q)
    assert result.inputs.k == MESH.parse(f"[8, {required}, 64, 128]")
    assert result.local(3).variant == variant


def test_the_gradient_of_a_shared_head_is_summed_over_those_that_share_it():
    q, k = MESH.parse("[8, 32@(a,tp), 64, 16]"), MESH.parse("[8, 2@a, 64, 16]")
    lse = MESH.parse("[8, 32@(a,tp), 64]")
    grads = ops.scaled_dot_product_attention_grad(q, k, k, None, q, lse, q).outputs
    assert (grads.q_grad, grads.k_grad) == (q, k.replace(partial="tp"))


def test_a_lost_cut_of_the_key_heads_is_explained():
    explained = attend("[8, 32@tp, 64, 16]", "[8, 2@tp, 64, 16]").explain()
    assert "kv loses tp: kv cannot be sharded inside a group" in explained


@pytest.mark.parametrize(("cuts", "starts"), [("tp", (16,)), ("(4,tp)", (4, 20, 36, 52))])
def test_a_shard_of_causal_queries_is_told_where_it_stands(cuts, starts):
    q = f"[8, 4, 64@{cuts}, 16]"
    result = attend(q, q, causal=True)
    assert (result.inputs.q, result.inputs.k.is_replicated) == (MESH.parse(q), True)
    assert result.local(1).parameters == {"query_starts": starts}
    assert attend(q, q).local(1).variant is None


def test_packed_attention_counts_the_longest_sequence_or_else_the_mean():
    q, bounds = MESH.parse("[32, 4, 16]"), MESH.parse("i32[5]")
    flops = [
        ops.packed_attention(q, q, q, bounds, bounds, n, n, True).bound_rule.flops for n in (0, 20)
    ]
    assert flops == [4 * 4 * 16 * 32 * (n + 1) // 2 for n in (8, 20)]


def test_bad_calls_name_the_argument():
    q, bounds, cache = MESH.parse("[32, 4, 16]"), MESH.parse("i32[5]"), MESH.parse("[9, 8, 2, 16]")
    with pytest.raises(ShardingError, match=r"bounds 4 sequences, so cu_seqlens_k .* 5 rows"):
        ops.packed_attention(q, q, q, bounds, MESH.parse("i32[4]"))
    with pytest.raises(ShardingError, match=r"seqlens_k .* must have 4 rows"):
        ops.paged_attention(q, cache, cache, bounds, bounds, MESH.parse("i32[4, 3]"))
    with pytest.raises(ShardingError, match="window is -1"):
        attend("[8, 4, 64, 16]", "[8, 4, 64, 16]", window=-1)
