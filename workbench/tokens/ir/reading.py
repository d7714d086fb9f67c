"""Read Tile IR as people write it, or as NVIDIA's disassembler prints it with its Python lines."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Final

from workbench.emulator.errors import Location
from workbench.emulator.ptx.parser import unescaped
from workbench.tokens.ir.operations import Kernel, Operation, Region, walk
from workbench.tokens.ir.statements import (
    NAME,
    names_in,
    plain_operation,
    result_count,
    results_of,
    split_types,
)
from workbench.words import printable

_PART: Final = re.compile(r'"([^"]*)":(\d{1,9})|#loc\d*')
_ESCAPE: Final = rb"\\([0-9A-F]{2}|\\)"
_LONGEST_SEARCH: Final = 100


class LocationTable:
    def __init__(self, statements: Iterable[tuple[int, str]]) -> None:
        pairs = (text.partition("=") for _, text in statements if text.startswith("#loc"))
        self._notes = {name.strip(): note for name, _, note in pairs}
        self._found: dict[str, Location | None] = {}

    def resolve(self, note: str) -> Location | None:
        if note not in self._found:
            self._found[note] = self._search(note)
        return self._found[note]

    def _search(self, note: str) -> Location | None:
        """The innermost line that is the user's own, not the library's."""
        waiting = list(_PART.finditer(note, 0, 4096))[::-1]
        for _ in range(_LONGEST_SEARCH):
            if not waiting:
                break
            if (part := waiting.pop())[2] is None:
                waiting += list(_PART.finditer(self._notes.get(part[0], ""), 0, 4096))[::-1]
            elif not re.search(r"cuda[/\\]tile[/\\]", file := unescaped(part[1], _ESCAPE, 16)):
                return Location(file, int(part[2]))
        return None


MOST_CHARACTERS: Final = 20_000_000
MOST_LINES: Final = 200_000
LONGEST_LINE: Final = 200_000
DEEPEST: Final = 32

_STRING_OR_COMMENT: Final = re.compile(r'("[^"]*")|//.*')
_STATEMENT: Final = re.compile(r"(?:(%[^=]*)=\s*)?([a-z_][\w$]*)\s*(.*)")
_ENTRY: Final = re.compile(r'entry\s+@("[^"]*"|[^\s(]+)\s*\(([^()]*)\).*\{')
_GLOBAL: Final = re.compile(r'global [a-z ]*(@"[^"]*"|@[\w$.]+).*')
# The start of a region with nothing in it, at the end of a statement.
_EMPTY: Final = re.compile(r"\{ ?(?=\}(?: ?else ?\{ ?\}?)?$)")
_ELEMENT: Final = r"(?:i(?:1|4|8|16|32|64)|f(?:16|32|64)|bf16|tf32|f[468]E\dM\d[A-Z]*)"
_PARAMETER: Final = re.compile(rf"tile<(?:\d{{1,9}}x){{0,16}}(?:{_ELEMENT}|ptr<{_ELEMENT}>)>")
_CARRIED: Final = r"(?:iter_values\s*\(([^()]*)\))?\s*"
_FOR: Final = re.compile(
    rf"(unsigned )?({NAME}) in ?\( ?({NAME}) to ({NAME}) ?, ?step ({NAME}) ?\) ?: ?(tile<i\d+>) ?"
    rf"{_CARRIED}(?:-> ?\((.*)\))? ?\{{"
)
_LOOP: Final = re.compile(rf"{_CARRIED}(?::((?:(?!->).)*))?(?:->(.*))?\{{")
_IF: Final = re.compile(rf"({NAME}) ?(?:-> ?\((.*)\))? ?\{{")
_GOES_ON_AFTER: Final = (",", ":", "->", "(", "=", "<", "[")
_GOES_ON_WITH: Final = (*":(){>]", "->", "iter_values", "token", "else", "optimization_hints")


def _statements(text: str) -> Iterator[tuple[int, str]]:
    """Each with the number of its first line. One may be wrapped over several."""
    if len(text) > MOST_CHARACTERS:
        last = text.count("\n", 0, MOST_CHARACTERS) + 1
        raise ValueError(f"line {last}: it is past the limit of {MOST_CHARACTERS:,} characters")
    if len(lines := text.removeprefix("\ufeff").splitlines()) > MOST_LINES:
        raise ValueError(f"line {MOST_LINES + 1}: it is past the limit of {MOST_LINES:,} lines")
    start, held = 0, ""
    for number, line in enumerate(lines, 1):
        if "//" in line:
            line = _STRING_OR_COMMENT.sub(r"\1", line)
        if not (line := line.strip()):
            continue
        if held and (held.endswith(_GOES_ON_AFTER) or line.startswith(_GOES_ON_WITH)):
            held += " " + line
        else:
            if held:
                yield start, held
            start, held = number, line
        while "}" in line and (empty := _EMPTY.search(held, len(held) - len("{ } else { }"))):
            yield start, held[: empty.start() + 1]
            start, held = number, held[empty.end() :]
        if len(held) > LONGEST_LINE:
            raise ValueError(f"line {start}: it is past the limit of {LONGEST_LINE:,} characters")
    if held:
        yield start, held


class _Reader:
    def __init__(self, text: str, sources: Mapping[int, Location]) -> None:
        statements = list(_statements(text))
        self._sources, self._table = sources, LocationTable(statements)
        self._rest = (each for each in statements if each[1][0] != "#")
        self.line = 1
        self._is_token: dict[str, bool] = {}  # Of the values that are in scope.
        self._depth = 0
        self.globals: dict[str, str] = {}
        taken = set(re.findall(r"%unnamed\d+", text))
        self._spare = (name for k in itertools.count() if (name := f"%unnamed{k}") not in taken)
        self._closing: Location | None = None  # A region's line of Python is noted after its }.

    def _next(self) -> tuple[str, Location | None] | None:
        if (found := next(self._rest, None)) is None:
            return None
        self.line, text = found
        source = self._sources.get(self.line)
        if text[-1] == ")" and " loc(" in text:
            text, _, note = text.partition(" loc(")
            source = self._table.resolve(note)
        if "cuda_tile." in text:
            text = text.replace("!cuda_tile.", "").replace("cuda_tile.", "")
        return text, source

    def kernels(self) -> Iterator[Kernel]:
        modules = 0
        while found := self._next():
            text = found[0]
            if header := _ENTRY.fullmatch(text):
                names, types = _declared(header[2])
                for kind in types:
                    _expect(_PARAMETER.fullmatch(kind), f"{kind[:60]!r} is no type for a parameter")
                body, end = self._region(names, types, {"return": ()})
                _expect(end == "}", "`else` follows no `if`")
                yield Kernel(header[1].strip('"'), types, body)
            elif text.startswith("module") and text.endswith("{"):
                modules += 1
            elif text == "}" and modules:
                modules -= 1
            elif declared := _GLOBAL.fullmatch(text):
                kind = text.rpartition(":")[2].strip()
                is_data = _PARAMETER.fullmatch(kind) and "ptr" not in kind
                _expect(is_data, f"{kind[:60]!r} is no type for a global")
                self.globals[declared[1]] = text
            else:
                raise ValueError(f"expected `entry @name(...) {{`, not {text[:60]!r}")
        _expect(not modules, "the text ends before the module's closing }")

    def _define(self, names: tuple[str, ...], types: tuple[str, ...]) -> None:
        for name, kind in zip(names, types, strict=True):
            if name in self._is_token:
                raise ValueError(f"{name} is defined twice")
            self._is_token[name] = kind == "token"

    def _use(self, names: tuple[str, ...], types: tuple[str, ...] | None = None) -> None:
        """`types` says which are tokens. By default none is."""
        if types is not None and len(types) != len(names):
            raise ValueError(f"expected {len(types)} values here, not {len(names)}")
        for place, name in enumerate(names):
            wanted = types is not None and types[place] == "token"
            if (found := self._is_token.get(name)) is None:
                raise ValueError(f"{name} is not defined before this, in this or an outer region")
            if found != wanted:
                raise ValueError(f"{name} is {'not a token' if wanted else 'a token, not a tile'}")

    def _region(
        self, names: tuple[str, ...], types: tuple[str, ...], exits: Mapping[str, tuple[str, ...]]
    ) -> tuple[Region, str]:
        """And the line that closes it. `exits` has the types that each way out takes."""
        self._depth += 1
        _expect(self._depth <= DEEPEST, f"regions are nested past the limit of {DEEPEST}")
        outside, opened, region = len(self._is_token), self.line, Region(names, [])
        self._define(names, types)
        has_ended = False
        while (found := self._next()) and found[0][0] != "}":
            _expect(not has_ended, "nothing can follow the end of a region; a } is missing")
            region.operations.append(operation := self._operation(found[0], exits))
            operation.source = found[1] or (self._closing if operation.regions else None)
            has_ended = operation.name in exits
        if found is None:
            raise ValueError(f"the text ends before the }} for line {opened}")
        if not has_ended:  # The way out is left unprinted when it takes no values.
            usual = next(iter(exits))
            _expect(not exits[usual], f"the region must end with `{usual}` and its values")
            region.operations.append(Operation(usual, line=self.line))
        while len(self._is_token) > outside:
            self._is_token.popitem()
        self._depth -= 1
        end, self._closing = found[0].replace(" ", ""), found[1]
        _expect(end in ("}", "}else{"), "expected } or } else {")
        return region, end

    def _operation(self, text: str, exits: Mapping[str, tuple[str, ...]]) -> Operation:
        if (parts := _STATEMENT.fullmatch(text)) is None:
            raise ValueError(f"this is not an operation: {text[:60]!r}")
        target, name, rest = parts.groups()
        results = results_of(target) if target else ()
        if name in ("for", "loop", "if"):
            operation = Operation(name, results, line=self.line)
            getattr(self, f"_{name}")(operation, " ".join(rest.split()), exits)
            results = operation.results = results or self._unnamed(len(operation.carried))
            if len(results) != len(operation.carried):
                self.line = operation.line
                raise ValueError(f"this `{name}` has {len(operation.carried)} results")
            self._define(results, operation.carried)
            return operation
        results = results or self._unnamed(result_count(name))
        operation = plain_operation(name, results, rest, self.line)
        if name in ("return", "yield", "continue", "break"):
            _expect(name in exits and not results, f"`{name}` cannot stand here")
            self._use(operation.operands, exits[name])
        else:
            is_join = name == "join_tokens"
            self._use(operation.operands, ("token",) * len(operation.operands) if is_join else None)
        if operation.token:
            self._use((operation.token,), ("token",))
        if name in ("reduce", "scan"):
            self._combiner(operation)
        gives_token = name in ("make_token", "join_tokens") or name.endswith("_tko")
        self._define(results, ("",) * (len(results) - gives_token) + ("token",) * gives_token)
        return operation

    def _unnamed(self, count: int) -> tuple[str, ...]:
        """Names for results that the text leaves out. Rethreading needs a store's token."""
        return tuple(itertools.islice(self._spare, count))

    def _body(
        self,
        operation: Operation,
        names: tuple[str, ...],
        types: tuple[str, ...],
        exits: Mapping[str, tuple[str, ...]],
    ) -> None:
        region, end = self._region(names, types, exits)
        _expect(end == "}", "`else` follows no `if`")
        operation.regions += (region,)

    def _carried(self, pairs: str | None, types: tuple[str, ...]) -> tuple[tuple[str, ...], ...]:
        names = names_in(pairs or "")
        _expect(len(names) == 2 * len(types), "iter_values and their types differ in number")
        self._use(names[1::2], types)
        return names[::2], names[1::2]

    def _for(self, loop: Operation, text: str, _exits: Mapping[str, tuple[str, ...]]) -> None:
        if (parts := _FOR.fullmatch(text)) is None:
            raise ValueError("expected `for %i in (%start to %stop, step %step) : tile<i32> {`")
        loop.text, loop.types, loop.carried = parts[1] or "", parts[6], split_types(parts[8])
        self._use(bounds := names_in(" ".join(parts.group(3, 4, 5))))
        names, firsts = self._carried(parts[7], loop.carried)
        loop.operands = bounds + firsts
        self._body(loop, (parts[2], *names), ("", *loop.carried), {"continue": loop.carried})

    def _loop(self, loop: Operation, text: str, _exits: Mapping[str, tuple[str, ...]]) -> None:
        if (parts := _LOOP.fullmatch(text)) is None:
            raise ValueError("expected `loop iter_values(...) : types -> types {`")
        types, loop.carried = split_types(parts[2]), split_types(parts[3])
        names, loop.operands = self._carried(parts[1], types)
        loop.types = ", ".join(types)
        self._body(loop, names, types, {"continue": types, "break": loop.carried, "return": ()})

    def _if(self, branch: Operation, text: str, exits: Mapping[str, tuple[str, ...]]) -> None:
        if (parts := _IF.fullmatch(text)) is None:
            raise ValueError("expected `if %condition -> (types) {`")
        branch.operands, branch.carried = names_in(parts[1]), split_types(parts[2])
        self._use(branch.operands)
        inner = {"yield": branch.carried} | {k: v for k, v in exits.items() if k != "yield"}
        region, end = self._region((), (), inner)
        branch.regions = (region,)
        if end == "}":
            _expect(not branch.carried, "an `if` with results needs an `else`")
            branch.regions += (Region((), [Operation("yield", line=self.line)]),)
        else:
            self._body(branch, (), (), inner)

    def _combiner(self, operation: Operation) -> None:
        """The arithmetic of a reduction or scan, which is kept only to be printed again."""
        header = re.search(r"\(([^()]*)\)\s*\{$", operation.types)
        if header is None:
            raise ValueError(f"`{operation.name}` needs a region")
        self._body(operation, *_declared(header[1]), {"yield": ("",) * len(operation.results)})
        for inner in walk(operation.regions[0]):
            is_plain = not inner.name.endswith(("_tko", "token", "tokens", "barrier"))
            _expect(is_plain, f"`{inner.name}` cannot stand inside `{operation.name}`")


