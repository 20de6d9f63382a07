"""Writes out an op's entry for its signature: loops over the arguments would cost more than a hit.

Only names of our own are in the text. Arguments are a0, a1 and so on.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from shardwise.engine.bind import keys
from shardwise.engine.bind.declaration import instances
from shardwise.engine.bind.instance import regrouped
from shardwise.engine.dispatch.call import CheckedCall
from shardwise.engine.dispatch.debug_log import GLOBALS, logged
from shardwise.engine.dispatch.result import Result, Tensors
from shardwise.engine.solve.problem import posed
from shardwise.engine.solve.solver import solve
from shardwise.errors import ShardingError
from shardwise.memo import Memo
from shardwise.mesh import Mesh
from shardwise.spec import TensorSpec

__all__: list[str] = []

Entry = Callable[..., Result[Any, Any]]
Miss = Callable[..., Result[Any, Any] | None]

answers: Memo[Result[Any, Any]] = Memo(1 << 13)
misses: Memo[int] = Memo(1 << 13)  # by family
shortcuts: Memo[tuple[Callable[..., Result[Any, Any] | None], ...]] = Memo(1 << 10)


def is_elsewhere(specs: Sequence[TensorSpec], mesh: Mesh) -> bool:
    for spec in specs:  # noqa: SIM110
        if spec._key[1].mesh._key != mesh._key:
            return True
    return False


GLOBALS.update(
    keys.NAMES,
    **{kind.__name__: kind for kind in (CheckedCall, Result, ShardingError, Tensors, TensorSpec)},
    remembered=answers.get,
    keep=answers.keep,
    misses_of=misses.get,
    keep_misses=misses.keep,
    MISSES_PER_SHORTCUT=12,  # compiling costs about as much as binding and solving this many calls
    shortcuts_of=shortcuts.get,
    instance_of=instances.get,
    keep_instance=instances.keep,
    logged=logged,
    is_elsewhere=is_elsewhere,
    regrouped=regrouped,
    posed=posed,
    solve=solve,
    new=object.__new__,
    new_tuple=tuple.__new__,
    are_integers={int}.issuperset,
    are_specs={TensorSpec}.issuperset,
    LISTS=(list, tuple),
)

_ENTRY = """
def make(route):
    def entry({values}):
        try:
            key = (route, {key})
            result = remembered(key)
            if result is None:
                family = (route, {family})
                shortcuts = shortcuts_of(family, ())
        except Exception:  # an argument that has no key: checking it says what is wrong, if any is
            result = key = None
        if result is None:
            if key is None:
                return logged(route.uncached(({values})))
            for shortcut in shortcuts:
                result = shortcut({values})
                if result is not None:
                    break
            else:
                result = route.on_miss(key, {values})
                if result is None:
                    return logged(route.uncached(({values})))
                if keep_misses(family, misses_of(family, 0) + 1) % MISSES_PER_SHORTCUT == 0:
                    route.add_shortcut(family, ({values}), result)
            keep(key, result)
        return result if is_logging(PROBE) is False else logged(result)
    return entry
"""

# The steps of `Route.miss`, which still gets each call whose arguments need converting.
_MISS = """
def make(route, op, run_rule, policy, direction, {input_names}{output_names}):
    def miss(key, {values}):
        try:
            shapes = (op, {shapes})
        except AttributeError:  # a mesh in a tensor's place, say
            return None
        instance = instance_of(shapes)
        if instance is not None:
            args = ({known_args})
        elif {is_ready}:
            args = ({ready_args})
        else:
            return route.miss(key, {values})
        given = [{given}]
        mesh = {mesh}
        if mesh is None or {meshes_differ}:
            return None
        try:
            instance = instance or keep_instance(shapes, run_rule(args))
            problem = posed(direction, instance.constraints, instance.preferences, mesh, given)
            _, inputs, outputs = solve(problem, policy)
        except ShardingError as error:
            raise ShardingError(f"{{op.name}}: {{error}}") from None
        if instance.output_form:
            outputs = regrouped(outputs, instance.output_form)
        if instance.input_form:
            inputs = regrouped(inputs, instance.input_form)
        result = new(Result)
        result._call = new_tuple(CheckedCall, (op, args, None, mesh, policy))
        result._inputs = tensors = new(Tensors)
        fields = tensors.__dict__
        [{input_fields}] = inputs
        result._outputs = tensors = new(Tensors)
        fields = tensors.__dict__
        [{output_fields}] = outputs
        return result
    return miss
