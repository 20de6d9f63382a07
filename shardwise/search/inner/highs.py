"""An integer program over variables from 0 to 1, and its solution by HiGHS."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

__all__: list[str] = []

_GAP = 1e-4  # a solution this close to the bound counts as optimal
_MOST_BRANCHES = 200  # a limit that, unlike one in seconds, gives the same answer every time
_FEW_BINARIES = 200  # with more, only those that the relaxation uses are branched on
_WHOLE = 1e-6

Terms = Iterable[tuple[int, float]]  # variables and their coefficients


class Solved(NamedTuple):
    values: Sequence[float] | None  # None if no solution was found
    gap: float = 0.0  # the share of its cost that a better one might save
    relaxed: Sequence[float] = ()  # the relaxation's solution


class IntegerProgram:
    def __init__(self) -> None:
        self.costs: list[float] = []
        self._binary: list[int] = []
        self._starts, self._columns, self._coefficients = [0], list[int](), list[float]()
        self._lower: list[float] = []
        self._upper: list[float] = []

    def variable(self, cost: float = 0.0, *, is_binary: bool = False) -> int:
        if is_binary:
            self._binary.append(len(self.costs))
        self.costs.append(cost)
        return len(self.costs) - 1

    def balance(self, left: Sequence[int], right: Sequence[int], slack: float = 0.0) -> None:
        """The sum of `left` exceeds that of `right` by 0 to `slack`."""
        self._columns += [*left, *right]
        self._coefficients += [1.0] * len(left) + [-1.0] * len(right)
        self._end_row(0.0, slack)

    def constrain(self, terms: Terms, lower: float, upper: float) -> None:
        for column, coefficient in terms:
            self._columns.append(column)
            self._coefficients.append(coefficient)
        self._end_row(lower, upper)

    def _end_row(self, lower: float, upper: float) -> None:
        self._starts.append(len(self._columns))
        self._lower.append(lower)
        self._upper.append(upper)

    def solve(self, seconds: float, feasible: Collection[int]) -> Solved:
        """The relaxation comes first: it is far quicker, and usually its solution is whole.

        `feasible` has the binaries that are 1 in some solution.
        """
        import highspy

        model, count = highspy.HighsLp(), len(self.costs)
        model.num_col_, model.num_row_ = count, len(self._lower)
        model.col_cost_, model.col_lower_, model.col_upper_ = self.costs, [0] * count, [1] * count
        model.row_lower_, model.row_upper_ = self._lower, self._upper
        matrix = model.a_matrix_
        matrix.format_ = highspy.MatrixFormat.kRowwise
        matrix.start_, matrix.index_, matrix.value_ = (
            self._starts,
            self._columns,
            self._coefficients,
        )
        solver = highspy.Highs()
        solver.silent()
        solver.setOptionValue("time_limit", max(seconds, 0.0))
        solver.setOptionValue("mip_rel_gap", _GAP)
        solver.setOptionValue("mip_max_nodes", _MOST_BRANCHES)
        solver.passModel(model)
        solver.run()
        if solver.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            return Solved(None)
        values, bound = solver.getSolution().col_value, solver.getObjectiveValue()
        if all([min(values[at], 1 - values[at]) < _WHOLE for at in self._binary]):
            return Solved(values, 0.0, values)
        unused = [at for at in self._binary if values[at] < _WHOLE and at not in feasible]
        if is_narrowed := len(self._binary) > _FEW_BINARIES:
            solver.changeColsBounds(len(unused), unused, [0] * len(unused), [0] * len(unused))
        kinds = [highspy.HighsVarType.kInteger] * len(self._binary)
        solver.changeColsIntegrality(len(kinds), self._binary, kinds)
        solver.run()
        info, cost = solver.getInfo(), solver.getObjectiveValue()
        if info.primal_solution_status != highspy.kSolutionStatusFeasible:
            return Solved(None)
        bound = bound if is_narrowed else max(bound, info.mip_dual_bound)
        gap = max(1 - bound / cost, 0.0) if cost > 0 else 0.0
        return Solved(solver.getSolution().col_value, gap, values)
