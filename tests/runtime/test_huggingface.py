"""The ways in which Hugging Face models are used, beyond a call."""

import json
from copy import deepcopy

import pytest

from shardwise import ShardingError

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
from torch.distributed import get_rank  # noqa: E402
from torch.distributed.checkpoint.state_dict import (  # noqa: E402
    StateDictOptions,
    get_model_state_dict,
    set_model_state_dict,
)

from shardwise.torch import parallelize  # noqa: E402
from shardwise.torch.tracing.state import State  # noqa: E402
from tests.runtime.matrix import build  # noqa: E402
from tests.runtime.ranks import assert_close, gradients, on_two_ranks, whole  # noqa: E402
from tests.runtime.twins import TP  # noqa: E402


@on_two_ranks
def test_whole_weights_come_from_the_first_rank_and_go_to_a_folder(tmp_path):
    plain, next_batch = build("gpt2", layers=1)
    expected = plain.state_dict()
    empty = deepcopy(plain).to("meta")
    for name, buffer in plain.named_buffers():  # which no state dict holds
        owner, _, attribute = name.rpartition(".")
        setattr(empty.get_submodule(owner), attribute, buffer)
    parallel = parallelize(empty, next_batch(), TP, "tensor-parallel")
    options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
    set_model_state_dict(parallel, {} if get_rank() else dict(expected), options=options)
    named = whole(parallel.named_parameters(remove_duplicate=False))
    torch.testing.assert_close(named, dict(expected), rtol=0, atol=0)
    if torch.__version__ >= (2, 13):  # which first gathers the strides of the fused projection
        gathered = get_model_state_dict(parallel, options=StateDictOptions(full_state_dict=True))
        torch.testing.assert_close(gathered, dict(expected), rtol=0, atol=0)

    parallel.save_pretrained(tmp_path)
    assert json.loads((tmp_path / "config.json").read_text())["architectures"] == [
        "GPT2LMHeadModel"
    ]
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    torch.testing.assert_close(loaded.state_dict(), expected, rtol=0, atol=0)


@on_two_ranks
def test_generating():
    plain, next_batch = build("llama", layers=1)
    tokens = next_batch()["input_ids"][:2, :3]
    with torch.no_grad():
        parallel = parallelize(plain.eval(), tokens, TP, "tensor-parallel")
    options = {"max_new_tokens": 2, "do_sample": False, "pad_token_id": 0}
    expected = plain.generate(tokens, **options)
    for more in {}, {"use_cache": False}:
        assert torch.equal(parallel.generate(tokens, **options, **more), expected)
    with pytest.raises(ShardingError, match="no key/value cache"):
        parallel(tokens, use_cache=True)


@on_two_ranks
def test_hidden_states_with_gradient_checkpointing():
    plain, next_batch = build("llama", layers=1)
    plain.gradient_checkpointing_enable()
    inputs = next_batch() | {"output_hidden_states": True, "use_cache": False}
    parallel = parallelize(plain, inputs, TP, "tensor-parallel")
    assert any(name.endswith("#again") for name in parallel.plan.specs)
    for _ in range(2):
        outputs = [module(**inputs) for module in (parallel, plain)]
        assert_close(*[enumerate(output.hidden_states) for output in outputs])
        for output in outputs:
            output.loss.backward()
    assert_close(gradients(parallel), gradients(plain))


@on_two_ranks
def test_adapters_can_be_turned_off():
    peft = pytest.importorskip("peft")
    base, next_batch = build("llama", layers=1)
    plain = peft.get_peft_model(base, peft.LoraConfig(r=2, init_lora_weights=False))
    inputs = next_batch()
    parallel = parallelize(plain, inputs, TP, "tensor-parallel")
    losses = []
    for module in parallel, plain:
        losses.append({"on": module(**inputs).loss})
        losses[-1]["on"].backward()
        with module.disable_adapter():
            losses[-1]["off"] = module(**inputs).loss
    assert_close(*losses)
    assert_close(gradients(parallel), gradients(plain))


def test_the_hubs_locks_and_progress_bars_are_no_state_of_a_model():
    """They may change during a trace, and would then be taken for what the module stores."""
    peft = pytest.importorskip("peft")
    state = State({})
    state.add(peft.LoraConfig(), "peft_config")
    packages = {type(each).__module__.partition(".")[0] for each in state.objects}
    assert "peft" in packages
    assert not packages & {"_thread", "filelock", "weakref"}