def _expect(holds: object, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def _declared(text: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The names and the types in `%a: tile<i32>, %b: tile<f32>`."""
    pairs = [re.fullmatch(rf"({NAME})\s*:\s*(.+)", each) for each in split_types(text)]
    _expect(all(pairs), "expected parameters such as `%arg0: tile<ptr<f32>>`")
    return tuple(each[1] for each in pairs if each), tuple(each[2] for each in pairs if each)


def _with_globals(kernel: Kernel, declared: Mapping[str, str]) -> Kernel:
    used = {each.text: each.line for each in walk(kernel.body) if each.name == "get_global"}
    for name, line in used.items():
        _expect(name in declared, f"line {line}: there is no global {printable(name):.60}")
    return kernel._replace(globals=tuple((name, declared[name]) for name in used))


def read_kernels(text: str, sources: Mapping[int, Location] | None = None) -> list[Kernel]:
    """Every entry. `sources` has the Python line behind each line of the text."""
    if not isinstance(text, str):
        raise TypeError(f"expected Tile IR as text, not a {type(text).__name__}; read it first")
    reader = _Reader(text, sources or {})
    try:
        kernels = list(reader.kernels())
    except ValueError as error:
        raise ValueError(f"line {reader.line}: {printable(str(error)):.300}") from None
    if not kernels:
        raise ValueError("line 1: the text has no `entry @name(...) {`")
    return [_with_globals(each, reader.globals) for each in kernels]


def read_kernel(
    text: str, entry: str | None = None, sources: Mapping[int, Location] | None = None
) -> Kernel:
    kernels = read_kernels(text, sources)
    if len(chosen := [each for each in kernels if entry in (None, each.name)]) != 1:
        names = printable(", ".join(each.name for each in kernels))
        raise ValueError(f"the text has the entries {names}; pick one with entry=")
    return chosen[0]
