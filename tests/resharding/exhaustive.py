"""The cheapest resharding by brute force, sharing nothing with the search.

It tries every pair of layouts, and decides whether a collective joins them from the elements
that each device holds.
"""

from collections import defaultdict
from functools import cache
from itertools import combinations, permutations, product
from math import ceil, inf, prod

from shardwise.resharding import Link


def layouts(mesh, shape, kinds=("sum",)):
    """Every layout without strides."""
    found = set()
    roles = [None, *kinds, *range(len(shape))]
    for order in permutations(mesh.names):
        for choice in product(roles, repeat=len(order)):
            pairs = list(zip(order, choice))
            dims = [tuple(a for a, role in pairs if role == d) for d in range(len(shape))]
            partial = {axis: role for axis, role in pairs if role in kinds}
            found.add(mesh.tensor(shape, dims, partial=partial))
    return sorted(found, key=str)


@cache
def _elements(spec):
    """What each device holds of a large and even tensor, so that no sizes agree by chance."""
    even = spec.replace(shape=[spec.mesh.size] * spec.ndim)
    return [
        frozenset(product(*[held[0] for held in even.local_ranges(device)]))
        for device in range(spec.mesh.size)
    ]


def _pooled(spec, axes):
    """What each device's group holds between them."""
    mesh, pools = spec.mesh, {}
    keys = [
        tuple(index for axis, index in mesh.coordinates(device).items() if axis not in axes)
        for device in range(mesh.size)
    ]
    for key, held in zip(keys, _elements(spec)):
        pools[key] = pools.get(key, frozenset()) | held
    return [pools[key] for key in keys]


def _sharding(spec):
    return {axis for axes in spec.dims for axis in axes}


def _elements_sent(before, after, axes):
    """For layouts whose groups hold the same: None if no step joins them, 0 for a local one."""
    old, new, group = _sharding(before), _sharding(after), set(axes)
    was, now = set(before.partial), set(after.partial)
    devices = prod(before.mesh.axes[axis] for axis in axes)
    held, then_held = prod(before.local_shape()), prod(after.local_shape())
    if old - group != new - group:
        return None
    if group <= was and now == was - group:
        if group <= new:
            return (devices - 1) * then_held
        return None if group & new else 2 * (devices - 1) * ceil(held / devices)
    if not group & (old | new | was) and now == was | group:
        return 0
    if was != now:
        return None
    if group <= new and not group & old:
        return 0
    if group <= old and not group & new:
        return (devices - 1) * held
    if group <= old & new:
        larger = max(held, then_held)
        mixes = any(a[: len(b)] != b[: len(a)] for a, b in zip(before.dims, after.dims))
        return larger if mixes else ceil(larger * (devices - 1) / devices)
    return None


@cache
def _steps(specs, axes):
    """Each step over these mesh axes, with what it sends. No network changes them."""
    alike = defaultdict(list)
    for at, spec in enumerate(specs):
        alike[tuple(_pooled(spec, axes))].append(at)
    pairs = [pair for group in alike.values() for pair in product(group, group)]
    sent = [_elements_sent(specs[i], specs[j], axes) for i, j in pairs]
    return [(*pair, count) for pair, count in zip(pairs, sent) if count is not None]


def least_times(specs, links, movable):
    """The least time between every two of these layouts, moving only some mesh axes."""
    times = [[0.0 if i == j else inf for j in range(len(specs))] for i in range(len(specs))]
    for axes in [g for n in range(len(movable)) for g in combinations(movable, n + 1)]:
        used = [links.get(axis, Link()) for axis in axes]
        for i, j, sent in _steps(tuple(specs), axes):
            time = max(k.latency for k in used) + 4 * sent / min(k.bandwidth for k in used)
            times[i][j] = min(times[i][j], time if sent else 0.0)
    for k in range(len(specs)):
        for i, row in enumerate(times):
            if row[k] < inf:
                times[i] = [min(direct, row[k] + rest) for direct, rest in zip(row, times[k])]
    return {(a, b): time for a, row in zip(specs, times) for b, time in zip(specs, row)}
