"""Takes rows to the ranks that hold their experts, and back. No row is dropped or padded."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from shardwise.engine import Routing
from shardwise.resharding.shards import group_of

__all__: list[str] = []

# Rows, the number to send to and to receive from each peer, and the peers' mesh axes.
AllToAll = Callable[[Tensor, Sequence[int], Sequence[int], Sequence[str]], Tensor]


class Peers(NamedTuple):
    """The ranks that trade rows, in the order of their positions."""

    held: Sequence[range]  # the experts of each
    own: range
    mesh_axes: Sequence[str] = ()

    @staticmethod
    def of(routing: Routing, position: int) -> "Peers":
        spec = routing.destinations
        group = sorted(group_of(spec.mesh, routing.mesh_axes, position))
        held = {peer: spec.local_ranges(peer)[0][0] for peer in group}
        return Peers([*held.values()], held[position], routing.mesh_axes)


class Router:
    """One call's routes. `index` has each row's expert; a row with none comes back as zeros."""

    def __init__(
        self, peers: Peers, all_to_all: AllToAll | None, index: Tensor, counts: Tensor | None = None
    ) -> None:
        """`counts` are those of the forward call, which a backward call need not trade again."""
        self._peers, self._all_to_all, self._shape = peers, all_to_all, index.shape
        widths, own, count = [*map(len, peers.held)], len(peers.own), len(peers.held)
        # Sorting by an expert's place among the peers' experts sorts by peer, too.
        flat, total = index.flatten().long(), sum(widths)
        places, first = torch.full_like(flat, total), 0
        for held in peers.held:
            is_held = (flat >= held.start) & (flat < held.stop)
            places = torch.where(is_held, flat + first - held.start, places)
            first += len(held)
        wanted = places.bincount(minlength=total + 1)[:total]
        self._sent = [sum(part.tolist()) for part in wanted.cpu().split(widths)]
        self._by_peer = places.argsort(stable=True)[: sum(self._sent)]

        if counts is None:
            counts = self._traded(wanted, widths, [own] * count)
        self.counts = counts  # the rows that each peer has for each of this rank's experts
        table = counts.cpu().view(count, own)
        self._received: list[int] = table.sum(1).tolist()
        self.sizes: list[int] = table.sum(0).tolist()  # the rows of each of this rank's experts
        experts = torch.arange(own, device=index.device).repeat(count)
        self._by_expert = experts.repeat_interleave(counts).argsort(stable=True)

    def dispatch(self, rows: Tensor) -> Tensor:
        """From `[tokens, picks, width]` to this rank's rows, sorted by expert."""
        picks = max(self._shape[1], 1)
        sent = rows[self._by_peer // picks, self._by_peer % picks]
        return self._traded(sent, self._sent, self._received)[self._by_expert]

    def combine(self, rows: Tensor) -> Tensor:
        sent = torch.empty_like(rows).index_copy_(0, self._by_expert, rows)
        home = rows.new_zeros(self._shape.numel(), rows.shape[1])
        home.index_copy_(0, self._by_peer, self._traded(sent, self._received, self._sent))
        return home.view(*self._shape, rows.shape[1])

    def _traded(self, rows: Tensor, sent: Sequence[int], received: Sequence[int]) -> Tensor:
        if len(self._peers.held) == 1:
            return rows
        assert self._all_to_all is not None
        return self._all_to_all(rows, sent, received, self._peers.mesh_axes)
