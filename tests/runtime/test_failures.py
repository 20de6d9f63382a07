"""A failure ends in an error on every rank, well before any timeout."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from shardwise import Mesh, ShardingError

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.distributed import get_rank  # noqa: E402

from shardwise.exchange.dtensor import to_mesh  # noqa: E402
from shardwise.torch import parallelize  # noqa: E402
from shardwise.torch.launch import RankFailure  # noqa: E402
from tests.runtime.ranks import on_new_ranks  # noqa: E402

DP = Mesh(dp=2)


def error_of(mesh=DP, layout="data-parallel", batch=4):
    with pytest.raises(ShardingError) as caught:
        parallelize(nn.Linear(4, 4), torch.ones(batch, 4), mesh, layout)
    return str(caught.value)


def setups_that_do_not_fit():
    rank = get_rank()
    return (
        error_of(mesh=Mesh(dp=4)),
        error_of(mesh=to_mesh(Mesh(dp=1))),
        error_of(layout=["data-parallel", "fully-sharded"][rank]),
        error_of(batch=4 + rank),
        error_of(layout=["data-parallel", "no-such-layout"][rank]),
    )


def test_a_wrong_world_size_and_different_plans_fail_on_every_rank():
    for large, small, layouts, shapes, one_sided in on_new_ranks(2, setups_that_do_not_fit):
        assert "needs 4 processes, but the world size is 2" in large
        assert "has 1 devices, but the world size is 2" in small
        assert "rank 0 has weight as f32[4, 4], where rank 1 has weight as f32[4@dp, 4]" in layouts
        assert "f32[4@dp, 4], where rank 1 has input as f32[5@dp, 4]" in shapes
        assert "no-such-layout" in one_sided


def test_without_a_process_group(monkeypatch):
    monkeypatch.delenv("RANK", raising=False)
    assert "torchrun --nproc-per-node 2" in error_of()


def train_unless_second(instead):
    parallel = parallelize(nn.Linear(4, 4), torch.ones(4, 4), DP, "fully-sharded")
    if get_rank() == 1:
        instead()
    parallel(torch.ones(4, 4))


def die():
    os._exit(3)


def divide_by_zero():
    return 1 / 0


def stall():
    time.sleep(600)


@pytest.mark.parametrize(
    ("instead", "message"),
    [(die, "rank 1 died with exit code 3"), (divide_by_zero, "rank 1 failed with ZeroDivision")],
)
def test_a_rank_that_fails_ends_the_run(instead, message):
    with pytest.raises(RankFailure, match=message):
        on_new_ranks(2, train_unless_second, instead)


def test_a_rank_that_stalls_ends_the_run_at_the_timeout():
    with pytest.raises(RankFailure, match=r"(?i)rank . failed .*time"):
        on_new_ranks(2, train_unless_second, stall, timeout=4)


SCRIPT = """
import os, torch
from torch.distributed.device_mesh import init_device_mesh
from shardwise.torch import parallelize

mesh = init_device_mesh("cpu", (2,), mesh_dim_names=("dp",))
x = torch.ones(4, 4)
model = parallelize(torch.nn.Linear(4, 2), x, mesh, "fully-sharded")
model(x).sum().backward()
print("bias gradient", model.bias.grad.full_tensor().tolist(), flush=True)
torch.distributed.barrier()
if mesh.get_rank() == 1:
    os._exit(0)  # so that torchrun sees no failure, and the first rank must notice by itself
model(x)
"""


def test_under_torchrun_a_rank_notices_that_another_is_gone(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    options = "--nproc-per-node=2 --rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:0"
    command = [sys.executable, "-m", "torch.distributed.run", *options.split()]
    command += ["--local-addr=127.0.0.1", tmp_path / "train.py"]
    environment = {"PYTHONPATH": str(Path(__file__).parents[2]), "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=300
    )
    assert done.stdout.count("[4.0, 4.0]") == 2, done.stderr
    assert done.returncode != 0
    assert "by peer" in done.stderr
