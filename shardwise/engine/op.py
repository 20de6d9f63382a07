"""An op: a signature bound to its rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from shardwise.engine.bind.binding import roles_of
from shardwise.engine.bind.declaration import Declaration
from shardwise.engine.dispatch.debug_log import logged
from shardwise.engine.dispatch.entry import Entry
from shardwise.engine.dispatch.result import Result
from shardwise.engine.dispatch.route import MESH, NOTHING, OUTPUTS, Route, uncached
from shardwise.engine.record.rule import BoundRule
from shardwise.engine.solve.policy import DEFAULT_POLICY, Policy
from shardwise.errors import ShardingError, did_you_mean
from shardwise.memo import Memo
from shardwise.mesh import Mesh

__all__ = ["Op"]

_routes: Memo[Entry] = Memo()


class Op(Declaration):
    """An entry of a registry. Call it as the generated function of its name is called."""

    @property
    def is_default(self) -> bool:
        """Whether the op has no rule, and so replicates every tensor."""
        return self.kernel is None

    @property
    def is_torch_op(self) -> bool:
        """Whether PyTorch computes it: by its `torch_op`, or by autograd of its forward op's."""
        schema, forward = self.schema, self.forward
        if schema.torch_op or forward is None or not forward.schema.torch_op:
            return bool(schema.torch_op)
        roles = zip(roles_of(schema)[0], schema.args)
        read = [r for r, a in roles if r.kind == "input" and a.name not in schema.no_need_buffer]
        return len(read) == len(forward.schema.args)

    @property
    def has_reverse(self) -> bool:
        return self.kernel is not None and self.forward is None

    @property
    def reverse(self) -> Callable[..., Result[Any, Any]] | None:
        """Inference from outputs, given as keywords, to inputs; None if the op has none."""
        return self._reverse if self.has_reverse else None

    def __call__(self, /, *args: object, **keywords: Any) -> Result[Any, Any]:
        mesh = None if "mesh" in self._signature.names else keywords.pop("mesh", None)
        return self.infer(self.bind(*args, **keywords), mesh)

    def _reverse(self, /, *args: object, **keywords: Any) -> Result[Any, Any]:
        names = self._signature.names
        outputs = [keywords.pop(n + "_" * (n in names), None) for n in self._output_names]
        return self.infer_reverse(self.bind(*args, **keywords), outputs)

    def bind(self, /, *args: object, **keywords: object) -> tuple[object, ...]:
        """Every argument in order, from some by position, some by name and the defaults."""
        names = self._signature.names
        if len(args) > len(names):
            raise TypeError(f"{self.name}: takes ({', '.join(names)}), not {len(args)} arguments")
        values = list(args)
        for argument in self.schema.args[len(args) :]:
            values.append(
                keywords.pop(argument.name, None if argument.optional else argument.default)
            )
        for name in keywords:
            if name in names:
                raise TypeError(f"{self.name}: {name} is given twice")
            raise TypeError(
                f"{self.name}: {name!r} is not one of its arguments ({', '.join(names)})."
                + did_you_mean(name, names)
            )
        return tuple(values)

    def describe(self, /, *args: object, **keywords: object) -> BoundRule:
        """The op's rule for these arguments, as data. Equal calls give equal rules.

        A tensor may be a spec (its layout is ignored), a shape, or anything with `shape` and
        `dtype`, such as an array.
        """
        from shardwise.engine.bind.complete import as_specs, bound_rule

        values = self.bind(*args, **keywords)
        try:
            checked = self._signature.check([*map(as_specs, self.schema.args, values)])
        except (ShardingError, TypeError) as error:
            raise type(error)(f"{self.name}: {error}") from None
        try:
            return bound_rule(self, checked)
        except ShardingError as error:
            raise ShardingError(f"{self.name}: {error}") from None

    def infer(
        self, args: Sequence[object], mesh: Mesh | None = None, policy: Policy = DEFAULT_POLICY
    ) -> Result[Any, Any]:
        """The answer for every argument, in order. `mesh` is for ops that take no tensor."""
        if len(args) != len(self.schema.args):
            return logged(uncached(self, args, None, mesh, policy))
        if mesh is None:
            return self._entry(policy, NOTHING)(*args)
        return self._entry(policy, MESH)(*args, mesh)

    def infer_reverse(
        self, args: Sequence[object], outputs: Sequence[object], policy: Policy = DEFAULT_POLICY
    ) -> Result[Any, Any]:
        """The reverse answer. `outputs` has the target layout of each output, or None."""
        if not self.has_reverse:
            raise ShardingError(f"{self.name}: only forward ops with a rule have a reverse")
        if len(args) != len(self.schema.args) or len(outputs) != len(self.schema.outputs):
            return logged(uncached(self, args, outputs, None, policy))
        return self._entry(policy, OUTPUTS)(*args, *outputs)

    @cached_property
    def forward_entry(self) -> Entry:
        """What the generated function calls: `infer`, with the arguments spread out."""
        return self._entry(DEFAULT_POLICY, NOTHING)

    @cached_property
    def reverse_entry(self) -> Entry:
        """The same for `infer_reverse`: the arguments, and then the outputs."""
        return self._entry(DEFAULT_POLICY, OUTPUTS)

    def _entry(self, policy: Policy, extra: str) -> Entry:
        key = (self, policy, extra)
        return _routes.get(key) or _routes.keep(key, Route(*key).entry)

    def __reduce__(self) -> tuple[Any, ...]:
        return Op, (self.schema, self.rule, self.kernel, self.forward)

    def __repr__(self) -> str:
        return f"<op {self.name}: {'replicated default' if self.is_default else self.rule}>"
