"""The cache of imports changes how long an import takes, and nothing else."""

import errno
import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

transformers = pytest.importorskip("transformers")
pytest.importorskip("platformdirs")

from shardwise import ShardingError, registry  # noqa: E402
from shardwise.cli import main  # noqa: E402
from shardwise.frontend import SymbolicModel, from_config  # noqa: E402
from shardwise.frontend.cache import store  # noqa: E402
from shardwise.frontend.cache.keys import key_of  # noqa: E402
from shardwise.frontend.symbolic import tracing  # noqa: E402
from tests.frontend.models import contents, deep_config, small_config  # noqa: E402

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(store.FOLDER_VARIABLE, str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def traces(monkeypatch):
    """Gains an item whenever a model is traced."""
    made, trace = [], tracing.trace_fixed
    monkeypatch.setattr(tracing, "trace_fixed", lambda *given: made.append(1) or trace(*given))
    return made


def saved(config, path):
    config.to_json_file(path)
    return path


@pytest.fixture
def tiny(tmp_path):
    config = transformers.ResNetConfig(embedding_size=2, hidden_sizes=[4], depths=[1], image_size=8)
    return saved(config, tmp_path / "tiny.json")


@pytest.fixture(scope="module")
def warm(tmp_path_factory):
    """A model with a window of 4, cached at a batch and a sequence that equal a head's width."""
    root = tmp_path_factory.mktemp("warm")
    config = deep_config("alternating windows")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(store.FOLDER_VARIABLE, str(root / "cache"))
        from_config(saved(config, root / "config.json"), batch=8, seq=8, train=True, cache=True)
    return root


@pytest.fixture
def windowed(warm, folder):
    shutil.copytree(warm / "cache", folder)
    return warm / "config.json"


@pytest.mark.parametrize(
    ("batch", "seq"),
    [
        (None, None),
        (2, 3),  # inside the window
        (4, 4),  # the window, and the number of heads
        (3, 32),  # the width of the model
    ],
)
def test_a_hit_at_other_sizes_equals_an_import(windowed, traces, batch, seq):
    hit = from_config(windowed, batch=batch, seq=seq, train=True, cache=True)
    assert not traces
    fresh = from_config(windowed, batch=batch, seq=seq, train=True)
    assert traces
    assert (contents(hit), hit.metadata) == (contents(fresh), fresh.metadata)


@pytest.mark.parametrize(("batch", "seq"), [(1, 6), (6, 1)])
def test_a_size_of_one_is_outside_the_guards(windowed, batch, seq):
    key = key_of(str(windowed), None, True, registry.OPS)
    assert store.find(key, {"batch": 2, "seq": 2})
    assert not store.find(key, {"batch": batch, "seq": seq})


def test_a_branch_on_a_size_gets_an_entry_for_each_side(tmp_path, folder, traces, monkeypatch):
    def forward(self, x):
        return self.up_proj(x)[..., :32] if x.shape[1] > 8 else self.act_fn(x)

    monkeypatch.setattr(transformers.models.llama.modeling_llama.LlamaMLP, "forward", forward)
    path = saved(small_config("llama"), tmp_path / "config.json")
    lengths = 5, 9, 8, 20
    graphs = [from_config(path, batch=1, seq=seq, cache=True) for seq in lengths]
    assert len(traces) == len(list(folder.iterdir())) == 2
    for seq, graph in list(zip(lengths, graphs))[2:]:
        assert contents(graph) == contents(from_config(path, batch=1, seq=seq))


@pytest.mark.parametrize(("first", "second"), [((2, 5), (3, 7)), ((1, 1), (1, 1))])
def test_a_model_that_is_traced_in_full_is_kept_too(tmp_path, traces, caplog, first, second):
    """Its layers make a tensor from a number, which keeps them from being replayed."""
    config = transformers.GPTNeoConfig(
        hidden_size=8, num_heads=2, num_layers=2, attention_types=[[["global"], 2]]
    )
    path, sizes = saved(config, tmp_path / "config.json"), {"batch": second[0], "seq": second[1]}
    with caplog.at_level("INFO", "shardwise.frontend"):
        from_config(path, batch=first[0], seq=first[1], cache=True)
    assert "is traced in full" in caplog.text
    hit = from_config(path, **sizes, cache=True)
    assert len(traces) == 1
    assert contents(hit) == contents(from_config(path, **sizes))


def test_sizes_that_the_model_refuses_are_refused_with_traces_at_hand(traces):
    config = transformers.BertConfig(**small_config("bert").to_dict() | {"num_hidden_layers": 1})
    config.max_position_embeddings = 12
    model = SymbolicModel(config)
    model.graph(batch=2, seq=5)
    hit = model.graph(batch=3, seq=11)
    assert len(traces) == 1
    assert contents(hit) == contents(from_config(config, batch=3, seq=11))
    with pytest.raises(ShardingError, match="cannot trace"):
        model.graph(batch=2, seq=13)
    with pytest.raises(ShardingError, match="batch is 0"):
        model.graph(batch=0)


def test_a_hit_imports_no_framework_and_prints_what_no_cache_prints(windowed, folder, capsys):
    command = ["plan", str(windowed), "--mesh=dp=2,tp=2", "--layout=hf", "--train", "--seq=10"]
    program = (
        f"import sys, shardwise.cli; shardwise.cli.main({command}); "
        "sys.exit(', '.join({'torch', 'transformers', 'numpy', 'sympy'} & {*sys.modules}) or 0)"
    )
    hit = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert hit.returncode == 0, hit.stderr
    shutil.rmtree(folder)
    assert main([*command, "--no-cache"]) == 0
    assert capsys.readouterr().out == hit.stdout
    assert not folder.exists()


def test_the_key_covers_all_that_an_import_depends_on(tiny, monkeypatch):
    def key(dtype=None, train=False, ops=registry.OPS, **options):
        return key_of(str(tiny), dtype, train, ops, **options)

    keys = [key(), key(dtype="bfloat16"), key(train=True), key(ops=list(registry.OPS)[1:])]
    keys += [key(freeze=["a"]), key(freeze=["b"]), key(lora=4), key(lora=8), key(revision="v2")]
    for package in "shardwise", "torch", "transformers":
        with monkeypatch.context() as patch:
            real, newer = importlib.metadata.distributions, [SimpleNamespace(version="99")]
            found = lambda name: newer if name == package else real(name=name)  # noqa: B023, E731
            patch.setattr(importlib.metadata, "distributions", found)
            keys.append(key())
    config = json.loads(tiny.read_text())
    tiny.write_text(json.dumps(config, indent=8), "utf-16")
    assert key() == keys[0] and key(dtype="bf16") == keys[1]
    tiny.write_text(json.dumps(config | {"depths": [2]}))
    keys.append(key())
    assert None not in keys and len(set(keys)) == len(keys)


def test_a_damaged_entry_is_rebuilt(tiny, folder, traces):
    expected = contents(from_config(tiny, batch=1, cache=True))
    [entry] = folder.iterdir()
    whole = entry.read_bytes()
    changed = whole.replace(b"float32", b"float16")
    for count, damaged in enumerate([b"", whole[:-9], changed], start=2):
        entry.write_bytes(damaged)
        assert contents(from_config(tiny, batch=1, cache=True)) == expected
        assert (len(traces), entry.read_bytes()) == (count, whole)


def test_a_folder_that_cannot_be_made_is_no_failure(tiny, folder):
    folder.write_text("a file")
    assert from_config(tiny, batch=1, cache=True).nodes
    assert folder.read_text() == "a file"


@pytest.mark.parametrize("code", [errno.EROFS, errno.ENOSPC])
def test_a_failed_write_leaves_nothing(tiny, folder, monkeypatch, code):
    def write_half(path, text, **options):
        path.write_bytes(text[: len(text) // 2].encode())
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(Path, "write_text", write_half)
    assert from_config(tiny, batch=1, cache=True).nodes
    assert list(folder.iterdir()) == []


def test_a_read_only_folder_is_still_read(windowed, traces, monkeypatch):
    def refuse(*args, **options):  # file modes do not hold root back
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(os, "utime", refuse)
    monkeypatch.setattr(os, "mkdir", refuse)
    assert from_config(windowed, batch=2, seq=7, train=True, cache=True).nodes
    assert not traces


def test_the_entries_used_longest_ago_make_room(windowed, folder, monkeypatch):
    sizes = {"batch": 2, "seq": 2}
    first = key_of(str(windowed), None, True, registry.OPS)
    entry = store.find(first, sizes)
    (folder / "notes.txt").write_text("not ours")
    store.keep("second", *entry)
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    monkeypatch.setattr(store, "MAX_BYTES", 2.5 * max(p.stat().st_size for p in folder.iterdir()))
    store.find(first, sizes)
    store.keep("third", *entry)
    kept = [key for key in (first, "second", "third") if store.find(key, sizes)]
    assert kept == [first, "third"]
    assert (folder / "notes.txt").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have other folders")
def test_the_default_folder_is_the_users(tmp_path, monkeypatch):
    monkeypatch.delenv(store.FOLDER_VARIABLE)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert store.folder() == tmp_path / "shardwise"
