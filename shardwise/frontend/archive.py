"""Reads a .pt2 file without PyTorch.

`torch.export.load` unpickles, evaluates expressions and loads compiled libraries, so a file can
make it run anything. A plan needs only the graph, which is JSON: nothing else is opened here.
"""

from __future__ import annotations

import json
import zipfile
import zlib
from collections.abc import Sequence
from os import PathLike
from typing import Any

from shardwise.errors import ShardingError
from shardwise.frontend.program import (
    Block,
    Call,
    Program,
    Ref,
    Source,
    Symbol,
    all_calls,
    module_path,
    output_labels,
    refs_in,
)

_SCHEMA_MAJOR = 8
_MAX_JSON_BYTES = 1 << 30
# The numbers of torch._export.serde.schema.
_DTYPES = {
    **{1: "uint8", 2: "int8", 3: "int16", 4: "int32", 5: "int64", 12: "bool"},
    **{28: "uint16", 34: "uint32", 35: "uint64", 29: "float8_e4m3fn", 30: "float8_e5m2"},
    **{31: "float8_e4m3fnuz", 32: "float8_e5m2fnuz", 33: "float8_e8m0fnu"},
    **{6: "float16", 7: "float32", 8: "float64", 13: "bfloat16", 10: "complex64", 11: "complex128"},
}
_MEMORY_FORMATS = {1: "contiguous_format", 2: "channels_last", 3: "channels_last_3d"}
_STATE = {
    "parameter": ("parameter", "parameter_name"),
    "buffer": ("buffer", "buffer_name"),
    "tensor_constant": ("constant", "tensor_constant_name"),
}
_MUTATIONS = {
    "buffer_mutation": "buffer_name",
    "parameter_mutation": "parameter_name",
    "user_input_mutation": "user_input_name",
}
# What a damaged zip file or JSON of another form raises.
DAMAGE = (LookupError, TypeError, AttributeError, ValueError, RuntimeError, EOFError)
_ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, OSError)


def read_archive(path: str | PathLike[str]) -> Program:
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                model, weights = _members(archive)
            return _program(model, weights)
        except ShardingError:
            raise
        except (*DAMAGE, *_ZIP_DAMAGE) as error:
            raise ShardingError(
                f"it is damaged, or not a file of torch.export.save ({type(error).__name__}: "
                f"{error}); export the model again"
            ) from None


def _members(archive: zipfile.ZipFile) -> tuple[Any, Any]:
    """The program, and the table of its weights."""

    def read(name: str) -> Any:
        if archive.getinfo(name).file_size > _MAX_JSON_BYTES:
            raise ShardingError(f"its member {name} is over 1 GiB, which no real graph is")
        return json.loads(archive.read(name))

    names = archive.namelist()
    models = [name for name in names if name.split("/")[-2:-1] == ["models"]]
    models = [name for name in models if name.endswith(".json")]
    if len(models) > 1:
        models = [name for name in models if name.endswith("/model.json")]
    if not models:
        raise ShardingError(
            "it holds no exported program named 'model', or is cut short; "
            "save one with torch.export.save from PyTorch 2.9 or later"
        )
    root, _, stem = models[0].removesuffix(".json").rpartition("models/")
    table = f"{root}data/weights/{stem}_weights_config.json"
    return read(models[0]), read(table)["config"] if table in names else {}


def _program(model: Any, weights: Any) -> Program:
    major = model["schema_version"]["major"]
    if major != _SCHEMA_MAJOR:
        raise ShardingError(
            f"it has version {major} of PyTorch's export schema, but shardwise reads version "
            f"{_SCHEMA_MAJOR}; if you trust the file, load it in Python and pass the program to "
            "shardwise.frontend.from_exported"
        )
    module = model["graph_module"]
    block = _Reader(module["graph"], "").block()
    specs = [_variant(spec) for spec in module["signature"]["output_specs"]]
    results = list(zip(specs, block.outputs, strict=True))
    returned = [ref for (kind, _), ref in results if kind == "user_output"]
    tree = json.loads(module["module_call_graph"][0]["signature"]["out_spec"])[1]
    fields = module.get("treespec_namedtuple_fields", {})

    def open_node(node: Any) -> tuple[Any, Sequence[Any]] | None:
        if node["type"] is None:
            return None
        if node["type"] == "collections.namedtuple":
            return fields.get(node["context"], {}).get("field_names"), node["children_spec"]
        context = node["context"]
        is_json = isinstance(context, str) and context.startswith("[")
        return json.loads(context) if is_json else context, node["children_spec"]

    return Program(
        _tied(_sources(module, block), weights, block.calls),
        block.calls,
        {label: ref for label, ref in zip(output_labels(tree, open_node), returned) if ref},
        {
            spec[_MUTATIONS[kind]]: ref
            for (kind, spec), ref in results
            if ref and kind in _MUTATIONS
        },
    )


def _sources(module: Any, block: Block) -> list[Source]:
    sources = []
    for spec, ref in zip(module["signature"]["input_specs"], block.inputs, strict=True):
        if ref is not None:
            kind, fields = _variant(spec)
            role, key = ("input", None) if kind == "user_input" else _STATE[kind]
            wants_gradient = module["graph"]["tensor_values"][ref.name]["requires_grad"]
            trainable = bool(wants_gradient) and role in ("input", "parameter")
            sources.append(Source(ref, role, _text(fields[key]) if key else ref.name, trainable))
    return sources


