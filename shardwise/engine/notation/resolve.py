"""Completes parsed notation from the op's signature, and refuses what could not be sound."""

from shardwise.engine.notation.known import known_from
from shardwise.engine.notation.parser import INTEGER_TYPES, parse_notation, rule_arguments
from shardwise.engine.notation.syntax import (
    Axis,
    NamedFactor,
    Notation,
    NotationError,
    Output,
    Span,
    names_in,
)
from shardwise.schema import Schema

__all__: list[str] = []


def read_notation(text: str, schema: Schema) -> Notation:
    """Raises NotationError if the text cannot be read, or does not fit the forward op."""
    everything = (0, len(text))
    integers = [a.name for a in rule_arguments(schema) if a.type in INTEGER_TYPES]
    notation = _with_lengths(parse_notation(text, schema), schema, integers, everything)
    notation = _with_sizes(notation, integers)
    for factor in notation.factors:
        if factor.each:
            _check_each(factor, notation)
        if factor.short:
            _check_short(factor, notation)
    notation = notation._replace(factors=tuple(_settled(f, notation) for f in notation.factors))
    if notation.plus and notation.outputs[0].length:
        raise NotationError("nothing can be added to a list. Remove `plus`.", everything)
    _check_known(notation, everything)
    return notation


def _with_lengths(notation: Notation, schema: Schema, integers: list[str], at: Span) -> Notation:
    """Lists whose items have factors of their own are paired up, and so are equally long."""
    own = {factor.name for factor in notation.factors if factor.each}
    paired = [t.name for t in notation.inputs if t.length and own & names_in(t.axes)]
    inputs = [t._replace(length=paired[0]) if t.name in paired else t for t in notation.inputs]
    lengths = {f"{t.name}.size()": t.length for t in inputs if t.length}

    def length(output: Output, declared: str | None) -> str | None:
        declared = "".join((declared or "").split())
        if declared in integers and not own & names_in(output.axes):
            return declared
        if paired and (own & names_in(output.axes) or not declared):
            return paired[0]
        if declared in lengths:
            return lengths[declared]
        if any(factor.name == output.name for factor in notation.factors):
            return output.name
        if lengths and not declared:
            return next(iter(lengths.values()))
        raise NotationError(
            f"nothing tells the length of the list {output.name}. Declare it as {{x.size()}} or an "
            f"integer attribute, or name the factor that counts its items {output.name}.",
            at,
        )

    outputs = [
        output._replace(length=length(output, declared.length)) if output.length else output
        for output, declared in zip(notation.outputs, schema.outputs)
    ]
    return notation._replace(inputs=tuple(inputs), outputs=tuple(outputs))


def _with_sizes(notation: Notation, integers: list[str]) -> Notation:
    sources = {t.name: t.length for t in reversed(notation.tensors) if t.length}
    sources |= {name: name for name in integers}
    factors = [
        f if f.is_run else f._replace(sized_by=sources.get(f.name)) for f in notation.factors
    ]
    used = {f.sized_by for f in factors} | {tensor.length for tensor in notation.tensors}
    attributes = tuple(name for name in integers if name in used)
    return notation._replace(factors=tuple(factors), size_attributes=attributes)


def _settled(factor: NamedFactor, notation: Notation) -> NamedFactor:
    """The factor with its final kind."""
    holders = [tensor for tensor in notation.tensors if factor.name in names_in(tensor.axes)]
    # No device could make just a part of a new factor, or hold just a part of a list.
    is_new = not any(tensor in holders for tensor in notation.inputs)
    counts_items = any(t.length and t.length == factor.sized_by for t in notation.tensors)
    is_joined = factor.each and not all(tensor.length for tensor in holders)
    if is_new or counts_items or is_joined:
        return factor._replace(kind="whole")
    name = factor.name
    for output in notation.outputs:
        if output in holders or name in output.independent_of or factor.kind == "whole":
            continue
        if factor.each and not _is_paired(output, notation):
            raise NotationError(
                f"{output.name} lacks the factor {name}, which each item may shard in its own way, "
                f"so no pending reduction could describe it. Write `; whole {name}`.",
                factor.span,
            )
        if factor.kind == "free":
            raise NotationError(
                f"{output.name} lacks the factor {name}. Add `; sum {name}` (or max, min, avg...) "
                f"if it is reduced that way, `; independent {output.name} of {name}` if it reads "
                f"no input that has it, or else `; whole {name}`.",
                factor.span,
            )
    return factor


def _is_paired(output: Output, notation: Notation) -> bool:
    own = {factor.name for factor in notation.factors if factor.each}
    return any(t.length == output.length for t in notation.inputs if own & names_in(t.axes))


def _check_each(factor: NamedFactor, notation: Notation) -> None:
    name = factor.name
    is_listed = any(t.length and name in names_in(t.axes) for t in notation.inputs)
    if factor.sized_by or not is_listed:
        raise NotationError(
            f"`each` needs a factor that the items of an input list give a size to, which {name} "
            "is not. Remove it from the clause.",
            factor.span,
        )
    for tensor in notation.tensors:
        for axis in () if tensor.length else tensor.axes:
            if name in axis.terms and (factor.is_run or axis.terms != (name,)):
                raise NotationError(
                    f"{tensor.name} is no list, so it can hold each item's {name} only end to end. "
                    f"Make {name} a single axis of it.",
                    factor.span,
                )


def _check_short(factor: NamedFactor, notation: Notation) -> None:
    name = factor.name
    axes = [axis for tensor in notation.tensors for axis in tensor.axes if name in axis.terms]
    products = [axis.terms for axis in axes if isinstance(axis, Axis) and len(axis.terms) > 1]
    is_blocks = [
        terms[0] == name
        and len(terms) == 2
        and (terms[1] in notation.size_attributes or (isinstance(terms[1], int) and terms[1] > 0))
        for terms in products
    ]
    if factor.each or not is_blocks or not all(is_blocks):
        raise NotationError(
            f"`short` needs a factor that counts the blocks of every tensor alike. Write its axes "
            f"as {name}, or as ({name} 128) with a number or an integer attribute.",
            factor.span,
        )


def _check_known(notation: Notation, everything: Span) -> None:
    """Every call must tell the rank of each input's runs, and the shape of each output."""
    required = [tensor for tensor in notation.inputs if not tensor.optional]
    for tensor in notation.inputs:
        known = known_from(notation, [*required, tensor], notation.size_attributes)
        for name in known.open_runs(tensor):
            raise NotationError(
                f"nothing tells how many axes {name}* has. Give it a tensor with no other run, or "
                "place the axis after it by an attribute, as in: a* n[axis] b*",
                notation.factor(name).span,
            )
    known = known_from(notation, required, notation.size_attributes)
    for output in notation.outputs:
        for name in known.open_factors(output):
            raise NotationError(
                f"no required input tells the size of {name}. Give it an axis of its own, "
                "or name it, or the other factors of its axis, after an integer attribute.",
                notation.factor(name).span,
            )
        if not known.has_shape(output):
            raise NotationError(
                f"no required input tells the length of the list {output.name}. Make the list that "
                "it follows required.",
                everything,
            )
