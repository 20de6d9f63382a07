"""How one tensor axis is cut among devices.

A *cut* is a mesh axis's name or a number. A mesh axis of size k cuts each piece of length n into
chunks of ceil(n / k), and a device keeps its own. A number k cuts each piece into k equal blocks,
and a device keeps them all, so that later cuts shard in strides: 24 under (3, "tp") is three
blocks of 8, each sharded on tp.
"""

from collections.abc import Iterable, Mapping

__all__ = ["Cuts", "piece_count", "pieces"]

Cuts = tuple[str | int, ...]


def simplified(cuts: Iterable[str | int]) -> Cuts:
    """The one spelling of these cuts: numbers are merged, and kept only before a mesh axis."""
    result: list[str | int] = []
    blocks = 1
    for cut in cuts:
        if isinstance(cut, str):
            if blocks != 1:
                result.append(blocks)
                blocks = 1
            result.append(cut)
        else:
            blocks *= cut
    return tuple(result)


def mesh_axes(cuts: Cuts) -> tuple[str, ...]:
    return tuple([cut for cut in cuts if isinstance(cut, str)])


def is_strided(cuts: Cuts) -> bool:
    return int in map(type, cuts)


def piece_count(cuts: Cuts, mesh_sizes: Mapping[str, int]) -> int:
    """Into how many pieces the cuts divide an axis, blocks included."""
    count = 1
    for cut in cuts:
        count *= mesh_sizes[cut] if isinstance(cut, str) else cut
    return count


def block_count(cuts: Cuts, mesh_sizes: Mapping[str, int]) -> int:
    """What the axis's size must be a multiple of, for the blocks of a stride to be equal."""
    while cuts and isinstance(cuts[-1], str):
        cuts = cuts[:-1]
    return piece_count(cuts, mesh_sizes)


def pieces(
    size: int, cuts: Cuts, mesh_sizes: Mapping[str, int], coordinates: Mapping[str, int]
) -> tuple[range, ...]:
    """The indices that one device holds, in its order: one range, or one per block of a stride."""
    held = [range(size)]
    for cut in cuts:
        if isinstance(cut, str):
            held = [_chunk(piece, mesh_sizes[cut], coordinates[cut]) for piece in held]
        else:
            held = [_chunk(piece, cut, block) for piece in held for block in range(cut)]
    return tuple(held)


def largest_length(size: int, cuts: Cuts, mesh_sizes: Mapping[str, int]) -> int:
    """How many indices the first device holds. No device holds more."""
    if size < 0:
        return size
    blocks = 1
    for cut in cuts:
        if isinstance(cut, str):
            size = -(-size // mesh_sizes[cut])
        else:
            size //= cut
            blocks *= cut
    return size * blocks


def leaves_empty_shard(size: int, cuts: Cuts, mesh_sizes: Mapping[str, int]) -> bool:
    """Whether some device holds no index. It need not be the last device.

    17 under (2 devices, 4 devices) is 3, 3, 3, 0 and 2, 2, 2, 2. An unknown size gives False.
    """
    if size < 0:
        return False
    lengths = {size}
    for cut in cuts:
        count = piece_count((cut,), mesh_sizes)
        # Each length gives full chunks, then at most one short chunk, then empty ones.
        lengths = {len(_chunk(range(n), count, at)) for n in lengths for at in (0, count - 1)}
    return 0 in lengths


def _chunk(piece: range, count: int, index: int) -> range:
    length = -(-len(piece) // count)
    return piece[index * length : (index + 1) * length]
