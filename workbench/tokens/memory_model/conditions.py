"""A test's final condition, such as `P1:r0 == 1 /\\ x != 2`."""

import operator
import re
from collections.abc import Callable, Mapping
from typing import Final, TypeAlias

DEEPEST: Final = 50
NUMBER: Final = r"-?(?:0x[0-9a-fA-F]{1,16}|\d{1,19})\b"

Condition: TypeAlias = Callable[[Mapping[str, int]], bool]

_WORD: Final = re.compile(rf"P?\d+\s*:\s*\w+|{NUMBER}|\[\w+\]|\w+|/\\|\\/|&&|\|\||[=!<>]=|\S")
_RELATIONS: Final = {
    **dict.fromkeys(("=", "=="), operator.eq),
    **{"!=": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
}


def number_in(word: str) -> int:
    return int(word, 16 if "x" in word else 10)


def name_in(word: str) -> str:
    """`0:r1` is `P0:r1`, and `[x]` is `x`."""
    word = "".join(word.strip("[]").split())
    return f"P{word}" if word[:1].isdigit() else word


class Parser:
    def __init__(self, text: str, note: Callable[[str], None]) -> None:
        """`note` is told of each register and location that the text mentions."""
        self._words, self._note = ["", *_WORD.findall(text)[::-1]], note

    def _takes(self, *choices: str) -> bool:
        return self._words[-1] in choices and bool(self._words.pop())

    def _expected(self, what: str) -> ValueError:
        found = repr(self._words[-1][:40]) if self._words[-1] else "its end"
        return ValueError(f"the condition needs {what} before {found}")

    def whole(self) -> Condition:
        condition = self._any(0)
        self._takes(";")
        if self._words[-1]:
            raise self._expected("/\\ or \\/")
        return condition

    def _any(self, depth: int) -> Condition:
        parts = [self._all(depth)]
        while self._takes("\\/", "||"):
            parts.append(self._all(depth))
        return lambda values: any(part(values) for part in parts)

    def _all(self, depth: int) -> Condition:
        parts = [self._single(depth)]
        while self._takes("/\\", "&&"):
            parts.append(self._single(depth))
        return lambda values: all(part(values) for part in parts)

    def _single(self, depth: int) -> Condition:
        if depth > DEEPEST:
            raise ValueError(f"the condition is nested past the limit of {DEEPEST}")
        if self._takes("~", "not", "!"):
            inner = self._single(depth + 1)
            return lambda values: not inner(values)
        if self._takes("("):
            inner = self._any(depth + 1)
            if not self._takes(")"):
                raise self._expected(")")
            return inner
        if (word := self._words[-1]) in ("true", "false") and self._takes(word):
            return lambda _: word == "true"
        left = self._value()
        if (relation := _RELATIONS.get(self._words[-1])) is None:
            raise self._expected("== or !=")
        self._words.pop()
        right = self._value()
        return lambda values: bool(relation(left(values), right(values)))

    def _value(self) -> Callable[[Mapping[str, int]], int]:
        if not re.search(r"\w", self._words[-1]):
            raise self._expected("a register, a location or a number")
        if re.fullmatch(NUMBER, word := self._words.pop()):
            return lambda _: number_in(word)
        self._note(name := name_in(word))
        return operator.itemgetter(name)
