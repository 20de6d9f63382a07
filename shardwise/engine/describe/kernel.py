"""Rule kernels: functions from shapes and attributes to a description, under their YAML names."""

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any, Generic, NamedTuple, ParamSpec

from shardwise.engine.describe.description import Description

__all__ = ["Kernel", "Parameter", "rule"]

P = ParamSpec("P")
Recovery = Callable[..., object]

_CO_VARARGS = 0x04


class Parameter(NamedTuple):
    name: str
    kind: str  # "Tensor", "Tensor[]", "int", "int[]", "float", "bool", "str" or "any"
    optional: bool = False  # it accepts None
    has_default: bool = False
    keyword_only: bool = False  # bound by name rather than by position


class Kernel(Generic[P]):
    """A rule. Calling it calls its function, so one rule can build on another."""

    def __init__(
        self,
        describe: Callable[P, Description],
        names: Sequence[str],
        *,
        grad: str | Sequence[str] = (),
        outputs: str = "out",
        recover: Mapping[str, Recovery | Sequence[Recovery]] | None = None,
        backward: Callable[..., Description] | None = None,
        dtypes: Mapping[str, str] | None = None,
        parameters: Sequence[Parameter] | None = None,
    ) -> None:
        self.describe = describe
        self.names = tuple(names)
        self.gradient_names = (grad,) if isinstance(grad, str) else tuple(grad)
        self.outputs = tuple(outputs.split())
        self.recover = recover or {}
        self.backward = backward
        self.dtypes = dtypes or {}
        self.module: str = describe.__module__
        self.attribute: str = describe.__name__
        self._parameters = parameters
        self.__doc__ = describe.__doc__

    @property
    def parameters(self) -> Sequence[Parameter]:
        if self._parameters is None:
            self._parameters = parameters_of(self.describe)
        return self._parameters

    @property
    def ignores_extra_attributes(self) -> bool:
        return bool(self.describe.__code__.co_flags & _CO_VARARGS)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Description:
        return self.describe(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return _imported, (self.module, self.attribute)

    def __repr__(self) -> str:
        return f"<rule {self.module}.{self.attribute}>"


def rule(
    *names: str,
    grad: str | Sequence[str] = (),
    outputs: str = "out",
    recover: Mapping[str, Recovery | Sequence[Recovery]] | None = None,
    backward: Callable[..., Description] | None = None,
    dtypes: Mapping[str, str] | None = None,
) -> Callable[[Callable[P, Description]], Kernel[P]]:
    """Make a function the kernel of the `spmd_rule`s in `names`, and of those in `grad`.

    The function gets the op's arguments by position. `*_` takes attributes that don't matter, and
    keyword-only parameters get the attribute of their name, where the op has one.

    outputs:  their names, as in "out mean variance"; a list is written "outs[]".
    recover:  for each parameter that a backward op may not see, a function (or several to choose
              from) that rebuilds it. Its own parameters name other parameters, or outputs.
    backward: describes the op for its backward op, in the function's place. Its parameters are
              bound by name in the same way.
    dtypes:   the first output's dtype, by the op's `infer_meta.func`.
    """
    return lambda describe: Kernel(
        describe,
        names,
        grad=grad,
        outputs=outputs,
        recover=recover,
        backward=backward,
        dtypes=dtypes,
    )


def parameters_of(function: Callable[..., object]) -> list[Parameter]:
    if (declared := getattr(function, "parameters", None)) is not None:
        return list(declared)
    # Read from the code object: importing `inspect` would cost more than the rest of start-up.
    code = function.__code__
    positional = code.co_argcount
    first_default = positional - len(function.__defaults__ or ())
    found = []
    for position, name in enumerate(code.co_varnames[: positional + code.co_kwonlyargcount]):
        annotation = str(function.__annotations__.get(name, "None | object"))
        by_name = position >= positional
        default = name in (function.__kwdefaults__ or {}) if by_name else position >= first_default
        optional = "None" in annotation or "Optional" in annotation
        found.append(Parameter(name, _kind(annotation), optional, default, by_name))
    return found


def _kind(annotation: str) -> str:
    words = "".join(c if c.isalnum() else " " for c in annotation).split()
    is_list = any(word in words for word in ("Sequence", "list", "tuple"))
    kinds = [kind for kind in ("Tensor", "int", "float", "bool", "str") if kind in words]
    if len(kinds) != 1 or (is_list and kinds[0] not in ("Tensor", "int")):
        return "any"
    return kinds[0] + "[]" * is_list


def _imported(module: str, attribute: str) -> object:
    return getattr(import_module(module), attribute)
