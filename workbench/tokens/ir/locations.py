"""The Python lines in the notes that `tileirdisasm -g` adds."""

import re
from collections.abc import Iterable
from typing import Final

from workbench.backends.emulator.ptx import Location, unescaped

_PART: Final = re.compile(r'"([^"]*)":(\d{1,9})|#loc\d*')
_ESCAPE: Final = rb"\\([0-9A-F]{2}|\\)"
_LONGEST_SEARCH: Final = 100


class Table:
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
