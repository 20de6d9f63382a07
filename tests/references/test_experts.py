import pytest

from tests.references.harness import Torch, check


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
