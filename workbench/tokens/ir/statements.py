"""One operation that has no regions, from its text."""

import functools
import re
from typing import Final

from workbench.tokens.ir.operations import (
    ONLY_A_TOKEN,
    SCOPES,
    TILE_VIEWS,
    MemoryEffect,
    Operation,
    layout_of,
    literals_of,
    tile_types,
    tiling_of,
)
from workbench.tokens.vocabulary import MemoryOrdering, MemoryScope, legal

NAME: Final = r"%[\w$.#]+"
MOST_RESULTS: Final = 10_000

_NAME: Final = re.compile(NAME)
_STRING: Final = re.compile(r'"[^"]*"')
_TOKEN: Final = re.compile(rf"\btoken\s*=\s*({NAME})")
# Its kind, and how many operands are data: before the view, and after the indices or the pointers.
_MEMORY: Final = {
    "load_view_tko": ("load", 0, 0),
    "store_view_tko": ("store", 1, 0),
    "atomic_red_view_tko": ("atomic", 0, 1),
    "load_ptr_tko": ("load", 0, 0),
    "store_ptr_tko": ("store", 0, 1),
    "atomic_rmw_tko": ("atomic", 0, 1),
    "atomic_cas_tko": ("atomic", 0, 2),
}
_WITHOUT_RESULTS: Final = {"return", "yield", "continue", "break", "assert", "print", "barrier"}
# Only these may handle a token, a pointer or a view. Anything else is taken for arithmetic.
_UNDERSTOOD: Final = {
    *_MEMORY,
    *_WITHOUT_RESULTS,
    *TILE_VIEWS,
    *("make_token", "join_tokens", "print_tko", "make_tensor_view", "offset", "assume"),
    *("get_tensor_shape", "get_index_space_shape", "reshape", "broadcast", "permute", "select"),
    *("cat", "extract", "ptr_to_int", "get_global", "alloca", "experimental$alloca"),
}


def _renamed(text: str) -> str:
    """Result 1 of `%for:2` gets a name of its own, so that it can outlive its neighbours."""
    return re.sub(r"%([\w$.]+)#(\d{1,9})", lambda name: _result(name[1], int(name[2])), text)


def _result(stem: str, place: int) -> str:
    return f"%{'r' if stem[0].isdigit() else ''}{stem}.{place}"


def names_in(text: str) -> tuple[str, ...]:
    if '"' in text:
        text = _STRING.sub("", text)
    return tuple(_NAME.findall(_renamed(text) if "#" in text else text))


def results_of(target: str) -> tuple[str, ...]:
    if _NAME.fullmatch(target := target.strip()):
        return (target,)
    results: list[str] = []
    for item in target.split(","):
        if (parts := re.fullmatch(r"%([\w$.]+)(?::(\d{1,9}))?", item.strip())) is None:
            raise ValueError(f"{item.strip()[:60]!r} is not the name of a result")
        if len(results) + int(parts[2] or 1) > MOST_RESULTS:
            raise ValueError(f"the results are past the limit of {MOST_RESULTS:,}")
        results += [_result(parts[1], k) for k in range(int(parts[2]))] if parts[2] else [parts[0]]
    return tuple(results)


def result_count(name: str) -> int:
    """How many results an operation has when the text names none. 0 if that is not known."""
    if name in _MEMORY:
        kind = _MEMORY[name][0]
        return 1 + (kind == "load" or (kind == "atomic" and "view" not in name))
    return int(name in _UNDERSTOOD and name not in _WITHOUT_RESULTS and "_shape" not in name)


def split_types(text: str | None) -> tuple[str, ...]:
    """At the commas that stand outside any brackets."""
    items, depth = list[list[str]](), 0
    for piece in (text or "").split(","):
        if not depth:
            items.append([])
        items[-1].append(piece)
        depth += piece.count("<") - piece.count(">")
    return tuple(item for pieces in items if (item := ",".join(pieces).strip()))


