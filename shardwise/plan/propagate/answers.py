"""What the rules make of operations on one mesh."""

from collections.abc import Mapping
from math import prod
from typing import Any

from shardwise.engine import Result
from shardwise.errors import ShardingError
from shardwise.graph.operation import POLICY, Operation, filled, flat
from shardwise.plan.propagate.inner import inner_collectives, load_of
from shardwise.plan.shardings import Sharding, Shardings
from shardwise.resharding import Link, Step
from shardwise.spec import TensorSpec, pending_of

__all__: list[str] = []

_MOST_ROUNDS = 8

Given = tuple[Sharding, ...]  # one for each of an operation's inputs, or of its outputs


class Answer:
    """A way to run an operation. Given `inputs`, it needs nothing moved."""

    __slots__ = ("exchanges", "inputs", "load", "outputs", "payloads", "result")

    def __init__(self, inputs: Given, outputs: Given, result: Result[Any, Any] | None = None):
        self.inputs, self.outputs = inputs, outputs
        self.result = result  # None until `Answers.result` is asked, if nothing is sharded
        self.exchanges: list[Step] = []  # the collectives inside the local call
        self.payloads: list[str] = []  # of those
        self.load = 1.0  # routing multiplies a device's FLOPs and its ragged outputs by this


class Answers:
    def __init__(
        self, shardings: Shardings, links: Mapping[str, Link] | None, imbalance: float = 1.0
    ) -> None:
        self._shardings, self._links, self._imbalance = shardings, links, imbalance
        self._known: dict[tuple[Operation, Given], Answer] = {}

    def forward(self, operation: Operation, given: Given) -> Answer:
        """What the rule makes of these inputs."""
        answer = self._known.get((operation, given))
        if answer is None:
            answer = self._known[operation, given] = self._settled(operation, given)
        return answer

    def reverse(self, operation: Operation, answer: Answer, wanted: Given) -> Given | None:
        """The inputs that give these outputs in place of the answer's, if the op can tell."""
        if operation.op is None or not operation.op.has_reverse or not answer.inputs:
            return None
        known = self.result(operation, answer)
        assert known is not None
        # The graph may know sizes that the rule cannot, and the rule is not asked about those.
        pairs = zip([each.spec for each in wanted], flat(known.outputs))
        asked = [spec if spec.shape == own.shape else None for spec, own in pairs]
        if not any(asked):
            return None
        outputs = list(filled(operation.output_form, asked).values())
        arguments = operation.bound([each.spec for each in answer.inputs])
        result = operation.op.infer_reverse(arguments, outputs, POLICY)
        return tuple(map(self._shardings.of, flat(result.inputs)))

    def result(self, operation: Operation, answer: Answer) -> Result[Any, Any] | None:
        """The rule's own form of an answer; None for an opaque operation."""
        if answer.result is None and operation.op is not None:
            answer.result = self._infer(operation, answer.inputs)
        return answer.result

    def _settled(self, operation: Operation, given: Given) -> Answer:
        whole = self._shardings.whole
        if not any([each.axes or each.pending for each in given]):
            return Answer(given, tuple(map(whole, operation.outputs)))
        if operation.op is None:
            inputs, outputs = self._opaque(operation, given)
            return self._known.setdefault((operation, inputs), Answer(inputs, outputs))
        for _ in range(_MOST_ROUNDS):
            result = self._infer(operation, given)
            required = tuple(map(self._sharding_of, flat(result.inputs), given))
            if required == given:
                break
            if (operation, required) in self._known:
                return self._known[operation, required]
            given = required
        else:
            raise ShardingError(
                f"{operation.name}: its rule never accepts the inputs that it asks for"
            )
        answer = Answer(given, self._outputs_of(operation, result), result)
        if operation.rule and operation.rule.local.variant:
            answer.load = load_of(result.routing, self._imbalance)
            for step, payload in inner_collectives(
                operation.op, result, self._links, self._imbalance
            ):
                answer.exchanges.append(step)
                answer.payloads.append(payload)
        return self._known.setdefault((operation, given), answer)

    def _opaque(self, operation: Operation, given: Given) -> list[Given]:
        """Whole tensors. If elementwise, all are cut as the forward input with the least shards."""
        sides = [
            tuple(map(self._shardings.whole, s)) for s in (operation.inputs, operation.outputs)
        ]
        if not operation.is_elementwise:
            return sides
        forward_inputs = [given[at] for at in operation.input_form["inputs"]]
        cuts = min(
            forward_inputs, key=lambda own: (not own.cuts, prod(own.spec.local_shape()))
        ).cuts
        return [tuple([own.with_cuts(cuts) if own.cuts else own for own in side]) for side in sides]

    def _infer(self, operation: Operation, given: Given) -> Result[Any, Any]:
        assert operation.op is not None
        arguments = operation.bound([each.spec for each in given])
        return operation.op.infer(arguments, None if given else self._shardings.mesh, POLICY)

    def _sharding_of(self, spec: TensorSpec, likely: Sharding) -> Sharding:
        return likely if spec is likely.spec or spec == likely.spec else self._shardings.of(spec)

    def _outputs_of(self, operation: Operation, result: Result[Any, Any]) -> Given:
        if not operation.has_rule:
            return tuple(map(self._shardings.whole, operation.outputs))
        forms = zip(operation.output_form.values(), result.outputs)
        specs = flat([slot for at, slot in forms if at is not None])
        # The graph may know a size or a dtype better than the rule does.
        return tuple(
            [
                self._shardings.get(tensor, spec.cuts, pending_of(spec))
                for spec, tensor in zip(specs, operation.outputs, strict=True)
            ]
        )