"""

# By type: a test that a value needs no converting, and the value as a checked call holds it.
_READY = {
    "Tensor": ("type({0}) is TensorSpec", "{0}"),
    "Tensor[]": ("type({0}) in LISTS and are_specs(map(type, {0}))", "tuple({0})"),
    **dict.fromkeys(
        ("IntArray", "int[]", "int64_t[]"),
        ("type({0}) in LISTS and are_integers(map(type, {0}))", "tuple({0})"),
    ),
    **dict.fromkeys(
        ("int", "int64_t", "Scalar(int)", "Scalar(int64_t)"), ("type({0}) is int", "{0}")
    ),
    **dict.fromkeys(
        ("float", "double", "Scalar(float)", "Scalar(double)"), ("type({0}) is float", "{0}")
    ),
    "Scalar": ("type({0}) in (int, float, bool)", "{0}"),
    "bool": ("type({0}) is bool", "{0}"),
    "str": ("type({0}) is str", "{0}"),
    **dict.fromkeys(("DataType", "Place"), ("{0} is None", "{0}")),
}


@cache
def entry_maker(types: tuple[str, ...]) -> Callable[..., Entry]:
    key = keys.key_text(types, keys.SPEC)
    family = keys.key_text(types, keys.LAYOUT, "IntArray", known="key")
    return _maker(_ENTRY.format(values=keys.parameters_text(types), key=key, family=family))


@cache
def miss_maker(
    types: tuple[str, ...], checked: tuple[str, ...], outputs: int
) -> Callable[..., Miss]:
    """`types` may end in a mesh. `checked` are the arguments' types as the rule narrows them."""
    names = [f"a{at}" for at in range(len(checked))]
    ready = [*map(_ready, names, checked)]
    tensors = {name: kind for name, kind in zip(names, types) if kind.startswith("Tensor")}
    inputs, results = [f"of_{name}" for name in tensors], [f"out{at}" for at in range(outputs)]
    mesh, others = _mesh_text(tensors, f"a{len(checked)}" if types[-1:] == ("Mesh",) else "")
    text = _MISS.format(
        values=keys.parameters_text(types),
        shapes=keys.key_text(types[: len(checked)], keys.SHAPE, known="key"),
        is_ready=" and ".join([test for test, _ in ready]) or "True",
        ready_args=_listed([value for _, value in ready]),
        known_args=_listed(
            [ready[at][1] if n in tensors else f"instance.args[{at}]" for at, n in enumerate(names)]
        ),
        given=_listed([_SPECS[kind].format(name) for name, kind in tensors.items()]),
        mesh=mesh,
        meshes_differ=" or ".join(others) or "False",
        input_names=_listed(inputs),
        output_names=_listed(results),
        input_fields=_listed([f"fields[{name}]" for name in inputs]),
        output_fields=_listed([f"fields[{name}]" for name in results]),
    )
    return _maker(text)


_SPECS = {
    "Tensor": "{0}",
    "Tensor?": "*(({0},) if {0} else ())",
    "Tensor[]": "*{0}",
    "Tensor[]?": "*({0} or ())",
}
_OTHER_MESH = "{0}._key[1].mesh._key != mesh._key"


def _ready(name: str, kind: str) -> tuple[str, str]:
    test, value = [text.format(name) for text in _READY.get(kind.rstrip("?"), ("False", "{0}"))]
    if kind.endswith("?"):
        return f"({name} is None or {test})", f"None if {name} is None else {value}"
    return test, value


def _mesh_text(tensors: dict[str, str], argument: str) -> tuple[str, Sequence[str]]:
    """The call's mesh, or None; and a test for each tensor that may be on another."""
    tests = []
    for name, kind in tensors.items():
        if "[]" in kind:
            tests.append(f"is_elsewhere({name} or (), mesh)")
        else:
            tests.append(f"{name} and " * (kind == "Tensor?") + _OTHER_MESH.format(name))
    if argument:
        return f"{argument} if type({argument}) is Mesh else None", tests
    if [*tensors.values()][:1] == ["Tensor"]:
        return f"{next(iter(tensors))}._key[1].mesh", tests[1:]
    return "given[0]._key[1].mesh if given else None", tests


def _listed(items: Sequence[str]) -> str:
    return "".join([f"{item}, " for item in items])


def _maker(text: str) -> Callable[..., Any]:
    defined: dict[str, Any] = {}
    exec(text, GLOBALS, defined)
    return defined["make"]  # type: ignore[no-any-return]
