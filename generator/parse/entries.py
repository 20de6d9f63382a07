"""Turns a file's YAML into entries, checking all that one entry can tell."""

import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import TypeVar

from shardwise.errors import did_you_mean
from shardwise.schema import Schema

from ..diagnostics import Fault, Report, Text, quoted
from ..model import Entry
from .loader import Fields, Items, Node, load
from .signature import (
    Signature,
    parse_args,
    parse_forward,
    parse_name,
    parse_outputs,
    parse_pairs,
    python_name,
)
from .splitting import split

FORMAT_VERSION = 1

# The keys that each mapping may hold. Many only matter to Paddle's own code generators.
SECTION_KEYS = {
    "infer_meta": ("func", "param", "spmd_rule", "local_shape", "global_shape"),
    "kernel": ("func", "param", "data_type", "backend", "layout", "force_backend"),
    "data_transform": ("skip_transform", "support_trans_dtype"),
}
COMMON_KEYS = (
    *("args", "output", "description", "backward", "torch_op", "replicated", *SECTION_KEYS),
    *("optional", "intermediate", "no_need_buffer", "inplace", "view", "invoke", "composite"),
    *("interfaces", "traits", "support_dygraph_mode", "support_tensor"),
)
ENTRY_KEYS = {"op": ("op", *COMMON_KEYS), "backward_op": ("backward_op", "forward", *COMMON_KEYS)}

_NULLS = ("", "~", "null", "Null", "NULL")
_TORCH_OP = re.compile(r"([A-Za-z_]\w*)::([A-Za-z_]\w*)(\.[A-Za-z_]\w*)?", re.ASCII)
_T = TypeVar("_T")


def read_entries(path: Path, report: Report) -> list[Entry] | None:
    """The file's entries, or None if it is unreadable as a whole."""
    documents = load(path, report)
    if documents is None:
        return None
    entries = []
    try:
        for fields in _mappings(documents, report):
            try:
                entries.append(_EntryReader(fields, report).entry())
            except Fault as fault:
                report.error(fault)
    except Fault as fault:
        report.error(fault)
        return None
    return entries


def _mappings(documents: list[Node], report: Report) -> Iterator[Fields]:
    hint = "Start each entry with `- op : name` or `- backward_op : name`."
    for document in documents:
        if _is_null(document):
            continue
        if not isinstance(document, Items):
            raise Fault(document.place, "the file must be a list of ops", hint)
        for item in document.values:
            if not isinstance(item, Fields):
                report.error(Fault(item.place, "an entry must be a mapping of keys", hint))
            elif _own_keys(item) == ["version"]:
                _check_version(item.values["version"])
            elif _own_keys(item):
                yield item


def _check_version(version: Node) -> None:
    written = version.value if isinstance(version, Text) else ""
    if written == str(FORMAT_VERSION):
        return
    if written.isdecimal() and written.strip("0"):
        message = (
            f"the file has format version {written}, but this shardwise reads {FORMAT_VERSION}"
        )
        raise Fault(version.place, message, "Install a newer shardwise.")
    raise Fault(version.place, "cannot read the version", f"Write `- version : {FORMAT_VERSION}`.")


def _own_keys(fields: Fields) -> list[str]:
    """A key that starts with `x-` is the user's: a note, or a home for an anchor."""
    return [key for key in fields.keys if not key.startswith("x-")]


def _is_null(node: Node) -> bool:
    return isinstance(node, Text) and node.value in _NULLS


