"""Where the true result is finite, so is the reference's."""

import math

import pytest

np = pytest.importorskip("numpy")
from shardwise import registry  # noqa: E402
from shardwise.verify import run_whole  # noqa: E402


def out(op, x, **attributes):
    with np.errstate(all="ignore"):
        return run_whole(registry.get(op), {"x": np.array(x, float), **attributes})["out"].tolist()


@pytest.mark.parametrize(
    ("op", "x", "attributes", "expected"),
    [
        ("logsumexp", [1000, 1000], {}, 1000 + math.log(2)),
        ("logsumexp", [-1000, -1000], {}, -1000 + math.log(2)),
        ("logsumexp", [[1000, 0], [-math.inf] * 2], {"axis": [1]}, [1000, -math.inf]),
        ("logsumexp", [math.inf, 0], {}, math.inf),
        ("p_norm", [1000, 1000], {"porder": 200.0}, 1000 * 2 ** (1 / 200)),
        ("p_norm", [1e-3, 1], {"porder": -200.0}, 1e-3),
        ("p_norm", [0, 0], {}, 0),
        (
            "frobenius_norm",
            [3e200, 4e200],
            {"axis": [0], "keep_dim": False, "reduce_all": False},
            5e200,
        ),
        ("lgamma", [1e308, 0], {}, [math.inf, math.inf]),
        ("erfinv", [1, -1], {}, [math.inf, -math.inf]),
    ],
)
def test_no_intermediate_overflows(op, x, attributes, expected):
    assert out(op, x, **attributes) == pytest.approx(expected)


@pytest.mark.parametrize("rate", [30, 50, 1000, 1e9])
def test_poisson_has_its_rate_as_mean_and_variance(rate):
    noise = (np.arange(2000) + 0.5) / 2000
    counts = run_whole(registry.get("poisson"), {"x": np.full(2000, float(rate))}, noise)["out"]
    assert (counts.mean(), counts.var()) == pytest.approx((rate, rate), rel=0.01)
