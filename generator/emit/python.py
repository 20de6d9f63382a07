"""How ops are spelt in Python. Everything of the user's that enters code passes through here."""

import math
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from shardwise.schema import REQUIRED, Argument, Output, Schema

from ..model import BoundOp
from ..parse.defaults import KINDS, is_list
from ..parse.signature import gradient_name
from .formatting import LINE_LENGTH

_BUILTINS = ("bool", "float", "int", "str", "tuple")
_STRINGS = re.compile(r"""("{3}|"|')(?:\\.|(?!\1)[^\\])*+\1|#[^\n]*""", re.DOTALL)
_PYTHON_TYPES = {"number": "float", "dtype": "str", "place": "str"}


class Scope:
    """The names that generated code gives to its helpers.

    An op may be called `int` or `Result`. The helper then steps aside and becomes `_int`, which
    no name in the YAML can be.
    """

    def __init__(self, schemas: Iterable[Schema]) -> None:
        self._taken: set[str] = set()
        for schema in schemas:
            self._taken |= {schema.name, f"{schema.name}_op"}
            self._taken |= {arg.name for arg in schema.args} | {out.name for out in schema.outputs}
        self._names: dict[tuple[str, str], str] = {}

    def __call__(self, name: str, origin: str = "") -> str:
        """What a helper is called. `origin` tells apart two that have the same name."""
        if (name, origin) not in self._names:
            alias = name
            while alias in self._taken:
                alias = f"_{alias}"
            self._taken.add(alias)
            self._names[name, origin] = alias
        return self._names[name, origin]

    def imported(self, name: str) -> str:
        """What follows `import` to bring a helper in."""
        return name if self(name) == name else f"{name} as {self(name)}"

    def hidden_builtins(self) -> list[str]:
        return [name for name in _BUILTINS if self(name) != name]


class Parameter(NamedTuple):
    name: str
    annotation: str
    default: str | None = None

    def __str__(self) -> str:
        text = f"{self.name}: {self.annotation}"
        return text if self.default is None else f"{text} = {self.default}"


class Function(NamedTuple):
    """An op, with the parts of its generated functions as source text."""

    op: BoundOp
    parameters: list[Parameter]
    mesh: Parameter | None  # for an op that may be called without a tensor
    wanted: list[Parameter]  # the reverse's keywords, one per output
    inputs: str  # the names of the result's views
    outputs: str


