"""Maps the calls in Inductor's generated Python back to the lines that they were compiled from.

The object that runs a generated file keeps its graph as text, with the line of each node. The file
names no nodes, so a call is matched by its operator and inputs. It gets a line only if every node
that it could be has the same one.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

# Attributes of the object that runs the file: the file's name, and the graph.
KEY_ATTRIBUTE, GRAPH_ATTRIBUTE = "cache_key", "inductor_post_grad_graph_str"

_MAX_LINE = 4000  # of what is matched; longer lines list a graph's inputs or outputs
_ORIGIN = re.compile(r"#.*? File: (.+?):(\d{1,9}) in (\S+), code: (.*)")
_NODE = re.compile(r'(\w+)(?:: "[^"]*")? = torch\.ops\.\w+\.(\w+)[\w.]*\(([^;]*)')
_VIEWS = frozenset({"permute", "view", "reshape", "expand", "t", "squeeze", "unsqueeze"})
_INPUT = re.compile(r"\b(?:arg\d+_1|(?:primals|tangents)_\d+)\b")
_SOURCE_NODES = re.compile(r"#.*Source Nodes: \[([^\]]*)\]")
_MAPPED_NODES = re.compile(r"#   \w+ => (.*)")
_TRITON_DEFINITION = re.compile(r"(\w+) = async_compile\.triton\(")
_OPERATOR_CALL = re.compile(r"(?:\w+ = )?(?:extern_kernels|torch\.ops\.\w+)\.(\w+)[\w.]*\((.*)")
_KERNEL_CALL = re.compile(r"(\w+?_fused_(\w+)_\d+)(?:\.run)?\(")
_ASSIGNED = re.compile(r"(\w+) = ")


class Origin(NamedTuple):
    """A line of the code that was compiled, as it read then."""

    file: str
    line: int
    function: str
    source: str


class _Node(NamedTuple):
    operator: str
    origin: Origin | None


def runs_generated_file(file: str, function: str) -> bool:
    """Whether this is the method whose `self` has KEY_ATTRIBUTE and GRAPH_ATTRIBUTE."""
    return file.endswith("/torch/_inductor/output_code.py") and function.endswith("__call__")


def origins(generated: str, graph: str) -> dict[int, Origin]:
    """The origin of each line of the generated file that calls a kernel, where that is certain."""
    nodes = _Graph(graph)
    found: dict[int, Origin] = {}
    definitions: dict[str, tuple[str, list[str]]] = {}  # Triton's: the source nodes and the nodes
    sources, mapped = "", list[str]()
    for number, line in enumerate(_lines(generated), 1):
        origin = None
        if comment := _SOURCE_NODES.match(line):
            sources, mapped = comment[1], []
        elif mapping := _MAPPED_NODES.match(line):
            mapped += mapping[1].split(", ")
        elif definition := _TRITON_DEFINITION.match(line):
            definitions[definition[1]], sources, mapped = (sources, mapped), "", []
        elif call := _OPERATOR_CALL.match(line):
            origin, sources = nodes.of_operator(call[1], call[2], sources), ""
        elif call := _KERNEL_CALL.match(line):
            if call[1] in definitions:
                first_sources, names = definitions[call[1]]
                origin = nodes.of_nodes(names, is_reused=sources != first_sources)
            else:
                origin = nodes.of_fused_name(call[2])
            sources = ""
        if origin:
            found[number] = origin
    return found


class _Graph:
    def __init__(self, text: str) -> None:
        self._nodes: dict[str, _Node] = {}
        # By operator, and by operator and input: the lines of such nodes.
        self._lines: defaultdict[tuple[str, str], set[Origin | None]] = defaultdict(set)
        viewed: dict[str, frozenset[str]] = {}
        origin = None
        for line in _lines(text):
            if line.startswith("#"):
                match = _ORIGIN.match(line)
                origin = match and Origin(match[1], int(match[2]), match[3], match[4])
            elif match := _NODE.match(line):
                name, operator, arguments = match.groups()
                through_views = (viewed.get(word, ()) for word in re.findall(r"\w+", arguments))
                inputs = frozenset(_INPUT.findall(arguments)).union(*through_views)
                if operator in _VIEWS and len(inputs) == 1:
                    viewed[name] = inputs
                self._nodes[name] = _Node(operator, origin)
                for used in ("", *inputs):
                    self._lines[operator, used].add(origin)

    def of_operator(self, operator: str, arguments: str, sources: str) -> Origin | None:
        """For a call of one operator. `sources` are Dynamo's names for what it computes."""
        lines = self._lines_of(operator)
        for used in _INPUT.findall(arguments):
            lines = lines & self._lines_of(operator, used)
        if len(lines) > 1:
            # Dynamo names a node after the variable that takes its value.
            variables = {line: line and _ASSIGNED.match(line.source) for line in lines}
            if all(variables.values()):
                names = {re.sub(r"_\d+$", "", name) for name in sources.split(", ")}
                lines = {line for line, match in variables.items() if match and match[1] in names}
        return _only(lines)

    def of_nodes(self, names: list[str], is_reused: bool) -> Origin | None:
        """For a kernel whose nodes are known. Other nodes that are alike may reuse its code."""
        nodes = [self._nodes.get(name) for name in names]
        origin = _only(node and node.origin for node in nodes)
        if origin and is_reused:
            alike = (self._lines_of(node.operator) for node in nodes if node)
            return _only(set.intersection(*alike))
        return origin

    def of_fused_name(self, name: str) -> Origin | None:
        """For a kernel of which only the operators are known, joined as in `cos_sin`."""
        words, lines = name.split("_"), set[Origin | None]()
        while words:
            prefixes = ("_".join(words[:count]) for count in range(min(len(words), 8), 0, -1))
            if (operator := next(filter(self._lines_of, prefixes), None)) is None:
                return None  # it was decomposed, so no node has its name
            lines |= self._lines_of(operator)
            words = words[operator.count("_") + 1 :]
        return _only(lines)

    def _lines_of(self, operator: str, used: str = "") -> set[Origin | None]:
        return self._lines.get((operator, used), set())


def _only(lines: Iterable[Origin | None]) -> Origin | None:
    distinct = set(lines)
    return distinct.pop() if len(distinct) == 1 else None


def _lines(text: str) -> Iterator[str]:
    return (line.strip()[:_MAX_LINE] for line in text.split("\n"))
