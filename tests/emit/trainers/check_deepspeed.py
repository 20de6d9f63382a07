"""DeepSpeed's own config class reads the file."""

from types import SimpleNamespace

import pytest
from deepspeed.runtime import config as theirs

from tests.emit.trainers.candidates import candidates


@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_files_are_accepted(name, tmp_path, monkeypatch):
    monkeypatch.setattr(theirs.dist, "get_rank", lambda: 0)
    for emitted, plan, estimate in candidates("deepspeed", name, "deepspeed"):
        (path := tmp_path / "deepspeed.json").write_text(emitted.text)
        ranks = SimpleNamespace(get_data_parallel_world_size=lambda plan=plan: plan.mesh.size)
        config, job = theirs.DeepSpeedConfig(str(path), ranks), estimate.job
        assert config.world_size == plan.mesh.size
        assert config.zero_optimization_stage == job.zero
        assert config.gradient_accumulation_steps == estimate.micro_batches
        assert config.train_micro_batch_size_per_gpu == job.micro_batch
        assert config.bfloat16_config.enabled == (job.precision == "bf16-mixed")
        assert config.optimizer_name in theirs.DEEPSPEED_OPTIMIZERS
