"""The modules of release 0.1.0 that were in this package, and where they are."""

from shardwise.moved import redirect

_IN_SIM = ("compare", "labels", "partials", "references", "references.", "samples", "shards")
_IN_CALLS = ("cases", "examples", "layouts", "shrink")
_IN_CHECKS = ("answers", "text", "trial")

redirect(
    {
        **{f"verify.{name}": f"sim.{name}" for name in _IN_SIM},
        **{f"verify.{name}": f"verify.calls.{name}" for name in _IN_CALLS},
        **{f"verify.{name}": f"verify.checks.{name}" for name in _IN_CHECKS},
        "verify.simulate": "sim.ops",
    }
)