def _tied(sources: list[Source], weights: Any, calls: Sequence[Call]) -> tuple[Source, ...]:
    """Mark the further names of tied parameters. The program reads only one of the names."""
    readers: dict[str, set[str]] = {}
    for call in all_calls(calls):
        for ref in refs_in(list(call.arguments.values())):
            readers.setdefault(ref.name, set()).add(call.module)
    parameters = [source for source in sources if source.role == "parameter"]

    def are_tied(unread: Source, read: Source) -> bool:
        if unread.ref[1:] != read.ref[1:] or read.ref.name not in readers:
            return False
        stored = weights.get(unread.name)
        if stored and stored["tensor_meta"] and stored["tensor_meta"]["device"]["type"] != "meta":
            return bool(stored == weights.get(read.name))
        # Meta tensors have no storage to compare, but a tied one is read in its twin's module.
        owner = unread.name.rpartition(".")[0]
        return owner != read.name.rpartition(".")[0] and owner in readers[read.ref.name]

    group_of = {}
    for source in parameters:
        if source.ref.name not in readers:
            twins = (other.name for other in parameters if are_tied(source, other))
            group_of[source.name] = next(twins, source.name)
    first_names: dict[str, str] = {}
    marked = []
    for source in sources:
        if source.role == "parameter":
            first = first_names.setdefault(group_of.get(source.name, source.name), source.name)
            source = source._replace(tied_to=None if first == source.name else first)
        marked.append(source)
    return tuple(marked)


class _Reader:
    """Reads one graph. `scope` keeps the names of an inner graph apart from the outer ones."""

    def __init__(self, graph: Any, scope: str) -> None:
        self._graph = graph
        self._scope = scope

    def block(self) -> Block:
        graph = self._graph
        calls = tuple(map(self._call, graph["nodes"]))
        return Block(self._refs(graph["inputs"]), calls, self._refs(graph["outputs"]))

    def _call(self, node: Any) -> Call:
        arguments = {
            _text(given["name"]) or str(at): self._argument(given["arg"])
            for at, given in enumerate(node["inputs"])
        }
        stack = node["metadata"].get("nn_module_stack", "")  # key,path,class;key,path,class
        module = module_path([entry.split(",")[1] for entry in stack.split(";") if "," in entry])
        op = _text(node["target"]).removeprefix("torch.ops.")
        outputs = [] if node["outputs"] == [{"as_none": True}] else node["outputs"]
        return Call(_text(node.get("name") or op), op, arguments, self._refs(outputs), module)

    def _refs(self, arguments: Any) -> tuple[Ref | None, ...]:
        refs: list[Ref | None] = []
        for held in map(self._argument, arguments):
            items = held if isinstance(held, list) else [held]
            refs += [item if isinstance(item, Ref) else None for item in items]
        return tuple(refs)

    def _argument(self, argument: Any) -> Any:
        kind, value = _variant(argument)
        match kind.removeprefix("as_"):
            case "none":
                return None
            case "int" | "float" | "bool" | "string" | "ints" | "floats" | "bools" | "strings":
                return _with_numbers(value) if "float" in kind else value
            case "tensor":
                return self._ref(value["name"])
            case "tensors":
                return [self._ref(item["name"]) for item in value]
            case "optional_tensor":
                return self._argument(value)
            case "optional_tensors":
                return [self._argument(item) for item in value]
            case "sym_int" | "sym_float" | "sym_bool":
                return self._symbolic(kind[3:], value)
            case "sym_ints" | "sym_floats" | "sym_bools":
                return [self._symbolic(kind[3:-1], item) for item in value]
            case "scalar_type":
                return Symbol("dtype", _dtype(value))
            case "memory_format":
                return Symbol("memory_format", _MEMORY_FORMATS.get(value, "preserve_format"))
            case "layout" if value == 7:
                return Symbol("layout", "strided")
            case "device":
                return Symbol("device", _text(value["type"]))
            case "graph":
                return _Reader(value["graph"], f"{self._scope}{value['name']}/").block()
        return Symbol("unknown", kind.removeprefix("as_"))

    def _ref(self, name: str) -> Ref:
        meta = self._graph["tensor_values"][name]
        shape, strides = (tuple(map(_size, meta[key])) for key in ("sizes", "strides"))
        offset = _size(meta["storage_offset"])
        return Ref(self._scope + name, shape, _dtype(meta["dtype"]), strides, offset)

    def _symbolic(self, kind: str, argument: Any) -> Any:
        form, value = _variant(argument)
        if form == "as_name":
            value = _example(self._graph[f"{kind}_values"][value])
        return Symbol("unknown", "a number read from a tensor") if value is None else value


def _variant(union: Any) -> tuple[str, Any]:
    [(kind, value)] = union.items()
    return kind, value


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{value!r} should be text")
    return value


def _with_numbers(value: Any) -> Any:
    """Infinities and NaN are stored as text."""
    return [float(item) for item in value] if isinstance(value, list) else float(value)


def _dtype(number: int) -> str:
    return _DTYPES.get(number, f"number {number}")


def _example(symbolic: Any) -> Any:
    """A number's value, which for a dynamic size is its example's. None if it has none."""
    kind, value = _variant(symbolic)
    if kind != "as_expr":
        return value
    return _variant(value["hint"])[1] if value.get("hint") else None


def _size(symbolic: Any) -> int:
    size = _example(symbolic)
    if size is not None and type(size) is not int:
        raise TypeError(f"{size!r} should be a size")
    return -1 if size is None else size