@functools.lru_cache(maxsize=64)
def _ordering(kind: str, words: str) -> tuple[MemoryOrdering, MemoryScope | None]:
    ordering, scope, *others = (*words.split(), "", "")
    if any(others) or (scope and scope not in SCOPES):
        raise ValueError(f"{words.strip()!r} is not an ordering and a scope: tl_blk, device or sys")
    found = legal(kind, ordering, SCOPES.get(scope))
    if found[1] and not scope:
        raise ValueError(f"{ordering} needs a scope: tl_blk, device or sys")
    return found


def _memory(operation: Operation) -> MemoryEffect:
    (kind, before, after), operands = _MEMORY[operation.name], operation.operands
    ordering, scope = _ordering(kind, operation.text.partition("%")[0])
    is_by_view = "view" in operation.name
    if len(operands) <= before + after or not (is_by_view or tile_types(operation.types)):
        raise ValueError(f"`{operation.name}` lacks an operand or a type")
    if len(operation.results) != result_count(operation.name):
        raise ValueError(f"`{operation.name}` has the wrong number of results")
    value = operands[0 if before else -1 if is_by_view else after] if before + after else None
    if is_by_view:
        indices = operands[before + 1 : len(operands) - after]
        return MemoryEffect(kind, ordering, scope, operands[before], indices, value, None)
    mask = operands[after + 1] if len(operands) > after + 1 else None
    return MemoryEffect(kind, ordering, scope, operands[0], None, value, mask)


def _split(rest: str) -> tuple[str, str]:
    """What comes before an operation's types, and those."""
    hidden = _STRING.sub(lambda string: "_" * len(string[0]), rest) if '"' in rest else rest
    # A constant has a colon of its own, and so has each identity of a reduction.
    start = hidden.find(">") if rest[:1] == "<" else hidden.find("]") if "identities" in rest else 0
    colon = hidden.find(":", max(start, 0))
    return (rest, "") if colon < 0 else (rest[:colon].rstrip(), rest[colon + 1 :].lstrip())


def plain_operation(name: str, results: tuple[str, ...], rest: str, line: int) -> Operation:
    like = _parsed(name, len(results), rest)
    operands, text, types = like.operands, like.text, like.types
    return Operation(name, results, operands, text, types, line, like.token, like.memory)


@functools.lru_cache(maxsize=256)
def _parsed(name: str, count: int, rest: str) -> Operation:
    """A compiler's output says the same things again and again."""
    results, (text, types) = ("",) * count, _split(rest)
    if name == "print_tko" and not types and text.endswith(ONLY_A_TOKEN):
        text, types = text.removesuffix(ONLY_A_TOKEN).rstrip(), ONLY_A_TOKEN
    if name not in _UNDERSTOOD and (
        name.endswith("_tko")
        or not results
        or any(word in types for word in ("token", "ptr<", "view<"))
        or (rest.endswith("{") and name not in ("reduce", "scan"))
    ):
        raise ValueError(f"`{name}` may touch memory, and is not an operation that is understood")
    if "%" in types and name not in ("reduce", "scan"):
        raise ValueError(f"the types of `{name}` run on into another operation")
    if "#" in text:
        text = _renamed(text)
    operation = Operation(name, results, (), text, types)
    if name.endswith("_tko") and (token := _TOKEN.search(text, text.rfind('"') + 1)):
        operation.token = token[1]
        operation.text = text[: token.start()].rstrip() + text[token.end() :]
    operation.operands = names_in(operation.text)
    needs_types = name not in _WITHOUT_RESULTS and name != "print_tko"
    if bool(results) == (name in _WITHOUT_RESULTS) or (needs_types and not types):
        raise ValueError(f"`{name}` lacks its types, or has the wrong number of results")
    if name in _MEMORY:
        operation.memory = _memory(operation)
    elif name == "constant":
        literals_of(text)
    elif name == "make_tensor_view":
        layout_of(text)
    elif name in TILE_VIEWS:
        tiling_of(types)
    return operation
