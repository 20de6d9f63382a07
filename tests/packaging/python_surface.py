"""Describes what a program can rely on in a public value, and tells what a later one breaks."""

import dataclasses
import dis
import enum
import inspect
from collections.abc import Mapping, Set
from inspect import Parameter
from itertools import zip_longest

from shardwise.engine import Kernel

_PROTOCOLS = (
    *("__call__", "__contains__", "__enter__", "__getitem__", "__hash__", "__iter__"),
    *("__len__", "__or__"),
)
_POSITIONAL = ("positional-only", "positional or keyword")
_VARIADIC = ("variadic positional", "variadic keyword")


def describe(value):
    """JSON data that names no module, so that a definition may move."""
    if isinstance(value, Kernel):
        return {"rules": [*value.names, *value.gradient_names], **describe(value.describe)}
    if inspect.isclass(value):
        return _class(value)
    if inspect.isroutine(value) or hasattr(value, "__wrapped__"):
        return {"parameters": _parameters(value)}
    return {"value": repr(value)} if isinstance(value, str | int | float) else {}


def _class(cls):
    found = {"bases": [base.__name__ for base in cls.__mro__[1:] if _is_relied_on(base)]}
    if issubclass(cls, enum.Enum):
        found["enum members"] = [f"{name}={m.value!r}" for name, m in cls.__members__.items()]
    elif any(inspect.isfunction(method) for method in (cls.__init__, cls.__new__)):
        found["parameters"] = _parameters(cls)
    if dataclasses.is_dataclass(cls):
        found["fields"] = [field.name for field in dataclasses.fields(cls)]
    elif issubclass(cls, tuple):
        found["fields"] = list(cls._fields)
    return found | {"members": {name: _member(cls, name) for name in _member_names(cls)}}


def _is_relied_on(base):
    """What `isinstance` and `except` are given."""
    return issubclass(base, Exception) or base.__name__ in ("tuple", "str", "Enum", "Module")


def _member_names(cls):
    names = set()
    for base in cls.__mro__:
        if base.__module__.partition(".")[0] in ("builtins", "enum", "torch", "typing"):
            continue
        names.update(vars(base), vars(base).get("__annotations__", ()))
        for method in filter(inspect.isfunction, vars(base).values()):
            code = dis.get_instructions(method)
            names.update(each.argval for each in code if each.opname == "STORE_ATTR")
    public = [name for name in names if not name.startswith("_")]
    supported = [name for name in _PROTOCOLS if name in dir(cls) and getattr(cls, name)]
    return sorted(public + supported)


def _member(cls, name):
    """A property may become a field and back, but neither may become a method."""
    member = inspect.getattr_static(cls, name, None)
    if isinstance(member, staticmethod | classmethod):
        return {"kind": "class method", "parameters": _parameters(getattr(cls, name))}
    if name in _PROTOCOLS and name != "__call__":
        return {}
    if inspect.isfunction(member) or hasattr(member, "__wrapped__"):
        return {"kind": "method", "parameters": _parameters(member)[1:]}
    return {"kind": "attribute"}


def _parameters(function):
    """Each as its name, its kind and, if it has one, its default."""
    fields = dataclasses.fields(function) if dataclasses.is_dataclass(function) else ()
    made = {f.name: f.default_factory() for f in fields if callable(f.default_factory)}
    return [
        [p.name, p.kind.description]
        + ([] if p.default is Parameter.empty else [_text(made.get(p.name, p.default))])
        for p in inspect.signature(function).parameters.values()
    ]


def _text(value):
    """A default, without addresses, modules, or the fields that a record may gain."""
    if isinstance(value, enum.Enum):
        return value.name
    if hasattr(value, "_fields") or dataclasses.is_dataclass(value):
        parameters = inspect.signature(type(value)).parameters.values()
        given = [p.name for p in parameters if getattr(value, p.name) != p.default]
        fields = [f"{name}={_text(getattr(value, name))}" for name in given]
        return f"{type(value).__name__}({', '.join(fields)})"
    if isinstance(value, Mapping):
        return repr(dict(value))
    if isinstance(value, Set):
        return f"set({sorted(value)})"
    if inspect.isroutine(value) or inspect.isclass(value):
        return value.__name__
    return "object()" if type(value) is object else repr(value)


def breaks(name, old, new):
    """What `new` no longer gives a program that was written against `old`."""
    for key in "kind", "value":
        if key in old and old[key] != new.get(key):
            yield f"{name}: its {key} was {old[key]}, and is {new.get(key)}"
    for key in "bases", "enum members", "rules":
        for lost in sorted({*old.get(key, ())} - {*new.get(key, ())}):
            yield f"{name}: {lost} is no longer among its {key}"
    for key in "fields", "outputs":
        if key in old and new.get(key, [])[: len(old[key])] != old[key]:
            yield f"{name}: its {key} were {old[key]}, and are {new.get(key)}"
    if "parameters" in old:
        problems = _call_breaks(old["parameters"], new.get("parameters"))
        yield from (f"{name}: {problem}" for problem in problems)
    for member, description in old.get("members", {}).items():
        if member in new.get("members", ()):
            yield from breaks(f"{name}.{member}", description, new["members"][member])
        else:
            yield f"{name}.{member} is gone"


def _call_breaks(old, new):
    if new is None:
        yield "it can no longer be called with its parameters"
        return
    before, after = (
        {kind if kind in _VARIADIC else name: (kind, default) for name, kind, *default in side}
        for side in (old, new)
    )
    for name, (kind, default) in before.items():
        if name not in after:
            yield f"the parameter {name} is gone"
        elif after[name][0] != kind:
            yield f"{name} was {kind}, and is {after[name][0]}"
        elif default and after[name][1] != default:
            yield f"the default of {name} was {default[0]}, and is {[*after[name][1], 'gone'][0]}"
    for name, (kind, default) in after.items():
        if name not in before and kind not in _VARIADIC and not default:
            yield f"{name} is new and required"
    order = ([name for name, kind, *_ in side if kind in _POSITIONAL] for side in (old, new))
    for position, (was, now) in enumerate(zip_longest(*order)):
        if was != now and (was or "variadic positional" in before):
            yield f"position {position} was {was or '*args'}, and is {now}"
