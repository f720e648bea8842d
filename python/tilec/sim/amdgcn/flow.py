"""Orders basic blocks so that the scheduler brings the lanes of a wave together where the hardware would."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple


class Latch(NamedTuple):
    """The end of a loop's body, where its lanes meet before they go round again."""

    header: str


def _postorder(start: str, edges: Mapping[str, Sequence[str]], unseen: set[str]) -> list[str]:
    found: list[str] = []
    unseen.discard(start)
    stack: list[tuple[str, Iterator[str]]] = [(start, iter(edges[start]))]
    while stack:
        following = next((block for block in stack[-1][1] if block in unseen), None)
        if following is None:
            found.append(stack.pop()[0])
        else:
            unseen.remove(following)
            stack.append((following, iter(edges[following])))
    return found


def order_blocks(entry: str, successors: Mapping[str, Sequence[str]]) -> list[str | Latch]:
    """Each block stands after all that lead to it, but for a loop's way back. A loop's blocks stand together."""
    predecessors: dict[str, list[str]] = {block: [] for block in successors}
    for block, targets in successors.items():
        for target in targets:
            predecessors[target].append(block)

    def within(first: str, blocks: set[str]) -> list[str | Latch]:
        # Kosaraju's algorithm, less the edges back to `first`, gives the loops one level down in topological order.
        forward = _postorder(first, successors, blocks)[::-1]
        order: list[str | Latch] = [first]
        unplaced = set(forward[1:])
        for block in forward[1:]:
            if block in unplaced:
                component = _postorder(block, predecessors, unplaced)
                is_loop = len(component) > 1 or block in successors[block]
                order += [*within(block, set(component)), Latch(block)] if is_loop else [block]
        return order

    return within(entry, set(successors))
