"""What `shardwise plan` prints and writes for the plans that it has made."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from shardwise.cost import Estimate
from shardwise.cost import report as with_device
from shardwise.errors import ShardingError
from shardwise.plan import Plan, report
from shardwise.plan.report.footprint import Footprint
from shardwise.plan.report.peak import peak_report
from shardwise.plan.report.text import printable, under

__all__: list[str] = []

_PEAK = "peak"


class Case(NamedTuple):
    """One layout on one mesh. An estimate has the device's memory and the cache in it."""

    plan: Plan
    layout: str | None = None
    estimate: Estimate | None = None
    device_memory: int | None = None
    kv_cache: int | None = None

    def text(self) -> str:
        if self.estimate:
            return with_device.text_report(self.estimate, self.plan, layout=self.layout)
        return report.text_report(self.plan, layout=self.layout, **self._given)

    def page(self) -> str:
        if self.estimate:
            return with_device.html_report(self.estimate, self.plan, layout=self.layout)
        return report.html_report(self.plan, layout=self.layout, **self._given)

    def figures(self) -> dict[str, Any]:
        """What the plan's JSON has besides the plan."""
        if self.estimate:
            return {"estimate": self.estimate.summary()}
        if self.kv_cache:
            size = Footprint(self.plan, self.kv_cache).cache
            return {"kv_cache": {"tokens": self.kv_cache, "bytes": size}}
        return {}

    def why(self, name: str) -> str:
        try:
            return self.plan.why(name)  # first, as a tensor or a module may be named `peak`
        except ShardingError:
            if name.strip().lower() != _PEAK:
                raise
        if self.estimate:
            return with_device.peak_report(self.estimate)
        return peak_report(Footprint(self.plan, self.kv_cache))

    @property
    def _given(self) -> dict[str, Any]:
        return {"device_memory": self.device_memory, "kv_cache": self.kv_cache}


def answer(cases: Sequence[Case], names: Sequence[str]) -> str:
    """The report, the comparison, or what --why asks about these names."""
    differ = len({case.layout for case in cases}) > 1
    if names:
        text = "\n\n".join(
            f"On {case.plan.mesh}{under(case.layout) * differ}:\n" * (len(cases) > 1)
            + case.why(name)
            for case in cases
            for name in names
        )
        return "\n".join(map(printable, text.split("\n")))
    if len(cases) == 1:
        return cases[0].text()
    plans, layouts = [case.plan for case in cases], [str(c.layout) for c in cases if differ]
    if estimates := [case.estimate for case in cases if case.estimate]:
        return with_device.comparison(estimates, plans, layouts=layouts)
    return report.comparison(plans, layouts=layouts, **cases[0]._given)
