"""What each of the user's statements reads and writes, from its source, or else its bytecode."""

import ast
import copy
import dataclasses
import dis
import functools
import linecache
import re
import warnings
import zlib
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, Final, NamedTuple, TypeGuard

from workbench.diagnose.recording.events import ARITHMETIC, RESULT

_MOST_ELEMENTS: Final = 16
# A statement has a topic if it calls something with such a name, or uses one of the `_NOUNS`.
_TOPICS: Final = {
    topic: re.compile(names)
    for topic, names in {
        "clock": r"(?!between_|at_)(\w+_)?time(_ns|it|r)?|perf_counter(_ns)?|monotonic(_ns)?"
        r"|(utc)?now|today|Wtime|(strf|local|gm|c|asc|get.)time|times|getrusage|memory_\w+"
        r"|get_traced_memory|key_averages|is_alive|poll|done|ready|qsize",
        "timeit": r"timeit",
        "address": r"id|data_ptr|ctypes|getp?pid|get_ident|get_native_id|gethostname|getuser"
        r"|getcwd|cwd|__file__|mk[sd]?temp|\w*Temporary\w+|uuid[14]|fileno|platform",
        "setting": r"argv|parse_(known_)?args|environ|getenv|__version__|version(_info)?|input"
        r"|cpu_count|get_num_threads|threadpool_info|get_cpu_capability",
        "random": r"\w*[Rr]and(om\w*|n|int|perm)?(_like)?|default_rng|shuffle|permutation|choices?"
        r"|sample|(standard_)?normal|uniform|integers",
        "unordered": r"set|frozenset|hash",
        "listing": r"listdir|[ir]?glob|iterdir|scandir|walk",
        "workers": r"as_completed|imap_unordered",
        "threads": r"\w*thread\w*",
        "empty": r"empty(_like)?|ndarray",
        "copy": r"(deep)?copy|astype",
        "print": r"print",
        "save": r"save\w*|dump|tofile|to_(csv|parquet)|write\w*",
        "load": r"(\w+_)?(load|read)\w*",
        "sum": r"(nan)?sum|reduce(at)?|trace|bincount",
        "mean": r"(nan)?mean|average",
        "var": r"(nan)?var",
        "std": r"(nan)?std",
        "norm": r"norm",
        "cumsum": r"(nan)?cumsum",
        "product": r"v?dot|inner|matmul|einsum|tensordot",
    }.items()
}
_NOUNS: Final = {"argv", "environ", "__version__", "version_info", "__file__", "ctypes", "random"}
# These only turn a value into text, or open a file, so they hide no arithmetic.
_FORMATTING: Final = re.compile(
    r"print|write\w*|str|repr|format|join|dumps|encode|to(list|bytes)|len|int|float|round|item"
    r"|open|Path"
)
_LOOPS: Final = (ast.For, ast.AsyncFor, ast.While)
_INDEX_NODES: Final = (
    *(ast.Name, ast.Constant, ast.Slice, ast.Tuple, ast.Load, ast.UnaryOp, ast.USub, ast.BinOp),
    *(ast.Add, ast.Sub, ast.Mult, ast.FloorDiv, ast.Mod, ast.Attribute),
)
_SILENT: Final = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)


class Reference(NamedTuple):
    """A name, then attributes and indices, each with the text up to there. An index is compiled."""

    root: str
    trail: tuple[tuple[str, str | CodeType | None], ...] = ()
    is_out: bool = False  # It is passed as `out=`.

    def at(self, key: Any) -> "Reference":
        text = f"{self.trail[-1][0] if self.trail else self.root}[{key!r}]"
        return Reference(self.root, (*self.trail, (text, compile(repr(key), "", "eval"))))


class Clause(NamedTuple):
    """A statement, or one element of the tuple or dict that it makes. So a timing stays apart."""

    reads: tuple[Reference, ...]
    writes: tuple[Reference, ...]
    topics: tuple[str, ...]
    callees: frozenset[str]

    def renamed(self, real_names: dict[str, str]) -> "Clause":
        """Go by what a callee is: `tick` may be a clock, and the user's `travel_time` is none."""
        names = list(self.callees)
        lost = _topics([each for each in names if each in real_names]) & {"clock", "address"}
        gained = _topics([real_names.get(each, each) for each in names])
        return self._replace(topics=tuple(sorted({*self.topics} - lost | gained)))