class Package:
    """The functions of a generated package, and the views of tensors that they share."""

    def __init__(self, ops: Sequence[BoundOp]) -> None:
        self.scope = Scope(op.schema for op in ops)
        self.views: dict[tuple[Parameter, ...], str] = {}
        self._stems: Counter[str] = Counter()
        self._schemas = {op.name: op.schema for op in ops}
        self.functions = [self._function(op) for op in ops]

    def literal(self, value: object) -> str:
        if isinstance(value, Schema | Argument | Output):
            return self._record(value)
        if isinstance(value, tuple):
            return tuple_of(map(self.literal, value))
        if isinstance(value, float) and not math.isfinite(value):
            return f'{self.scope("float")}("{value}")'
        return repr(value)

    def _record(self, record: Schema | Argument | Output) -> str:
        """Fields that have a default go by keyword, and only where they differ from it."""
        defaults, fields = record._field_defaults, []
        for name, value in record._asdict().items():
            if name not in defaults:
                fields.append(self.literal(value))
            elif value != defaults[name]:
                fields.append(f"{name}={self.literal(value)}")
        return f"{self.scope(type(record).__name__)}({', '.join(fields)})"

    def _function(self, op: BoundOp) -> Function:
        args, outputs = op.schema.args, op.schema.outputs
        tensors = [arg for arg in args if arg.is_tensor]
        taken = {arg.name for arg in args}
        mesh = None
        if all(arg.optional for arg in tensors):
            name, annotation = _unused("mesh", taken), self.scope("Mesh")
            mesh = Parameter(name, annotation)
            mesh = Parameter(name, f"{annotation} | None", "None") if tensors else mesh
        wanted = []
        for output in outputs:
            name = _unused(output.name, taken)
            taken.add(name)
            wanted.append(Parameter(name, self._wanted_type(output), "None"))
        absent = self._gradients_of_optionals(op)
        results = [out._replace(optional=out.optional or out.name in absent) for out in outputs]
        views = self._view(tensors), self._view(results)
        return Function(op, self._parameters(args), mesh, wanted, *views)

    def _parameters(self, args: Iterable[Argument]) -> list[Parameter]:
        parameters: list[Parameter] = []
        for arg in args:
            default = None
            if arg.optional:
                default = "None"
            elif arg.default is not REQUIRED:
                default = self.literal(arg.default)
            elif parameters and parameters[-1].default is not None:
                default = f"{self.scope('views')}.MISSING"
            parameters.append(Parameter(arg.name, self._argument_type(arg), default))
        return parameters

    def _argument_type(self, arg: Argument) -> str:
        kind = KINDS[arg.type]
        item = self.scope("TensorSpec" if arg.is_tensor else _PYTHON_TYPES.get(kind, kind))
        annotation = f"{self.scope('Sequence')}[{item}]" if is_list(arg.type) else item
        if arg.type == "IntArray":
            return f"{annotation} | {item}"
        return f"{annotation} | None" if arg.optional or kind in ("dtype", "place") else annotation

    def _wanted_type(self, output: Output) -> str:
        spec = f"{self.scope('TensorSpec')} | None"
        return f"{self.scope('Sequence')}[{spec}] | None" if is_list(output.type) else spec

    def _gradients_of_optionals(self, op: BoundOp) -> set[str]:
        """An absent input has no gradient, whether or not the YAML says so."""
        if op.forward is None:
            return set()
        pairs = zip(op.schema.forward_args, self._schemas[op.forward].args)
        return {gradient_name(name) for name, arg in pairs if arg.optional}

    def _view(self, tensors: Sequence[Argument] | Sequence[Output]) -> str:
        fields = tuple(Parameter(tensor.name, self._field_type(tensor)) for tensor in tensors)
        if fields not in self.views:
            words = [field.name.title().replace("_", "") for field in fields[:3]] or ["No"]
            stem = "".join(words) + "Tensors"
            self._stems[stem] += 1
            number = self._stems[stem]
            self.views[fields] = self.scope(f"{stem}{number}" if number > 1 else stem)
        return self.views[fields]

    def _field_type(self, tensor: Argument | Output) -> str:
        spec = self.scope("TensorSpec")
        annotation = f"{self.scope('tuple')}[{spec}, ...]" if is_list(tensor.type) else spec
        return f"{annotation} | None" if tensor.optional else annotation


def _unused(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    return name


def tuple_of(items: Iterable[object]) -> str:
    texts = [str(item) for item in items]
    return f"({texts[0]},)" if len(texts) == 1 else f"({', '.join(texts)})"


def docstring(text: str) -> str:
    """A function's docstring, whatever the text holds. The first line's indent is left out."""
    escaped = "".join(
        character if character.isprintable() or character == "\n" else ascii(character)[1:-1]
        for character in text.strip().replace("\\", "\\\\")
    )
    escaped = re.sub(r'"(?="|$)', r'\\"', escaped)
    width = LINE_LENGTH - len('    """"""')
    lines = [
        wrapped
        for line in re.sub(r"\n\s*\n", "\n\n", escaped).split("\n")
        for wrapped in textwrap.wrap(line, width, break_long_words=False) or [""]
    ]
    body = textwrap.indent("\n".join(lines), "    ").lstrip()
    return f'"""{body}\n    """' if len(lines) > 1 else f'"""{body}"""'


def words(code: str) -> set[str]:
    """The names that some code mentions outside its strings, to import no others."""
    return set(re.findall(r"\w+", _STRINGS.sub(" ", code)))
