import pytest

from tests.references.harness import Torch, check


def test_experts_agree_with_a_loop_over_the_picks():
    torch = Torch()
    from shardwise.frontend.experts import gated

    def peer(x, index, weights, up, down, up_bias, transposed, **gating):
        up, down = (up.mT, down.mT) if transposed else (up, down)
        out = x.new_zeros(len(x), down.shape[1])
        for token, pick in (index < len(up)).nonzero():
            expert = index[token, pick]
            hidden = up[expert] @ x[token] + (0 if up_bias is None else up_bias[expert])
            out[token] += weights[token, pick] * (down[expert] @ gated(hidden, **gating))
        return out

    check("experts", torch, peer)


def test_grouped_matmul_agrees_with_picking_each_rows_matrix():
    torch = Torch()

    def peer(x, y, group, transpose_y, first_group):
        own = group - first_group
        matrices = (y.mT if transpose_y else y)[own % len(y)]
        return (x[..., None, :] @ matrices)[..., 0, :] * ((own >= 0) & (own < len(y)))[..., None]

    check("grouped_matmul", torch, peer)


@pytest.mark.parametrize("op", ["moe_combine", "moe_combine_auto"])
def test_combine_agrees_with_torch(op):
    torch = Torch()

    def peer(x, combine_weights, scatter_index):
        return torch.module.nn.functional.embedding_bag(
            scatter_index, x, mode="sum", per_sample_weights=combine_weights
        )

    check(op, torch, peer)


def test_dispatch_agrees_with_filling_each_queue_in_turn():
    torch = Torch()

    def peer(x, gate_logits, corr_bias, k, capacity):
        tokens, experts = gate_logits.shape
        expert_id = (gate_logits + (0 if corr_bias is None else corr_bias)).topk(k).indices
        y, weights = x.new_zeros(experts, capacity, x.shape[1]), x.new_zeros(tokens, k)
        slots, queued = expert_id.new_zeros(k, tokens), expert_id.new_zeros(experts)
        for choice in range(k):
            for token, expert in enumerate(expert_id[:, choice].tolist()):
                if (place := int(queued[expert])) < capacity:
                    y[expert, place] = x[token]
                    weights[token, choice] = gate_logits[token, expert]
                    slots[choice, token] = expert * capacity + place
                queued[expert] += 1
        return y, weights, slots, queued.cumsum(0), expert_id

    check("moe_gate_dispatch_auto", torch, peer)
