"""The modules of release 0.1.0 that were in this package, and where they are."""

from shardwise.moved import redirect

# Both below `shardwise`. An entry that ends in a dot stands for every module of a package.
MOVED = {
    "plan.files": "files",
    "plan.frontend.": "frontend.",
    "plan.graph": "graph.graph",
    "plan.graph_file": "graph.graph_file",
    "plan.simulation": "sim.plans",
}

redirect(MOVED)
