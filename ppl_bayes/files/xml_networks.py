"""Reads XMLBIF 0.3 and GeNIe's XDSL into the blocks that a BIF file has, with their line numbers."""

from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from ppl_bayes.files.bif_syntax import BifError, Entry, Network
from ppl_bayes.files.other_networks import parse_by_pyagrum


def _elements(content: bytes) -> Element:
    """With tags and attribute names in lower case, and each element's ``line``."""
    parser, builder = expat.ParserCreate(), TreeBuilder()

    def start(tag: str, attributes: dict[str, str]) -> None:
        lowered = {name.lower(): value for name, value in attributes.items()}
        builder.start(tag.lower(), lowered | {"line": str(parser.CurrentLineNumber)})

    parser.StartElementHandler, parser.CharacterDataHandler = start, builder.data
    parser.EndElementHandler = lambda tag: builder.end(tag.lower())
    try:
        parser.Parse(content, True)
    except expat.ExpatError as error:
        raise BifError(error.lineno, f"this is not XML: {expat.ErrorString(error.code)}.") from None
    except (LookupError, ValueError):
        raise BifError(1, "its encoding cannot be read. Save it again as UTF-8.") from None
    return builder.close()


def _texts(element: Element, tag: str) -> list[str]:
    return [(each.text or "").strip() for each in element.findall(tag)]


def _one(element: Element, tag: str) -> str:
    if len(found := _texts(element, tag)) != 1:
        raise BifError(
            int(element.attrib["line"]),
            f"this {element.tag.upper()} needs one {tag.upper()}, not {len(found)}.",
        )
    return found[0]


def parse_xml(content: bytes) -> Network:
    root = _elements(content)
    if root.tag != "smile":
        return _of_xmlbif(root)
    # pyAgrum lets the first parent change fastest, and GeNIe the last. Each reads its own files so.
    is_agrums = any("agrum" in x.get("app", "").lower() for x in root.iter("genie"))
    return parse_by_pyagrum(content, ".xdsl") if is_agrums else _of_xdsl(root)


def _declare(network: Network, name: str, states: list[str], line: int) -> None:
    if name in network.variables:
        raise BifError(line, f"`{name}` is declared twice.")
    if not states or len(set(states)) < len(states):
        raise BifError(line, f"`{name}` needs one or more states, all different.")
    network.variables[name] = states, line


def _define(network: Network, name: str, parents: list[str], words: list[str], line: int) -> None:
    if name in network.tables:
        raise BifError(line, f"`{name}` has a second table.")
    try:
        numbers = list(map(float, words))
    except ValueError as error:
        raise BifError(line, f"the table of `{name}` is not all numbers: {error}.") from None
    # The node's own state changes fastest here, and slowest in a BIF table.
    width = len(network.variables[name][0]) if name in network.variables else 1
    numbers = [x for state in range(width) for x in numbers[state::width]]
    network.tables[name] = parents, [Entry("table", [], numbers, line)], line


def _of_xmlbif(root: Element) -> Network:
    network = Network()
    for element in root.iter("variable"):
        name, line = _one(element, "name"), int(element.attrib["line"])
        if (kind := element.get("type", "nature").lower()) in ("decision", "utility"):
            raise BifError(line, f"`{name}` is a {kind} node, and only chance nodes can be read.")
        _declare(network, name, _texts(element, "outcome"), line)
    for element in root.iter("definition"):
        name, words = _one(element, "for"), _one(element, "table").split()
        _define(network, name, _texts(element, "given"), words, int(element.attrib["line"]))
    return network


def _of_xdsl(root: Element) -> Network:
    network = Network()
    for element in root.findall("nodes/*"):
        name, line = element.get("id", ""), int(element.attrib["line"])
        if (kind := "dynamic" if element.get("dynamic") else element.tag) not in (
            "cpt",
            "deterministic",
        ):
            raise BifError(
                line, f"`{name}` is a {kind} node, and only nodes with a table can be read."
            )
        _declare(network, name, states := [x.get("id", "") for x in element.findall("state")], line)
        if kind == "cpt":
            words = _one(element, "probabilities").split()
        else:
            words = [
                str(int(x == y)) for x in _one(element, "resultingstates").split() for y in states
            ]
        _define(network, name, " ".join(_texts(element, "parents")).split(), words, line)
    return network
