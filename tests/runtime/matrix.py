"""Small Llama and GPT-2 models under each layout on a 2 x 2 mesh, against one process.

The tests run a part of the matrix. `python -m tests.runtime.matrix` runs it all, and prints what
is communicated here and by DTensor.
"""

from copy import deepcopy
from itertools import product
from typing import NamedTuple

import torch
import transformers

from shardwise import Mesh
from shardwise.exchange.dtensor import to_mesh
from shardwise.torch import observe, parallelize
from tests.runtime.ranks import assert_close, gradients, on_ranks

MESH = Mesh(dp=2, tp=2)
LAYOUTS = [
    "tensor-parallel",
    "sequence-parallel",
    "fully-sharded",
    "fully-sharded-sequence-parallel",
]


class Case(NamedTuple):
    model: str
    layout: str
    is_even: bool = True

    def __str__(self):
        return f"{self.model} {self.layout}{'' if self.is_even else ' uneven'}"


def build(name, is_even=True, layers=2):
    """A model and a maker of batches. No mesh axis divides the uneven one's sizes but its heads."""
    vocabulary, hidden, batch, seq = (64, 48, 4, 8) if is_even else (61, 45, 3, 7)
    common = {"vocab_size": vocabulary, "bos_token_id": 1, "eos_token_id": 2}
    if name == "llama":
        config = transformers.LlamaConfig(
            hidden_size=32,
            intermediate_size=hidden,
            num_hidden_layers=layers,
            num_attention_heads=4,
            num_key_value_heads=2,
            **common,
        )
    else:
        rates = dict.fromkeys(["attn_pdrop", "embd_pdrop", "resid_pdrop"], 0.0)
        config = transformers.GPT2Config(
            n_embd=32, n_inner=hidden, n_layer=layers, n_head=4, n_positions=9, **rates, **common
        )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        for parameter in model.parameters():  # a bias of zero would hide one that counts twice
            parameter.add_(0.1 * torch.randn_like(parameter))

    def next_batch():
        tokens = torch.randint(vocabulary, (batch, seq))
        return {"input_ids": tokens, "labels": tokens.masked_fill(tokens % 5 == 0, -100)}

    return model, next_batch


def train_three_steps(case, device_mesh):
    """The largest error, and one step's collectives."""
    model, next_batch = build(case.model, case.is_even)
    parallel = parallelize(deepcopy(model), next_batch(), device_mesh, case.layout)
    # A large eps, or Adam would blow up the rounding in a gradient that should be zero.
    optimizers = [torch.optim.AdamW(m.parameters(), lr=0.01, eps=1e-4) for m in (parallel, model)]
    planned = [(c.kind, c.mesh_axes, c.bytes) for c in parallel.plan.collectives]
    errors = []
    for _ in range(3):
        batch = next_batch()
        expected = model(**batch, use_cache=False)
        expected.loss.backward()
        with observe(device_mesh) as seen:
            actual = parallel(**batch)
            actual.loss.backward()
            for optimizer in optimizers:
                optimizer.step()
        assert [made[:2] for made in seen.collectives] == [step[:2] for step in planned]
        assert seen.collectives == planned or torch.distributed.get_rank() > 0
        errors += [
            assert_close(actual, expected),
            assert_close(gradients(parallel), gradients(model)),
        ]
        for optimizer in optimizers:
            optimizer.zero_grad()
    errors.append(assert_close(parallel.named_parameters(), model.named_parameters()))
    assert_close(parallel.state_dict(), model.state_dict())
    for name, parameter in parallel.named_parameters():
        shape = parallel.plan.specs[name].local_shape(torch.distributed.get_rank())
        assert parameter.to_local().shape == shape
        assert parameter.to_local().untyped_storage().nbytes() == parameter.to_local().nbytes
    return max(errors), seen.collectives


def _on_every_rank(cases):
    device_mesh = to_mesh(MESH)
    return {case: train_three_steps(case, device_mesh) for case in cases}


def run(cases):
    return on_ranks(MESH.size, _on_every_rank, cases)[0]


if __name__ == "__main__":
    from tests.runtime import matrix

    for case in map(matrix.Case._make, product(["llama", "gpt2"], LAYOUTS, [True, False])):
        error, collectives = matrix.run([case])[case]
        size = sum(made.bytes for made in collectives)
        print(f"{case!s:48} error {error:.1e}, {len(collectives)} collectives, {size:,} bytes")