@dataclasses.dataclass(eq=False)
class Statement:
    line: int
    text: int
    clauses: tuple[Clause, ...] = ()
    arms: tuple[range, ...] = ()  # The lines of each way that it can go.
    loops: tuple["Statement", ...] = ()  # Those round it, and itself if it is one.
    branches: str = ""  # The arms that it is in.
    sink: str = ""  # The function that it calls, if it does nothing with the result.
    may_set_threads: bool = False
    resized: tuple[Reference, ...] = ()  # What it calls `resize` on, with no `refcheck`.


class _Dotted(ast.NodeTransformer):
    """Makes one name of `self.n`, so that working out an index calls no property."""

    def visit_Attribute(self, node: ast.Attribute) -> ast.Name:
        return ast.copy_location(ast.Name(ast.unparse(node), ast.Load()), node)


def _reference(node: ast.AST) -> Reference | None:
    if isinstance(node, ast.Name):
        return Reference(node.id)
    if not isinstance(node, ast.Attribute | ast.Subscript) or not (start := _reference(node.value)):
        return None
    key: str | CodeType | None = None
    if isinstance(node, ast.Attribute):
        key = node.attr
    elif all(isinstance(each, _INDEX_NODES) for each in ast.walk(node.slice)):
        index = _Dotted().visit(copy.deepcopy(node.slice))
        key = compile(ast.Expression(index), "", "eval")
    return Reference(start.root, (*start.trail, (ast.unparse(node), key)))


def _is_out(node: ast.AST) -> TypeGuard[ast.keyword]:
    return isinstance(node, ast.keyword) and node.arg == "out"


def _reads(node: ast.AST) -> Iterator[Reference]:
    if _is_out(node):
        return
    if reference := _reference(node):
        if isinstance(getattr(node, "ctx", None), ast.Load):
            yield reference
        while isinstance(node, ast.Attribute | ast.Subscript):
            yield from _reads(node.slice) if isinstance(node, ast.Subscript) else ()
            node = node.value
        return
    # A comprehension's or a lambda's own names hide any others.
    own = [each.target for each in getattr(node, "generators", ())]
    hidden = {each.root for target in own for each in _writes(target)}
    hidden |= {each.arg for each in node.args.args} if isinstance(node, ast.Lambda) else set()
    for child in ast.iter_child_nodes(node):
        yield from (each for each in _reads(child) if each.root not in hidden)


def _writes(node: ast.AST) -> Iterator[Reference]:
    if isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp | ast.Lambda):
        return
    if isinstance(getattr(node, "ctx", None), ast.Store) and (reference := _reference(node)):
        yield reference
    elif _is_out(node):
        yield from (each._replace(is_out=True) for each in [_reference(node.value)] if each)
    else:
        for child in ast.iter_child_nodes(node):
            yield from _writes(child)


def _topics(names: list[str]) -> set[str]:
    return {topic for topic, pattern in _TOPICS.items() if any(map(pattern.fullmatch, names))}


def _name_of(node: ast.AST) -> str:
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def _picked(node: ast.AST) -> Iterator[str]:
    """The columns, keys and attributes that it takes, but for those that only choose rows."""
    children = list(ast.iter_child_nodes(node))
    match node:
        case ast.Call(ast.Attribute(owner)):
            children[0] = owner
        case ast.Attribute(_, name, ast.Load()):
            yield name
        case ast.Subscript(owner, index, ast.Load()):
            keys = (getattr(each, "value", None) for each in getattr(index, "elts", [index]))
            yield from (each for each in keys if isinstance(each, str))
            children = [owner]
    for child in children:
        yield from _picked(child)


