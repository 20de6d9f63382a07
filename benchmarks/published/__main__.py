"""Prints a prediction for each published run, as a line of JSON.

python -m benchmarks.published RUNS MODELS
"""

import argparse
import json
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

from benchmarks.published.models import by_config, estimator_of
from benchmarks.published.settings import arguments, device_of, read_runs, settings_of, trainer_name
from shardwise import ShardingError
from shardwise.cost import Estimate, Trainer

_MOST_WORKERS = 8
_trainer = cache(Trainer.load)


def prediction(run: dict, estimate: Estimate) -> dict:
    return {
        "id": run["id"],
        "step_seconds": estimate.step_seconds,
        "peak_gib": estimate.peak_bytes / 2**30,
        "reserved_gib": estimate.reserved_bytes / 2**30,
        "fits": estimate.fits,
    }


def predictions(config: dict, runs: list[dict]) -> list[dict]:
    estimator, found = estimator_of(config, runs), []
    layers = config.get("num_hidden_layers") or config.get("n_layer") or sys.maxsize
    for run in runs:
        # Megatron allows chunks with nothing in them, which we do not.
        most = max((layers + 2) // run["pp"], 1)
        run = run | {"virtual_stages": min(run["virtual_stages"] or 1, most)}
        try:
            given = arguments(run, device_of(run["gpu"]), _trainer(trainer_name(run)))
            found.append(prediction(run, estimator.estimate(*given)))
        except ShardingError as error:
            print(f"{run['id']}: no prediction: {error}", file=sys.stderr)
    return found


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.published", description=__doc__)
    parser.add_argument("runs", help="one run on each line, as JSON")
    parser.add_argument("models", help="a JSON object of Hugging Face configs")
    options = parser.parse_args()
    runs = list(map(settings_of, read_runs(options.runs)))
    groups = by_config(runs, json.loads(Path(options.models).read_bytes()))
    groups.sort(key=lambda group: -len(group[1]))
    with ProcessPoolExecutor(min(os.cpu_count() or 1, _MOST_WORKERS)) as pool:
        found = {p["id"]: p for own in pool.map(predictions, *zip(*groups)) for p in own}
    for run in runs:
        if run["id"] in found:
            print(json.dumps(found[run["id"]]))


if __name__ == "__main__":
    main()
