"""An op: a signature bound to its rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from shardwise.engine.arguments import Signature, common_mesh, named_specs
from shardwise.engine.binding import ForwardBinding, GradientBinding, bind_forward, bind_gradient
from shardwise.engine.call import Call
from shardwise.engine.debug_log import logged
from shardwise.engine.kernel import Kernel
from shardwise.engine.policy import DEFAULT_POLICY, Policy
from shardwise.engine.result import Result
from shardwise.engine.route import Entry, Route
from shardwise.errors import ShardingError, did_you_mean
from shardwise.memo import Memo
from shardwise.mesh import Mesh
from shardwise.schema import Argument, Schema

__all__ = ["Op"]

_routes: Memo[Entry] = Memo()


class Op:
    """An entry of a registry. Call it as the generated function of its name is called."""

    def __init__(
        self,
        schema: Schema,
        rule: str | None = None,
        kernel: Kernel[Any] | None = None,
        forward: Op | None = None,
    ) -> None:
        self.name = schema.name
        self.schema = schema
        self.rule = rule  # the `spmd_rule` that the YAML names
        self.kernel = kernel
        self.forward = forward  # for a backward op
        self.backward: Op | None = None  # set by the registry

    @property
    def is_default(self) -> bool:
        """Whether the op has no rule, and so replicates every tensor."""
        return self.kernel is None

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

    def infer(
        self, args: Sequence[object], mesh: Mesh | None = None, policy: Policy = DEFAULT_POLICY
    ) -> Result[Any, Any]:
        """The answer for every argument, in order. `mesh` is for ops that take no tensor."""
        if mesh is not None or len(args) != len(self.schema.args):
            return logged(self._work_out(args, None, mesh, policy))
        return self._entry(policy, False)(*args)

    def infer_reverse(
        self, args: Sequence[object], outputs: Sequence[object], policy: Policy = DEFAULT_POLICY
    ) -> Result[Any, Any]:
        """The reverse answer. `outputs` has the wanted layout of each output, or None."""
        if not self.has_reverse:
            raise ShardingError(f"{self.name}: only forward ops with a rule have a reverse")
        if len(args) != len(self.schema.args) or len(outputs) != len(self.schema.outputs):
            return logged(self._work_out(args, outputs, None, policy))
        return self._entry(policy, True)(*args, *outputs)

    @cached_property
    def forward_entry(self) -> Entry:
        """What the generated function calls: `infer`, with the arguments spread out."""
        return self._entry(DEFAULT_POLICY, False)

    @cached_property
    def reverse_entry(self) -> Entry:
        """The same for `infer_reverse`: the arguments, and then the outputs."""
        return self._entry(DEFAULT_POLICY, True)

    def _entry(self, policy: Policy, is_reverse: bool) -> Entry:
        key = (self, policy, is_reverse)
        return _routes.get(key) or _routes.keep(key, Route(*key).entry)

    def _work_out(
        self,
        args: Sequence[object],
        outputs: Sequence[object] | None,
        mesh: Mesh | None,
        policy: Policy,
    ) -> Result[Any, Any]:
        try:
            return self._checked_call(args, outputs, mesh, policy).answer()
        except ShardingError as error:
            raise ShardingError(f"{self.name}: {error}") from None

    def _checked_call(
        self,
        args: Sequence[object],
        outputs: Sequence[object] | None,
        mesh: Mesh | None,
        policy: Policy,
    ) -> Call:
        try:
            checked = self._signature.check(args)
            if outputs is None:
                mesh = common_mesh(self._signature.names, checked, mesh)
                return Call(self, checked, None, mesh, policy)
            wanted, names = self._output_signature.check(outputs), self._output_names
            if not any(named_specs(*pair) for pair in zip(names, wanted)):
                raise TypeError(f"give an output to reverse from: {', '.join(names)}")
            mesh = common_mesh(self._signature.names + names, checked + wanted, None)
            return Call(self, checked, wanted, mesh, policy)
        except TypeError as error:
            raise TypeError(f"{self.name}: {error}") from None

    @cached_property
    def _binding(self) -> ForwardBinding | GradientBinding | None:
        if self.kernel is None:
            return None
        if self.forward is None:
            return bind_forward(self.schema, self.kernel)
        return bind_gradient(self.schema, self.forward.schema, self.kernel)

    @cached_property
    def _signature(self) -> Signature:
        # A Scalar may be any number, but a rule that takes it for an axis needs an integer.
        arguments = list(self.schema.args)
        if self.kernel is not None and self._binding is not None:
            for parameter in self.kernel.parameters:
                at = self._binding.sources.get(parameter.name)
                if at is not None and parameter.kind == "int":
                    arguments[at] = arguments[at]._replace(type="int")
        return Signature(arguments)

    @cached_property
    def _output_signature(self) -> Signature:
        types = {"Tensor": "Tensor", "Tensor[]": "Tensor?[]"}
        return Signature([Argument(o.name, types[o.type], None, True) for o in self.schema.outputs])

    @cached_property
    def _tensor_positions(self) -> tuple[int, ...]:
        return tuple(at for at, argument in enumerate(self.schema.args) if argument.is_tensor)

    @cached_property
    def _tensor_names(self) -> tuple[str, ...]:
        return tuple(self.schema.args[at].name for at in self._tensor_positions)

    @cached_property
    def _output_names(self) -> tuple[str, ...]:
        return tuple(output.name for output in self.schema.outputs)

    def __reduce__(self) -> tuple[Any, ...]:
        return Op, (self.schema, self.rule, self.kernel, self.forward)

    def __repr__(self) -> str:
        return f"<op {self.name}: {'replicated default' if self.is_default else self.rule}>"