def _clause(nodes: list[ast.AST], writes: tuple[Reference, ...] = ()) -> Clause:
    inside = [each for node in nodes for each in ast.walk(node)]
    names = [_name_of(each.func) for each in inside if isinstance(each, ast.Call)]
    callees = frozenset(names)
    names += {*map(_name_of, inside)} & _NOUNS
    topics = _topics(names)
    topics |= {"product"} if any(isinstance(each, ast.MatMult) for each in inside) else set()
    topics |= {"unordered"} if any(isinstance(e, ast.Set | ast.SetComp) for e in inside) else set()
    topics |= {f"[{key!r}]" for node in nodes for key in _picked(node) if key.isidentifier()}
    reads = dict.fromkeys(each for node in nodes for each in _reads(node))
    writes += tuple(each for node in nodes for each in _writes(node))
    return Clause(tuple(reads), writes, tuple(sorted(topics)), callees)


def _elements(value: ast.expr) -> list[tuple[Any, ast.expr]]:
    match value:
        case ast.Tuple(elements) if not any(isinstance(each, ast.Starred) for each in elements):
            return list(enumerate(elements))
        case ast.Dict(keys, values) if all(isinstance(each, ast.Constant) for each in keys):
            return [(getattr(k, "value", None), v) for k, v in zip(keys, values, strict=True)]
        case ast.Call(ast.Name("dict"), [], named) if all(each.arg for each in named):
            return [(each.arg, each.value) for each in named]
    return []


def _stored(target: Reference, value: ast.expr) -> list[Clause]:
    elements = _elements(value)
    if 0 < len(elements) <= _MOST_ELEMENTS:
        return [each for key, part in elements for each in _stored(target.at(key), part)]
    return [_clause([value], (target,))]


def _header(node: ast.AST) -> list[ast.AST]:
    """Its own expressions, without the statements under it."""
    if isinstance(node, _SILENT):
        return []
    children = ast.iter_child_nodes(node)
    return [e for e in children if not isinstance(e, ast.stmt | ast.ExceptHandler | ast.match_case)]


def _for_effect(call: ast.Call) -> Clause:
    """It is "unnamed" if it may work out a number that is never stored."""
    clause = _clause([call])
    topics = {*clause.topics}
    if _name_of(call.func) == "print" and any(each.arg == "file" for each in call.keywords):
        topics = topics - {"print"} | {"save"}
    inner = clause.callees - {_name_of(call.func)}
    may_compute = any(not (_FORMATTING.fullmatch(e) or "clock" in _topics([e])) for e in inner)
    if (topics & ARITHMETIC and "timeit" not in topics) or ("save" in topics and may_compute):
        topics.add("unnamed")
    return clause._replace(topics=tuple(sorted(topics)))


def _clauses(node: ast.AST) -> list[Clause]:
    match node:
        case ast.Return(value) | ast.Expr(ast.Yield(value)) if value:
            return _stored(Reference(RESULT), value)
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
            return [_clause([*pair]) for pair in zip(targets, values, strict=True)]
        case ast.Assign([target], value) if _elements(value) and (reference := _reference(target)):
            return _stored(reference, value)
        case ast.Expr(ast.Call(ast.Attribute(owner, "append"), [value])) if log := _reference(
            owner
        ):
            return _stored(log.at(-1), value)  # Or each pass would hash the whole list.
        case ast.Expr(ast.Call(ast.Attribute(owner, "resize"))) if array := _reference(owner):
            return [_clause(_header(node), (array,))._replace(topics=("copy",))]
        case ast.Expr(ast.Call() as call):
            return [_for_effect(call)]
        case ast.AugAssign(target) if reference := _reference(target):
            clause = _clause(_header(node))
            return [clause._replace(reads=(reference, *clause.reads))]
    return [_clause(_header(node))] if _header(node) else []


def _resized(nodes: list[ast.AST]) -> Iterator[Reference]:
    for each in (each for node in nodes for each in ast.walk(node)):
        match each:
            case ast.Call(ast.Attribute(owner, "resize"), _, []) if array := _reference(owner):
                yield array


def _lines(nodes: list[Any]) -> range:
    return range(nodes[0].lineno, nodes[-1].end_lineno + 1)


