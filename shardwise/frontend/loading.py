"""Tells what kind of model a path or name is, and imports it."""

from __future__ import annotations

import json
import re
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from math import lcm, prod
from os import PathLike, fspath
from pathlib import Path

from shardwise.dtypes import canonical
from shardwise.errors import ShardingError
from shardwise.files import json_problem, not_json_because
from shardwise.frontend.archive import DAMAGE, read_archive
from shardwise.frontend.huggingface import DEFAULT_BATCH, from_config
from shardwise.frontend.lowering import lower
from shardwise.frontend.tuning import frozen, patterns_of
from shardwise.graph.graph import Graph
from shardwise.graph.own_ops import RegistryLike
from shardwise.mesh import Mesh
from shardwise.plan.layout import Layout
from shardwise.plan.plan import Plan

HF_LAYOUT = "hf"

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_FILE_SUFFIXES = (".json", ".pt2", ".pt", ".pth", ".yaml", ".onnx", ".safetensors")
_KINDS = "a saved graph, a .pt2 file, or a Hugging Face folder, config.json or hub name"


def model_kind(model: str | PathLike[str]) -> str:
    """What the model is: "graph" or "plan" (saved), "pt2" or "config" (Hugging Face's)."""
    name, path = fspath(model), Path(model)
    if name and path.is_dir():
        return "config"
    if not name or not path.exists():
        if _HUB_NAME.fullmatch(name) and not name.endswith(_FILE_SUFFIXES):
            return "config"
        raise ShardingError(f"{name}: there is no such file or folder; give {_KINDS}")
    if path.suffix == ".pt2" or zipfile.is_zipfile(path):
        return "pt2"
    with path.open("rb") as file:
        start = file.read(4096)  # enough to turn a file of weights away without reading it all
    text = start.decode(json.detect_encoding(start), "replace")
    if cause := not_json_because(text):
        raise ShardingError(f"{name}: this is not JSON: {cause}")
    if not text.lstrip().startswith("{"):
        raise ShardingError(f"{name}: this is not a model; give {_KINDS}")
    try:
        document = json.loads(path.read_bytes())
    except json.JSONDecodeError as error:
        problem = json_problem(error)
        raise ShardingError(f"{name}:{error.lineno}: this is not JSON: {problem}") from None
    except (ValueError, RecursionError) as error:
        raise ShardingError(f"{name}: this is not JSON: {error}") from None
    if document.get("format") == "shardwise-plan":
        return "plan"
    return "graph" if "format" in document and "model_type" not in document else "config"


def load_model(
    model: str | PathLike[str],
    *,
    batch: int | None = None,
    seq: int | None = None,
    dtype: str | None = None,
    train: bool = False,
    cache: bool = False,
    registry: RegistryLike | None = None,
    freeze: str | Iterable[str] = (),
    lora: int | None = None,
    revision: str | None = None,
) -> Graph:
    """The graph of a saved graph or plan, a .pt2 file, or a Hugging Face model's config.

    The options are those of `from_config`. The other kinds have their sizes and dtypes fixed.
    """
    kind = model_kind(model)
    if kind == "config":
        return from_config(
            model,
            batch=batch,
            seq=seq,
            dtype=dtype,
            train=train,
            cache=cache,
            registry=registry,
            freeze=freeze,
            lora=lora,
            revision=revision,
        )
    for option, given in ("lora", lora), ("revision", revision):
        if given is not None:
            raise ShardingError(
                f"{fspath(model)}: {option} is for a Hugging Face model, and this one is already "
                "traced; leave the option out"
            )
    if kind == "plan":
        graph = Plan.load(model, registry=registry).graph
    elif kind == "graph":
        graph = Graph.load(model, registry=registry)
    else:
        graph = _from_archive(Path(model), registry)
    _check_matches(graph, fspath(model), batch, seq, dtype)
    parameters = [name for name, value in graph.values.items() if value.role == "parameter"]
    for name in frozen(patterns_of(freeze), [*parameters, *graph.aliases]):
        graph.freeze(name)
    return graph


def _from_archive(path: Path, registry: RegistryLike | None) -> Graph:
    try:
        return lower(read_archive(path), path.stem, registry)[0]
    except ShardingError as error:
        raise ShardingError(f"{path}: {error}") from None
    except (*DAMAGE, ArithmeticError, StopIteration) as error:  # nothing has checked this program
        raise ShardingError(
            f"{path}: its graph is not one that PyTorch could run ({type(error).__name__}: "
            f"{error}); export the model again"
        ) from error


def _check_matches(
    graph: Graph, name: str, batch: int | None, seq: int | None, dtype: str | None
) -> None:
    """Refuse an option that a finished graph does not already meet."""
    values = graph.values.values()
    shape = next((value.shape for value in values if value.role == "input"), ())
    weights = {value.dtype for value in values if value.role == "parameter"}
    for option, wanted, has in (
        ("batch", batch, shape[:1]),
        ("seq", seq, shape[1:2]),
        ("dtype", dtype and canonical(dtype), tuple(sorted(weights))),
    ):
        if wanted is not None and wanted not in has:
            actual = f"{option} {', '.join(map(str, has))}" if has else f"no {option}"
            raise ShardingError(
                f"{name}: it was exported with {actual}, so {option} cannot be {wanted}; "
                "leave the option out, or export the model again"
            )


def default_batch(model: str | PathLike[str], meshes: Sequence[Mesh]) -> int | None:
    """For a config, the usual batch, rounded up until the batch axes of every mesh divide it."""
    if model_kind(model) != "config":
        return None
    replicas = lcm(
        *(prod(mesh.axes.get(axis, 1) for axis in ("dp", "fsdp", "ep")) for mesh in meshes)
    )
    return -(-DEFAULT_BATCH // replicas) * replicas


def load_layout(
    name: str | None,
    tp_plan: Mapping[str, str] | None = None,
    ep_plan: Mapping[str, str] | None = None,
) -> Layout:
    """A layout file, a shipped layout, `hf` for the model's own plans, or no annotations."""
    if name is None:
        return Layout()
    return Layout.from_hf(tp_plan or {}, ep_plan) if name == HF_LAYOUT else Layout.load(name)


def layout_for(graph: Graph, name: str | None) -> Layout:
    """As `load_layout`, with the plans that the graph was imported with."""
    return load_layout(name, graph.metadata.get("tp_plan"), graph.metadata.get("ep_plan"))
