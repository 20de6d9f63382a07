"""Counts the causal language models of transformers that are planned with no opaque node.

Each is imported from its default config, at full size, and planned under `data-parallel`.

    HF_HUB_OFFLINE=1 python -m benchmarks.model_types [TYPE ...] [--train] [--results FILE]
"""

import argparse
import json
import time
import warnings
from pathlib import Path

import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES as CLASSES

from shardwise import Mesh
from shardwise.frontend import from_config
from shardwise.plan import Layout, make_plan


def obstacle(model_type: str, train: bool) -> str:
    """Why the type has no plan in which every op has a rule. Empty if it has one."""
    try:
        config = transformers.AutoConfig.for_model(model_type)
        config.architectures = [CLASSES[model_type]]
        graph = from_config(config, train=train)
        plan = make_plan(graph, Mesh(dp=8), Layout.load("data-parallel"), train=train)
    except Exception as error:
        return f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"
    ops = {node.op for node in graph.nodes if node.is_opaque}
    ops |= {each.op for each in plan.warnings if each.kind == "no_rule"}
    return f"no rule for {', '.join(sorted(ops))}" if ops else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("types", nargs="*", metavar="TYPE", help="default: all")
    parser.add_argument("--train", action="store_true", help="plan a training step")
    parser.add_argument("--results", type=Path, help="keep results here, and skip what has passed")
    options = parser.parse_args()
    if unknown := [name for name in options.types if name not in CLASSES]:
        parser.error(f"transformers has no causal language model of type {', '.join(unknown)}")
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()

    types, path = options.types or list(CLASSES), options.results
    results = json.loads(path.read_text()) if path and path.exists() else {}
    for name in [name for name in types if results.get(name) != ""]:
        start = time.process_time()
        results[name] = obstacle(name, options.train)
        print(f"{name:32}{time.process_time() - start:5.1f} s  {results[name]}", flush=True)
        if path:
            path.write_text(json.dumps(results, indent=1))
    planned = sum(not results[name] for name in types)
    print(
        f"{planned} of {len(types)} types ({planned / len(types):.1%}) are planned with no opaque "
        f"node, with transformers {transformers.__version__}"
    )


if __name__ == "__main__":
    main()
