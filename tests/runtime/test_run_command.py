import json

import pytest

from shardwise.cli import main
from shardwise.plan import Graph

torch = pytest.importorskip("torch")
from shardwise.torch import trial, trial_step  # noqa: E402
from shardwise.torch.communicator import Communicator  # noqa: E402

LAYOUT = """
version: 1
parameters:
  up: [null, tp]
  down: [tp, null]
"""


@pytest.fixture
def mlp(tmp_path):
    """The arguments that run a saved graph, with dropout, on two processes."""
    graph = Graph("mlp")
    hidden = graph.call("matmul", graph.input("x", (3, 4)), graph.parameter("up", (4, 5)))
    hidden = graph.call("dropout", graph.call("gelu", hidden))
    graph.output(graph.call("matmul", hidden, graph.parameter("down", (5, 4))), "y")
    graph.save(tmp_path / "mlp.json")
    (tmp_path / "layout.yaml").write_text(LAYOUT)
    return ["run", str(tmp_path / "mlp.json"), "--layout", str(tmp_path / "layout.yaml")]


def test_a_hugging_face_model(tmp_path, capsys):
    pytest.importorskip("transformers")
    config = {"model_type": "gpt2", "n_embd": 8, "n_head": 2, "n_layer": 1, "n_positions": 4}
    (tmp_path / "config.json").write_text(json.dumps(config | {"vocab_size": 11}))
    assert main(["run", str(tmp_path), "--mesh=tp=2", "--layout=tensor-parallel", "--train"]) == 0
    shown = capsys.readouterr().out
    assert "Values match" in shown and "Collectives match" in shown
    assert "16 gradients" in shown
    assert main(["run", str(tmp_path), "--mesh=tp=1", "--seq=5"]) == 2
    assert "it has 4 positions, so seq cannot be 5" in capsys.readouterr().err


def test_the_dtensor_engine(mlp, tmp_path, capsys):
    pytest.importorskip("transformers")
    config = {"model_type": "gpt2", "n_embd": 8, "n_head": 2, "n_layer": 1, "vocab_size": 11}
    (tmp_path / "config.json").write_text(json.dumps(config))
    options = ["--mesh=dp=2", "--engine=dtensor"]
    assert (
        main(["run", str(tmp_path), *options, "--layout=fully-sharded", "--train", "--seq=4"]) == 0
    )
    shown = capsys.readouterr().out
    assert "Values match" in shown and "16 gradients" in shown and "beside the plan's" in shown
    assert main([*mlp, *options]) == 2
    assert "runs a model's own Python" in capsys.readouterr().err


def test_a_saved_graph(mlp, capsys):
    assert main([*mlp, "--mesh=tp=2", "--train"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["forward", "all_reduce", "tp", "1", "48", "1", "48"] in rows


def with_a_wrong_sum(setup, mesh):
    all_reduce = Communicator.all_reduce
    Communicator.all_reduce = lambda *args: 1.01 * all_reduce(*args)
    return trial_step.run_in_parallel(setup, mesh)


def with_an_extra_collective(setup, mesh):
    all_reduce = Communicator.all_reduce
    Communicator.all_reduce = lambda *args: [all_reduce(*args), all_reduce(*args)][0]
    return trial_step.run_in_parallel(setup, mesh)


@pytest.mark.parametrize(
    ("faulty", "lines"),
    [
        (with_a_wrong_sum, ["Values DIFFER", "Collectives match"]),
        (with_an_extra_collective, ["Values match", "Collective 1 should be absent, but is a"]),
    ],
)
def test_a_difference_is_exit_code_1(faulty, lines, mlp, monkeypatch, capsys):
    monkeypatch.setattr(trial, "run_in_parallel", faulty)
    assert main([*mlp, "--mesh=tp=2"]) == 1
    shown = capsys.readouterr().out
    assert all(line in shown for line in lines)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "give a mesh"),
        (["--mesh=tp=4096"], "use a smaller mesh"),
        (["--mesh=tp=2", "--timeout=0"], "--timeout"),
        (["--mesh=tp=2", "--pretrained"], "only a Hugging Face model"),
        (["--mesh=dp=2"], "layout.yaml:4"),
    ],
)
def test_bad_input_is_exit_code_2(options, message, mlp, capsys):
    assert main([*mlp, *options]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("actual", "error"),
    [([1, 2.5], 0.25), ([1, float("nan")], float("inf")), ([1], float("inf")), (None, 1)],
)
def test_the_error_of_a_tensor(actual, error):
    ours = {"w": torch.tensor(actual)} if actual else {}
    assert trial.furthest(ours, {"w": torch.tensor([1, 2])}) == ("w", error)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int64, torch.complex64])
def test_a_large_tensor_is_compared_to_its_last_element(dtype):
    expected = {"empty": torch.ones(0, 2), "w": torch.full((3, 50_000), 4, dtype=dtype)}
    actual = expected | {"w": expected["w"].clone()}
    assert trial.furthest(actual, expected)[1] == 0
    actual["w"][-1, -1] = 5
    assert trial.furthest(actual, expected) == ("w", 0.25)
