"""The steps of a plan as they are laid down, and the copies that each tensor has by then."""

from collections.abc import Sequence
from itertools import takewhile

from shardwise.plan.calls import Answer, Call, filled
from shardwise.plan.choice import Chooser
from shardwise.plan.steps import Compute, Move, Phase, Step
from shardwise.resharding import reshard
from shardwise.spec import TensorSpec

__all__: list[str] = []


class Schedule:
    def __init__(self, chooser: Chooser) -> None:
        self.phase: Phase = "forward"
        self.steps: list[Step] = []
        self.specs: dict[str, TensorSpec] = {}
        self.chooser = chooser
        self.copies: dict[str, dict[TensorSpec, str]] = {}  # of each tensor, itself included
        # A reduction is charged to the module that left it pending, however far it is carried.
        self.debtors: dict[str, str] = {}
        self._numbers: dict[str, int] = {}

    def hold(self, name: str, spec: TensorSpec) -> None:
        self.specs[name] = spec
        self.copies[name] = {spec: name}

    def fresh(self, stem: str) -> str:
        """A name that no tensor has: the stem, or else the stem and a number."""
        if stem not in self._numbers and stem not in self.specs:
            self._numbers[stem] = 0
            return stem
        self._numbers[stem] = self._numbers.get(stem, 0) + 1
        return f"{stem}#{self._numbers[stem]}"

    def fetch(self, name: str, spec: TensorSpec, module: str, reason: str, node: str = "") -> str:
        """A copy of a tensor in this layout. If there is none, the cheapest source gives one."""
        copies = self.copies[name]
        if spec not in copies:
            source = copies[min(copies, key=lambda held: self.chooser.cost(held, spec))]
            # A gradient's copies are numbered along with its terms.
            target = self.fresh(name.partition("#grad")[0] + "#grad" * ("#grad" in name))
            copies[spec] = self.move(source, target, spec, module, reason, node)
        return copies[spec]

    def move(
        self, source: str, target: str, spec: TensorSpec, module: str, reason: str, node: str = ""
    ) -> str:
        route = reshard(self.specs[source], spec, self.chooser.links)
        if source in self.debtors:
            if spec.partial:
                self.debtors[target] = self.debtors[source]
            if any(step.is_collective and step.reduction for step in route.steps):
                module = self.debtors.pop(source)  # paid: a sum that it joins later is another's
        self.steps.append(Move(self.phase, module, source, target, route, reason, node))
        self.hold(target, spec)
        return target

    def compute(
        self,
        call: Call,
        answer: Answer,
        inputs: Sequence[str],
        outputs: Sequence[str | None],
        module: str,
        node: str = "",
        unread: frozenset[str] = frozenset(),
    ) -> None:
        """Fetch the inputs as the answer needs them, and run the call."""
        fetched, debtors = [], []
        for name, spec, argument in zip(inputs, answer.inputs, call.arguments):
            if argument not in unread:
                name = self.copies[name].get(spec) or self.fetch(
                    name, spec, module, f"{call.name} needs it as {argument}", node
                )
                if name in self.debtors:
                    debtors.append(self.debtors[name])
            fetched.append(name)
        for made, spec in zip(outputs, answer.outputs):
            if made is not None:
                self.hold(made, spec)
                if spec.partial:
                    self.debtors[made] = _enclosing(debtors) if debtors else module
        self.steps.append(
            Compute(
                self.phase,
                module,
                node,
                call.name,
                filled(call.input_form, fetched, ""),
                call.attributes,
                _slots(call, outputs),
                answer.result,
                unread,
            )
        )


def _slots(call: Call, outputs: Sequence[str | None]) -> dict[str, str | tuple[str, ...] | None]:
    slots = filled(call.output_form, outputs)
    if None in outputs:
        for name, slot in slots.items():
            if isinstance(slot, tuple):
                slots[name] = tuple(item or "" for item in slot)
    return slots


def _enclosing(modules: list[str]) -> str:
    """The innermost module that holds all of these."""
    levels = zip(*[module.split(".") for module in modules])
    return ".".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))
