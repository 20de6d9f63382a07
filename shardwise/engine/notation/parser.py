"""Reads factor notation, such as `... m k, k n -> ... m n; sum k; linear x; linear y`."""

import re
from collections.abc import Collection, Sequence

from shardwise import dtypes
from shardwise.engine.notation.syntax import (
    BATCH,
    Axes,
    Axis,
    Input,
    NamedFactor,
    Notation,
    NotationError,
    Output,
    Run,
    Span,
)
from shardwise.errors import ShardingError, did_you_mean
from shardwise.schema import Argument, Schema
from shardwise.spec import PartialKind

__all__: list[str] = []

INTEGER_TYPES = ("int", "int64_t", "Scalar(int)", "Scalar(int64_t)")

_TOKEN = re.compile(r"\.\.\.|->|\w+|\S")
_SIZE = re.compile(r"[0-9]{1,18}")
_KINDS = ("whole", *map(str, PartialKind))
_CLAUSES = (*_KINDS, "linear", "plus", "dtype", "independent", "each", "short", "prefer")


def rule_arguments(schema: Schema) -> list[Argument]:
    by_name = {argument.name: argument for argument in schema.args}
    passed = by_name if schema.rule_params is None else schema.rule_params
    return [by_name[name] for name in passed if name in by_name]


def parse_notation(text: str, schema: Schema) -> Notation:
    """The notation as it is written: `resolve` adds what the signature implies."""
    return _Reader(text, schema).notation()


