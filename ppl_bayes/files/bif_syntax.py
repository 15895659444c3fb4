"""Splits a BIF file into its blocks, keeping line numbers for messages."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

_TOKEN = re.compile(
    r"""
    (?P<skip> \s+ | //[^\n]* | /\*.*?\*/ )
  | (?P<quoted> "[^"\n]*" )
  | (?P<mark> [{}()\[\];,|] )
  | (?P<word> (?: [^\s{}()\[\];,|"/] | /(?![/*]) )+ )
  | (?P<broken> . )
    """,
    re.VERBOSE | re.DOTALL,
)
# Where states are listed, a name may hold a bracketed part, as the bins (0-20] and [1, 2) do; or a
# lone square bracket, as in R's bnlearn, which rewrites a bin's commas and round brackets.
_STATE = re.compile(
    r"""(?P<word> (?:
        [(\[] (?: [-+.\dIinfe]+ ,\s+ [-+.\dIinfe]+ | (?: [^{}()\[\];|"\n,] | ,(?!\s) )* )
        (?: \] | \) (?!\s*[\d.]) )
      | [^\s{}();,|"/] | /(?![/*])
    )+ )""",
    re.VERBOSE,
)
_PROPERTY = re.compile(r"""\s+(?:"[^"]*"|[^;"])*;""")


class BifError(ValueError):
    def __init__(self, line: int | None, message: str) -> None:
        super().__init__(message if line is None else f"line {line}: {message}")


@dataclass(frozen=True)
class Token:
    kind: str
    text: str
    line: int


@dataclass(frozen=True)
class Entry:
    """A row for some parent ``states``, or the whole ``table``, or the ``default`` row."""

    kind: str
    states: list[str]
    numbers: list[float]
    line: int | None


@dataclass
class Network:
    """By name: each variable's states, and each table's parents and entries; both with a line."""

    variables: dict[str, tuple[list[str], int | None]] = field(default_factory=dict)
    tables: dict[str, tuple[list[str], list[Entry], int | None]] = field(default_factory=dict)


def _tokens(text: str) -> Iterator[Token]:
    position, line, previous, lists_states = 0, 1, "", False
    while match := (lists_states and _STATE.match(text, position)) or _TOKEN.match(text, position):
        kind, word, end = str(match.lastgroup), match.group(), match.end()
        # A property is free text, which starts a statement inside a block.
        starts = previous in ("{", ";", "}") and word.lower() == "property"
        if (
            starts
            and (rest := _PROPERTY.match(text, end))
            and "}" not in re.sub('"[^"]*"|{[^}]*}', "", rest.group())
        ):
            end = rest.end()
        elif kind == "broken":
            raise BifError(line, "a quotation or comment is never closed.")
        elif kind != "skip":
            if kind == "mark" and word not in ",|":
                lists_states = previous + word in ("]{", "{(", ";(")
            previous = word
            yield Token(kind, word.strip('"'), line)
        line, position = line + text.count("\n", position, end), end
    yield Token("end", "the end of the file", line)


class _Parser:
    def __init__(self, text: str) -> None:
        self._tokens = _tokens(text)
        self.next = next(self._tokens)

    def take(self) -> Token:
        token, self.next = self.next, next(self._tokens, self.next)
        return token

    def accept(self, text: str) -> bool:
        found = self.next.kind != "quoted" and self.next.text.lower() == text
        return found and bool(self.take())

    def expect(self, text: str) -> None:
        if not self.accept(text):
            raise self.unexpected(f"`{text}`")

    def unexpected(self, wanted: str) -> BifError:
        found = self.next.text if self.next.kind == "end" else f"`{self.next.text}`"
        return BifError(self.next.line, f"expected {wanted}, but found {found}.")

    def names(self, closer: str) -> list[str]:
        """Names apart by commas, between which they may hold spaces; or else apart by spaces."""
        groups: list[list[str]] = [[]]
        while not self.accept(closer):
            if self.accept(",") or self.accept("|"):
                groups.append([])
            elif self.next.kind in ("word", "quoted"):
                groups[-1].append(self.take().text)
            else:
                raise self.unexpected(f"a name or `{closer}`")
        return groups[0] if len(groups) == 1 else [" ".join(group) for group in groups if group]

    def numbers(self) -> list[float]:
        found = []
        while not self.accept(";"):
            try:
                found.append(float(self.next.text))
            except ValueError:
                raise self.unexpected("a number or `;`") from None
            self.take()
            self.accept(",")
        return found

    def variable(self, network: Network, line: int) -> None:
        name = " ".join(self.names("{"))
        if name in network.variables:
            raise BifError(line, f"`{name}` is declared twice.")
        for word in ("type", "discrete", "["):
            self.expect(word)
        count = self.take()
        for mark in "]{":
            self.expect(mark)
        states = self.names("}")
        if count.text != str(len(states)) or len(set(states)) != len(states) or not states:
            raise BifError(
                count.line,
                f"`{name}` should list {count.text} different states, not {', '.join(states)}.",
            )
        self.accept(";")
        self.expect("}")
        network.variables[name] = states, line

    def probability(self, network: Network, line: int) -> None:
        self.expect("(")
        names = self.names(")")
        # Some tools write `child | a b`, with no comma between the parents.
        names = [
            x for name in names for x in ([name] if name in network.variables else name.split())
        ]
        if not names:
            raise BifError(line, "this table names no variable.")
        if names[0] in network.tables:
            raise BifError(line, f"`{names[0]}` has a second table.")
        self.expect("{")
        entries = []
        while not self.accept("}"):
            at = self.next.line
            if self.accept("("):
                entries.append(Entry("row", self.names(")"), self.numbers(), at))
            elif (kind := self.next.text.lower()) in ("table", "default") and self.accept(kind):
                entries.append(Entry(kind, [], self.numbers(), at))
            else:
                raise self.unexpected("`table`, `default`, a row in brackets or `}`")
        network.tables[names[0]] = names[1:], entries, line


def parse(text: str) -> Network:
    parser, network = _Parser(text), Network()
    while parser.next.kind != "end":
        line = parser.next.line
        if parser.accept("network"):
            while parser.next.kind != "end" and not parser.accept("{"):
                parser.take()
            parser.expect("}")
        elif parser.accept("variable"):
            parser.variable(network, line)
        elif parser.accept("probability"):
            parser.probability(network, line)
        elif not parser.accept(";"):
            raise parser.unexpected("`network`, `variable` or `probability`")
    return network
