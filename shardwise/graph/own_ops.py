"""A user's ops, as a graph names them."""

from functools import lru_cache
from types import ModuleType

from shardwise.built_in import registry_for
from shardwise.engine import Op, Registry

__all__: list[str] = []

RegistryLike = Registry | ModuleType  # the module is a generated package's `registry`

_PREFIX = "custom_"


def own_ops(given: RegistryLike) -> Registry:
    registry = Registry.of(given)
    return _beside_built_in(registry) if isinstance(registry, Registry) else registry


@lru_cache(maxsize=16)
def _beside_built_in(registry: Registry) -> Registry:
    """An op with a `torch_op` hides no built-in op, which the rest of a model may need.

    If its name or its gradient's is taken, both get a prefix: `sum` becomes `custom_sum`.
    """
    renamed: dict[Op, Op] = {}
    for op in registry:
        family = [each for each in (op, op.backward, op.autograd) if each]
        is_taken = any(each.name in registry_for(each.name) for each in family)
        if op.schema.torch_op and op not in renamed and is_taken:
            prefix = _PREFIX
            while any(prefix + each.name in registry for each in family):
                prefix += _PREFIX
            for each in [each for each in family if each is not op.autograd]:
                schema, forward = each.schema._replace(name=prefix + each.name), each.forward
                renamed[each] = Op(schema, each.rule, each.kernel, forward and renamed.get(forward))
    if not renamed:
        return registry
    derived = {op.autograd for op in renamed}
    return Registry([renamed.get(op, op) for op in registry if op not in derived])
