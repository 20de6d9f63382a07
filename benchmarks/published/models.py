"""Imports each model once, in the way that is quickest for the sizes at which it is run."""

from collections import defaultdict

from shardwise.cost import Estimator
from shardwise.frontend import SymbolicModel, from_config

_WORTH_SYMBOLS = 4  # sizes; a trace with symbols takes about as long as this many without


class _FixedSizes:
    def __init__(self, config) -> None:
        self._config = config

    def graph(self, *, batch=None, seq=None):
        return from_config(self._config, batch=batch, seq=seq, dtype="bf16", train=True)


def by_config(runs: list[dict], models: dict) -> list[tuple[dict, list[dict]]]:
    """Each config with its runs.

    Runs that differ only in their count of learned positions share the largest table of them, which
    saves a trace for each sequence length.
    """
    groups = defaultdict(list)
    for run in runs:
        overrides = {k: v for k, v in (run["config_overrides"] or {}).items() if k != "n_positions"}
        groups[run["model"], repr(sorted(overrides.items()))].append(run)
    found = []
    for (model, _), own in groups.items():
        configs = [models[model] | (run["config_overrides"] or {}) for run in own]
        found.append((max(configs, key=lambda config: config.get("n_positions", 0)), own))
    return found


def estimator_of(config: dict, runs: list[dict]) -> Estimator:
    from transformers import AutoConfig

    built = AutoConfig.for_model(**config)
    sizes = {(run["micro_batch"], run["seq"], run["ep"]) for run in runs}
    if len(sizes) < _WORTH_SYMBOLS:
        return Estimator(_FixedSizes(built))
    return Estimator(SymbolicModel(built, dtype="bf16", train=True))
