"""Finds the loops of SASS or of AMD's assembly."""

import re

import networkx

_LABEL = re.compile(r"\s*([.\w$]+):")
_SASS = re.compile(r"\s*/\*[0-9a-f]+\*/\s*(.*?)\s*;")
_AMDGCN = re.compile(r"\s+([a-z][^;]*)")
_BRANCH = re.compile(r"(?:@\S+ )?(?:BRA|s_c?branch)\S*\s.*?(\.L\w+)")
# A uniform branch of SASS has its condition among its operands.
_NO_FALL_THROUGH = re.compile(r"BRA(\.U)? `|EXIT$|s_branch|s_endpgm")


def mnemonic(instruction):
    return re.match(r"(?:@\S+ )?(\S+)", instruction)[1]


def _flow(assembly):
    """The instructions, and a graph over their numbers."""
    instructions, labels, pattern = [], {}, _SASS if "/*0000*/" in assembly else _AMDGCN
    for line in assembly.partition(".amdhsa_kernel")[0].splitlines():
        if label := _LABEL.match(line):
            labels[label[1]] = len(instructions)
        elif found := pattern.match(line):
            instructions.append(" ".join(found[1].split()))
    graph = networkx.DiGraph()
    for number, text in enumerate(instructions):
        if branch := _BRANCH.match(text):
            graph.add_edge(number, labels[branch[1]])
        if not _NO_FALL_THROUGH.match(text):
            graph.add_edge(number, number + 1)
    return instructions, graph.subgraph({0} | networkx.descendants(graph, 0))


def _nest(graph):
    """Each loop as a set of nodes. Without the nodes by which it is entered, its cycles are its inner loops."""
    for nodes in networkx.strongly_connected_components(graph):
        if len(nodes) > 1:
            entries = {node for node in nodes if set(graph.predecessors(node)) - nodes} or {min(nodes)}
            inner = networkx.DiGraph(graph.subgraph(nodes))
            inner.remove_edges_from([edge for node in entries for edge in list(inner.in_edges(node))])
            yield nodes
            yield from _nest(inner)


def main_loop(assembly, pattern, without="$"):
    """The instructions of the innermost loop with any that match `pattern`; of several, the one with the most.

    Loops with one that matches `without` do not count, and there may then be none.
    """
    instructions, graph = _flow(assembly)
    marked, barred = (
        {number for number, text in enumerate(instructions) if re.match(each, mnemonic(text))}
        for each in (pattern, without)
    )
    loops = [nodes for nodes in _nest(graph) if nodes & marked and not nodes & barred]
    innermost = [nodes for nodes in loops if not any(other < nodes for other in loops)]
    return [
        instructions[number] for number in sorted(max(innermost, key=lambda nodes: len(nodes & marked), default=()))
    ]
