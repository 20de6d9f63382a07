# For runs that do not say which A100 they had. Some of them hold more than 40 GB of state.
version: 1
extends: a100-80gb