class _EntryReader:
    def __init__(self, fields: Fields, report: Report) -> None:
        self._report = report
        self._kind = "backward_op" if "backward_op" in fields.keys else "op"
        self._place = fields.place
        self._values: dict[str, Node] = {}  # by path, such as "kernel.param"
        self._add(fields, "", ENTRY_KEYS[self._kind])
        self._is_valid = True

    def entry(self) -> Entry:
        name = self._text(self._kind, required=True)
        if name is None:
            hint = "Add `op : name` or `backward_op : name`."
            raise Fault(self._place, "this entry has no name", hint)
        op_name = parse_name(name)
        signature = Signature(
            self._declared(name, "args", parse_args) or {},
            self._declared(name, "output", parse_outputs) or {},
        )
        is_backward = self._kind == "backward_op"
        line = self._declared(name, "forward", parse_forward) if is_backward else None
        forward, restated = line or (None, None)
        torch_op = self._text("torch_op")
        schema = self._schema(op_name, signature)._replace(torch_op=self._operator(torch_op))
        if restated:
            schema = schema._replace(
                forward_args=tuple(arg.name for arg in restated.args.values()),
                forward_outputs=tuple(output.name for output in restated.outputs.values()),
            )
        return Entry(
            name=name,
            schema=schema,
            signature=signature,
            is_valid=self._is_valid,
            is_backward=is_backward,
            rule=self._text("infer_meta.spmd_rule"),
            backward=self._text("backward"),
            forward=forward,
            forward_signature=restated,
            torch_op=torch_op,
            is_replicated=self._is_replicated(),
        )

    def _is_replicated(self) -> bool:
        flag = self._text("replicated")
        if flag is None or flag.value.lower() == "false":
            return False
        if flag.value.lower() != "true":
            self._report.error(Fault(flag, "`replicated` must be true or false"))
        elif self._text("infer_meta.spmd_rule"):
            self._report.error(Fault(flag, "a replicated op has no `spmd_rule`", "Remove one."))
        return True

    def _schema(self, name: str, signature: Signature) -> Schema:
        args, outputs = signature.args.values(), signature.outputs.values()
        arg_names, output_names = [arg.name for arg in args], [output.name for output in outputs]
        inputs = [arg.name for arg in args if arg.is_tensor]
        # Only PyTorch has attributes that may be None.
        may_be_none = arg_names if "torch_op" in self._values else inputs
        optional = self._names("optional", "tensor", may_be_none + output_names) or ()
        description, infer_meta = self._text("description"), self._text("infer_meta.func")
        view, traits = self._pairs("view", inputs, output_names), self._values.get("traits")
        return Schema(
            name=name,
            args=tuple(
                arg._replace(optional=arg.name in may_be_none and arg.name in optional)
                for arg in args
            ),
            outputs=tuple(output._replace(optional=output.name in optional) for output in outputs),
            description=description.value if description else "",
            rule_params=self._params("kernel.param", arg_names),
            infer_meta=infer_meta.value if infer_meta else None,
            infer_meta_params=self._params("infer_meta.param", arg_names),
            inplace=self._pairs("inplace", inputs, output_names),
            intermediate=self._names("intermediate", "output", output_names) or (),
            no_need_buffer=self._names("no_need_buffer", "input tensor", inputs) or (),
            view=view,
            forward_only=isinstance(traits, Text) and "ForwardOnlyTrait" in traits.value,
        )

    def _operator(self, text: Text | None) -> str | None:
        """The name that PyTorch gives the operator, which leaves the default overload out."""
        if text is None:
            return None
        if _TORCH_OP.fullmatch(text.value):
            return text.value.removesuffix(".default")
        meant = text.value.removeprefix("torch.ops.").replace(".", "::", 1)
        hint = "Write it like mine::scores, or with an overload, aten::sum.dim_IntList."
        hint = f"Write {meant}." if _TORCH_OP.fullmatch(meant) else hint
        self._report.error(Fault(text, f"{quoted(text.value)} is no operator's name", hint))
        return None

    def _add(self, fields: Fields, prefix: str, allowed: Collection[str]) -> None:
        for key in _own_keys(fields):
            value, written = fields.values[key], fields.keys[key]
            if key not in allowed:
                message = f"unknown key {quoted(key)}"
                self._report.error(Fault(written, message, _key_hint(key, allowed)))
            elif key not in SECTION_KEYS:
                self._values[prefix + key] = value
            elif isinstance(value, Fields):
                self._add(value, f"{key}.", SECTION_KEYS[key])
            elif not _is_null(value):
                hint = f"Write them indented below it, such as `{SECTION_KEYS[key][0]} : ...`."
                self._report.error(Fault(value.place, f"`{key}` must hold keys", hint))

    def _text(self, key: str, *, required: bool = False) -> Text | None:
        """Where a value may be left out, `null` leaves it out. Elsewhere it is a word."""
        value = self._values.get(key)
        if isinstance(value, Items | Fields):
            hint = "Write it on one line, in single quotes if it starts with a bracket."
            self._report.error(Fault(value.place, f"`{key}` must be text", hint))
            return None
        return None if value is None or (_is_null(value) and not required) else value

    def _declared(self, name: Text, key: str, parse: Callable[[Text, Report], _T]) -> _T | None:
        """Part of the signature. After a fault here, checks that depend on it are skipped."""
        errors, parsed = len(self._report.errors), None
        try:
            if key not in self._values:
                raise Fault(name, f"{name.value} has no `{key}`", f"Add `{key} : {_SAMPLES[key]}`.")
            if text := self._text(key, required=key == "forward"):
                parsed = parse(text, self._report)
        except Fault as fault:
            self._report.error(fault)
        self._is_valid &= len(self._report.errors) == errors
        return parsed

    def _words(self, key: str, known: Collection[str]) -> list[Text] | None:
        """`a, b` or `[a, b]`."""
        value = self._values.get(key)
        if value is None or (
            isinstance(value, Text) and _is_null(value) and value.value not in known
        ):
            return None
        try:
            if isinstance(value, Text):
                return split(value)
            words = [item for item in value.values if isinstance(item, Text)]
            if len(words) != len(value.values):
                raise Fault(value.place, f"`{key}` must list names", "Write it like [x, y].")
        except Fault as fault:
            self._report.error(fault)
            return None
        return words

    def _names(self, key: str, what: str, known: Collection[str]) -> tuple[str, ...] | None:
        words = self._words(key, known)
        if words is None:
            return None
        return tuple(python_name(w.value) for w in words if self._is_known(w, key, what, known))

    def _params(self, key: str, args: Collection[str]) -> tuple[str, ...] | None:
        """Parameters go by position, so a stale name or a constant keeps its place."""
        words = self._words(key, args)
        if words is None:
            return None
        for word in words:
            if word.value not in ("true", "false") and not word.value.lstrip("-").isdecimal():
                self._is_known(word, key, "argument", args)
        return tuple(python_name(word.value) for word in words)

    def _pairs(
        self, key: str, inputs: Collection[str], outputs: Collection[str]
    ) -> tuple[tuple[str, str], ...]:
        try:
            pairs = parse_pairs(text) if (text := self._text(key)) else []
        except Fault as fault:
            self._report.error(fault)
            return ()
        return tuple(
            (python_name(source.value), python_name(target.value))
            for source, target in pairs
            if self._is_known(source, key, "input tensor", inputs)
            & self._is_known(target, key, "output", outputs)
        )

    def _is_known(self, word: Text, key: str, what: str, known: Collection[str]) -> bool:
        if python_name(word.value) in known:
            return True
        if self._is_valid:
            message = f"`{key}` names {quoted(word.value)}, but the op has no such {what}"
            hint = did_you_mean(word.value, known) or f"It has: {', '.join(known) or 'none'}."
            self._report.tolerate(Fault(word, message, hint))
        return False


_SAMPLES = {
    "args": "(Tensor x)",
    "output": "Tensor(out)",
    "forward": "name (Tensor x) -> Tensor(out)",
}


def _key_hint(key: str, allowed: Collection[str]) -> str:
    if key == "forward":
        return "Only an entry that starts with `backward_op` has a `forward` line."
    if key == "version":
        return f"Give it an entry of its own: `- version : {FORMAT_VERSION}`."
    if homes := [f"`{section}`" for section, keys in SECTION_KEYS.items() if key in keys]:
        return f"Indent it under {' or '.join(homes)}."
    return did_you_mean(key, allowed) or f"The keys here are {', '.join(allowed)}."
