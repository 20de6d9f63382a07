"""Real architectures: a short version of the matrix, and checkpoints."""

import pytest

from shardwise import Mesh

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
import torch.distributed.checkpoint as dcp  # noqa: E402
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save  # noqa: E402
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict  # noqa: E402
from torch.distributed.tensor import DTensor  # noqa: E402

from shardwise.torch import make_checkpointable, parallelize  # noqa: E402
from tests.runtime import matrix  # noqa: E402
from tests.runtime.matrix import Case, build  # noqa: E402
from tests.runtime.ranks import TOLERANCE, assert_close, on_ranks, whole  # noqa: E402

DISTILGPT2 = "distilbert/distilgpt2"


@pytest.mark.parametrize(
    "case",
    [
        Case("llama", "tensor-parallel"),
        Case("llama", "fully-sharded"),
        Case("gpt2", "sequence-parallel", is_even=False),
    ],
    ids=str,
)
def test_three_steps_match_one_process(case):
    error, collectives = matrix.run([case])[case]
    assert error < TOLERANCE
    assert collectives


def step(model, optimizer, batch):
    optimizer.zero_grad()
    model(**batch, use_cache=False).loss.backward()
    optimizer.step()


def gpt2_with_optimizer(mesh=None, layout=None):
    """Its fused attention weights are sharded in strides, which a checkpoint cannot describe."""
    model, next_batch = build("gpt2", is_even=False, layers=1)
    batch = next_batch()
    if mesh:
        model = parallelize(model, batch | {"use_cache": False}, mesh, layout)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, eps=1e-4)
    make_checkpointable(optimizer)
    return model, optimizer, batch


def state_of(model, optimizer):
    return dict(zip(["model", "optimizer"], get_state_dict(model, optimizer)))


def train_and_save(folder):
    trainee = gpt2_with_optimizer(Mesh(dp=2, tp=2), "fully-sharded-tensor-parallel")
    step(*trainee)
    assert all(isinstance(tensor, DTensor) for tensor in trainee[0].state_dict().values())
    dcp.save(state_of(*trainee[:2]), checkpoint_id=folder)
    return whole(trainee[0].named_parameters(remove_duplicate=False))


def load_and_train(folder):
    model, optimizer, batch = gpt2_with_optimizer(Mesh(tp=2), "tensor-parallel")
    state = state_of(model, optimizer)
    dcp.load(state, checkpoint_id=folder)
    set_state_dict(
        model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
    )
    loaded = whole(model.named_parameters(remove_duplicate=False))
    loaded = {name: tensor.clone() for name, tensor in loaded.items()}
    step(model, optimizer, batch)
    return loaded, whole(model.named_parameters())


def test_a_checkpoint_of_2_by_2_loads_on_2_and_on_one_process(tmp_path):
    saved = on_ranks(4, train_and_save, tmp_path / "saved")[0]
    loaded, resumed = on_ranks(2, load_and_train, tmp_path / "saved")[0]
    torch.testing.assert_close(loaded, saved, rtol=0, atol=0)
    dcp_to_torch_save(tmp_path / "saved", tmp_path / "whole.pt")
    torch.testing.assert_close(torch.load(tmp_path / "whole.pt")["model"], saved, rtol=0, atol=0)

    alone = gpt2_with_optimizer()
    step(*alone)
    assert_close(saved, alone[0].state_dict())
    step(*alone)
    assert_close(resumed, alone[0].named_parameters())


def logits_of_distilgpt2():
    model = transformers.AutoModelForCausalLM.from_pretrained(DISTILGPT2)
    tokenizer = transformers.AutoTokenizer.from_pretrained(DISTILGPT2)
    inputs = dict(tokenizer("A plan is believed when it runs.", return_tensors="pt"))
    with torch.no_grad():
        parallel = parallelize(model, inputs, Mesh(tp=2), "tensor-parallel")
        assert parallel.transformer.h[0].attn.c_attn.weight.to_local().shape == (768, 1152)
        return parallel(**inputs).logits.full_tensor(), model(**inputs).logits


def test_pretrained_distilgpt2_on_two_processes():
    try:
        transformers.utils.cached_file(DISTILGPT2, "model.safetensors")
    except OSError as error:
        pytest.skip(f"cannot download {DISTILGPT2}: {error}")
    actual, expected = on_ranks(2, logits_of_distilgpt2)[0]
    print("largest difference", (actual - expected).abs().max(), "of", expected.abs().max())
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=1e-5)
