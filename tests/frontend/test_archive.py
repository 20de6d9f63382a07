"""Reading .pt2 files."""

import json
import random
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

from shardwise import ShardingError  # noqa: E402
from shardwise.frontend import from_exported, load_model  # noqa: E402


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(6, 4)
        self.spare = nn.Linear(4, 6, bias=False)  # of the same shape, but neither tied nor used
        self.norm = nn.BatchNorm1d(3)
        self.head = nn.Linear(4, 6, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, ids):
        x = self.norm(self.embed(ids)).view(ids.shape[0], 3, 4)
        with torch.no_grad():
            scale = x.abs().amax()
        return {"logits": self.head(x) / scale, "more": (x.cumprod(1), None)}


def saved(folder, device="cpu"):
    with torch.device(device):
        model, ids = Tied(), torch.zeros(2, 3, dtype=torch.long)
    exported = torch.export.export(model, (ids,), dynamic_shapes=({0: torch.export.Dim.AUTO},))
    torch.export.save(exported, folder / "tied.pt2")
    return exported, folder / "tied.pt2"


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    with zipfile.ZipFile(saved(tmp_path_factory.mktemp("pt2"))[1]) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def written(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_a_file_gives_the_live_programs_graph(tmp_path, device):
    exported, path = saved(tmp_path, device)
    graph, live = load_model(path), from_exported(exported)
    assert graph.aliases == live.aliases == {"head.weight": "embed.weight"}
    assert list(graph.outputs) == ["logits", "more.0"]
    assert (graph.nodes, graph.values, graph.updates) == (live.nodes, live.values, live.updates)


def test_nothing_is_unpickled_or_evaluated_and_pytorch_is_not_needed(tmp_path, members):
    marker = tmp_path / "ran"
    changed = dict(members)
    for name, content in members.items():
        if name.endswith(".json"):
            content = content.replace(b'"use_pickle": false', b'"use_pickle": true')
            changed[name] = content.replace(
                b"Symbol(", f"open('{marker}', 'w') and Symbol(".encode()
            )
        else:
            changed[name] = f"cbuiltins\nopen\n(V{marker}\nVw\ntR.".encode()
    script = (
        "import sys; sys.modules['torch'] = None; from shardwise.frontend import load_model;"
        "print(load_model(sys.argv[1]).values['embed.weight'].shape)"
    )
    command = [sys.executable, "-c", script, written(tmp_path / "model.pt2", changed)]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.stdout == "(6, 4)\n", done.stderr
    assert not marker.exists()


def test_options_must_agree_with_the_file(tmp_path, members):
    path = written(tmp_path / "model.pt2", members)
    assert load_model(path, batch=2, seq=3, dtype="f32").name == "model"
    with pytest.raises(ShardingError, match="exported with batch 2, so batch cannot be 8"):
        load_model(path, batch=8)


def test_other_files_are_refused_by_name(tmp_path, members):
    path = tmp_path / "model.pt2"
    torch.save(nn.Linear(2, 2).state_dict(), path)
    with pytest.raises(ShardingError, match=r"model\.pt2: it holds no exported program"):
        load_model(path)
    path.write_bytes(written(path, members).read_bytes()[:2000])
    with pytest.raises(ShardingError, match=r"model\.pt2: it is damaged"):
        load_model(path)
    newer = {name: text.replace(b'"major": 8', b'"major": 9') for name, text in members.items()}
    with pytest.raises(ShardingError, match="version 9 of PyTorch's export schema"):
        load_model(written(path, newer))


def test_a_damaged_graph_is_an_error_and_never_a_crash(tmp_path, members):
    name = "tied/models/model.json"
    choose, refused = random.Random(0), 0
    for _ in range(300):
        model = json.loads(members[name])
        parent, key = model, "graph_module"
        while isinstance(parent[key], dict | list) and parent[key] and choose.random() < 0.93:
            parent = parent[key]
            key = choose.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        parent[key] = choose.choice([None, -3, 0, 2**70, "x", "", [], {}, 1.5, [[1]]])
        try:
            load_model(written(tmp_path / "model.pt2", members | {name: json.dumps(model)}))
        except ShardingError as error:
            assert "model.pt2: " in str(error)
            refused += 1
    assert refused > 50