class _Reader:
    def __init__(self, text: str, schema: Schema) -> None:
        tokens = [(match[0], match.span()) for match in _TOKEN.finditer(text)]
        self._unread = [("", (max(len(text) - 1, 0), len(text))), *reversed(tokens)]
        self._schema, self._args = schema, rule_arguments(schema)
        self._factors: dict[str, NamedFactor] = {}
        self._inputs: dict[str, Input] = {}
        self._outputs: dict[str, Output] = {}

    def notation(self) -> Notation:
        tensors, outputs = [a for a in self._args if a.is_tensor], self._schema.outputs
        for a, axes in zip(tensors, self._side([a.name for a in tensors], "inputs")):
            length = a.name if a.type == "Tensor[]" else None
            self._inputs[a.name] = Input(a.name, axes, length, a.optional)
        self._expect("->", "a factor, ',' or '->'")
        for o, axes in zip(outputs, self._side([o.name for o in outputs], "outputs")):
            self._outputs[o.name] = Output(o.name, axes, o.name if o.type == "Tensor[]" else None)
        notation = Notation((), (), ())
        while self._accept(";") and self._peek():
            notation = self._clause(notation)
        self._expect("", "a factor, ',' or ';'")
        return notation._replace(
            inputs=tuple(self._inputs.values()),
            outputs=tuple(self._outputs.values()),
            factors=tuple(self._factors.values()),
        )

    def _side(self, names: Sequence[str], side: str) -> list[Axes]:
        start = self._span()[0]
        tensors = [self._tensor()]
        while self._accept(","):
            tensors.append(self._tensor())
        if len(tensors) != len(names):
            raise NotationError(
                f"the op's {side} are ({', '.join(names)}), but the notation has {len(tensors)}. "
                "Write the axes of each, with commas between tensors.",
                (start, self._span()[0]),
            )
        return tensors

    def _tensor(self) -> Axes:
        start = self._span()[0]
        axes: list[Axis | Run] = []
        seen: set[str] = set()
        while not axes or self._peek() not in (",", "->", ";", ""):
            if not self._accept("("):
                term = self._term(seen, allows_batch=True)
                is_run = isinstance(term, str) and self._factors[term].is_run
                axes.append(self._placed(Run(str(term)) if is_run else Axis((term,))))
            elif not axes and self._accept(")"):
                return ()
            else:
                terms = [self._term(seen)]
                while not self._accept(")"):
                    terms.append(self._term(seen))
                axes.append(self._placed(Axis(tuple(terms))))
        if BATCH in seen and any(axis.at for axis in axes):
            raise NotationError(
                "an attribute cannot place an axis beside `...`. Name the axes before and after "
                "it, as in: a* n[axis] b*",
                (start, self._span()[0]),
            )
        return tuple(axes)

    def _term(self, seen: set[str], *, allows_batch: bool = False) -> str | int:
        word, span = self._unread[-1]
        if _SIZE.fullmatch(word):
            return int(self._unread.pop()[0])
        if not (word.isidentifier() or (allows_batch and word == BATCH)):
            raise self._error("a factor, such as n", "A scalar is written ().")
        if word in seen:
            raise NotationError(f"{word} stands twice in one tensor. Rename one.", span)
        seen.add(self._unread.pop()[0])
        is_run = word == BATCH or self._accept("*")
        if self._factors.setdefault(word, NamedFactor(word, span, is_run=is_run)).is_run != is_run:
            raise NotationError(f"{word} is one axis, but {word}* any number. Rename one.", span)
        return word

    def _placed(self, axis: Axis | Run) -> Axis | Run:
        if self._accept("["):
            integers = self._attributes(*INTEGER_TYPES, "Scalar")
            axis = axis._replace(at=self._one_of(integers, "an integer attribute"))
            self._expect("]", "']'")
        elif axis == Axis((1,)) and self._accept("?"):
            axis = Axis((1,), when=self._one_of(self._attributes("bool"), "a boolean attribute"))
        return axis

    def _attributes(self, *types: str) -> list[str]:
        return [argument.name for argument in self._args if argument.type in types]

    def _clause(self, notation: Notation) -> Notation:
        keyword = self._one_of(_CLAUSES, "a clause")
        if keyword == "plus":
            single = [name for name, tensor in self._inputs.items() if not tensor.length]
            allowed = () if notation.plus else single
            return notation._replace(plus=self._one_of(allowed, "the only input that is added"))
        if keyword == "linear":
            group = self._several(self._inputs, "an input")
            return notation._replace(linear=(*notation.linear, group))
        if keyword == "prefer":
            self._one_of(["rank"], "what to prefer")
            return notation._replace(prefers_rank=True)
        if keyword in ("dtype", "independent"):
            output = self._outputs[self._one_of(self._outputs, "an output")]
            read = self._dtype if keyword == "dtype" else self._independent
            self._outputs[output.name] = read(output)
        else:
            self._factor_clause(keyword)
        return notation

    def _factor_clause(self, keyword: str) -> None:
        factors = self._factors
        if keyword == "each":
            for name in self._several([name for name in factors if name != BATCH], "a factor"):
                factors[name] = factors[name]._replace(each=True)
        elif keyword == "short":
            for name in self._several([n for n in factors if not factors[n].is_run], "a factor"):
                factors[name] = factors[name]._replace(short=True)
        else:
            open_factors = [name for name in factors if factors[name].kind == "free"]
            for name in self._several(open_factors, "a factor that has no kind yet"):
                factors[name] = factors[name]._replace(kind=keyword)

    def _independent(self, output: Output) -> Output:
        self._one_of(["of"], "'of'")
        own = {term for axis in output.axes for term in axis.terms}
        lacking = [name for name in self._factors if name not in own]
        names = self._several(lacking, f"a factor that {output.name} lacks")
        return output._replace(independent_of=output.independent_of + names)

    def _dtype(self, output: Output) -> Output:
        word, span = self._unread[-1]
        single = [name for name, tensor in self._inputs.items() if not tensor.length]
        try:
            dtype = dtypes.canonical(word)
        except ShardingError as error:
            if word in single:
                return output._replace(dtype=None, dtype_from=self._several(single, "an input"))
            if word in self._attributes("DataType"):
                return output._replace(dtype=None, dtype_from=(self._unread.pop()[0],))
            raise NotationError(str(error), span) from None
        self._unread.pop()
        return output._replace(dtype=dtype, dtype_from=())

    def _several(self, known: Collection[str], what: str) -> tuple[str, ...]:
        words: list[str] = []
        while not words or self._peek() not in (";", ""):
            if words:
                self._accept(",")
            words.append(self._one_of(known, what))
            if words[-1] in self._factors and self._factors[words[-1]].is_run:
                self._accept("*")
        return tuple(words)

    def _one_of(self, known: Collection[str], what: str) -> str:
        if self._peek() not in known:
            choices = f"Write one of: {', '.join(known)}." if known else ""
            raise self._error(what, did_you_mean(self._peek(), known).strip() or choices)
        return self._unread.pop()[0]

    def _peek(self) -> str:
        return self._unread[-1][0]

    def _span(self) -> Span:
        return self._unread[-1][1]

    def _accept(self, token: str) -> bool:
        found = self._peek() == token
        if found:
            self._unread.pop()
        return found

    def _expect(self, token: str, what: str) -> None:
        if not self._accept(token):
            raise self._error(what, "Notation looks like: m k, k n -> m n; sum k")

    def _error(self, expected: str, hint: str) -> NotationError:
        word, span = self._unread[-1]
        found = repr(word) if word else "the end"
        return NotationError(f"expected {expected}, found {found}. {hint}".strip(), span)