def _analyse(
    node: Any, loops: tuple[Statement, ...], branches: str, table: dict[int, Statement]
) -> None:
    header, clauses = _header(node), _clauses(node)
    text = " ".join([type(node).__name__, *(ast.unparse(e) or type(e).__name__ for e in header)])
    statement = Statement(node.lineno, zlib.crc32(ascii(text).encode()), (), (), loops, branches)
    blocks = {name: getattr(node, name, []) for name in ("body", "handlers", "orelse", "finalbody")}
    blocks |= {f"case{n}": each.body for n, each in enumerate(getattr(node, "cases", ()))}
    last = max([node.lineno, *(getattr(e, "end_lineno", 0) for h in header for e in ast.walk(h))])
    if blocks["body"] and blocks["body"][0].lineno <= last and not isinstance(node, _SILENT):
        header, clauses = [node], [_clause([*header, *blocks.pop("body")])]  # All on one line.
    elif isinstance(node, (ast.If, ast.Match, *_LOOPS)):
        arms = (block for name, block in blocks.items() if block and name != "orelse")
        statement.arms = tuple(map(_lines, arms))
        statement.loops += (statement,) if isinstance(node, _LOOPS) else ()
    statement.clauses = tuple(clauses)
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        statement.sink = _name_of(node.value.func)
    statement.resized += tuple(_resized(header))
    statement.may_set_threads = isinstance(node, ast.With) or any(
        {"threads", "setting"} & {*each.topics} for each in clauses
    )
    table |= dict.fromkeys(range(node.lineno, node.end_lineno + 1), statement)
    for name, block in blocks.items():
        is_arm = isinstance(node, ast.If | ast.Match) or name == "handlers"
        inner = statement.loops, f"{branches} {name}" if is_arm else branches
        _analyse_block(block, *(((), "") if isinstance(node, _SILENT) else inner), table)


def _analyse_block(
    block: list[Any], loops: tuple[Statement, ...], branches: str, table: dict[int, Statement]
) -> None:
    for place, node in enumerate(block):
        if place and node.lineno == block[place - 1].end_lineno:  # After a semicolon.
            table[node.lineno].clauses += tuple(_clauses(node))
            table[node.lineno].resized += tuple(_resized([node]))
        else:
            _analyse(node, loops, branches, table)


@functools.lru_cache(maxsize=64)
def statements_in(source: str) -> dict[int, Statement]:
    """By line. Empty if it cannot be parsed."""
    table: dict[int, Statement] = {}
    try:
        with warnings.catch_warnings(action="ignore"):  # Python has given them once already.
            module: Any = ast.parse(source)
        _analyse_block(module.body, (), "", table)
    except (SyntaxError, ValueError, RecursionError):
        return {}
    return table


def _from_bytecode(code: CodeType) -> dict[int, Statement]:
    lines: dict[int, list[dis.Instruction]] = {}
    for step in dis.get_instructions(code):
        line = step.positions.lineno if step.positions and code.co_name != "<lambda>" else None
        lines.setdefault(line or code.co_firstlineno, []).append(step)

    def named(instructions: list[dis.Instruction], verb: str) -> list[str]:
        found = (each.argval for each in instructions if re.search(verb, each.opname))
        return [n for each in found for n in (each if isinstance(each, tuple) else [each])]

    table = {}
    for line, each in lines.items():
        reads, writes = (
            tuple(map(Reference, dict.fromkeys(named(each, f"{verb}_(FAST|NAME|GLOBAL|DEREF)"))))
            for verb in ("LOAD", "STORE")
        )
        names = named(each, "LOAD_(ATTR|METHOD|NAME|GLOBAL)")
        topics = _topics(names) | ({"product"} if any(e.argrepr == "@" for e in each) else set())
        writes += (Reference(RESULT),) if named(each, "RETURN_VALUE") else ()
        text = [
            (e.opname, "" if "code" in e.argrepr or e.opcode in dis.hasjrel else e.argrepr)
            for e in each
        ]
        clause = Clause(reads, writes, tuple(sorted(topics)), frozenset(names))
        table[line] = Statement(line, zlib.crc32(ascii(text).encode()), (clause,))
    return table


def statements_of(frame: FrameType) -> dict[int, Statement]:
    code = frame.f_code
    if code.co_name == "<lambda>":  # It shares its lines with the statement round it.
        [statement] = _from_bytecode(code).values()
        return {line: statement for *_, line in code.co_lines() if line}
    source = "".join(linecache.getlines(code.co_filename, frame.f_globals))
    return (statements_in(source) if source else None) or _from_bytecode(code)
