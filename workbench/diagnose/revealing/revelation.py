"""What `reveal` found."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from workbench.diagnose.revealing import stored
from workbench.diagnose.revealing.model import Model
from workbench.diagnose.revealing.probes import WIDTHS
from workbench.numerics.float_mode import ieee_mode
from workbench.numerics.formats import Format
from workbench.numerics.inputs import as_array
from workbench.numerics.rounding import convert
from workbench.orders import Order
from workbench.orders.difference import first_unshared
from workbench.words import counted, printable


@dataclass(frozen=True, eq=False, repr=False)
class Revelation:
    """Two are equal if they were found to compute the same bits in the same way."""

    verdict: str
    words: str
    calls: int
    model: Model | None

    @property
    def order(self) -> Order | None:
        return self.model.order if self.model else None

    @property
    def widths(self) -> list[Format]:
        """What each addition of `order` is rounded to, in the order of its `children`."""
        return [WIDTHS[place] for place in self.model.widths] if self.model else []

    @property
    def fused(self) -> list[int]:
        """The leaves whose products are not rounded before they are added."""
        return np.flatnonzero(self.model.fused).tolist() if self.model else []

    @ieee_mode
    def replay(self, x: Any, y: Any = None) -> Any:
        """The bits that the function gives for `x`, or for `x` and `y`."""
        if (model := self.model) is None:
            raise ValueError(f"there is nothing to replay: {self.words}")
        operands = [as_array(each) for each in ([x] if y is None else [x, y])]
        if len(operands) != model.operands:
            raise TypeError(f"this function takes {counted(model.operands, 'operand')}")
        for each in operands:
            if each.size != model.n:
                raise ValueError(f"this order is for {model.n:,} values, not {each.size:,}")
            if Format.of(each.dtype) is not model.source:
                raise TypeError(f"this order is for {model.source}, not {each.dtype.name}")
        first, *second = (convert(each.reshape(-1), model.source) for each in operands)
        return model.finished(model.total(first, second[0] if second else None))

    def differences(self, other: "Revelation") -> list[str]:
        """In words, how another computes differently. Empty if it does not."""
        if not isinstance(other, Revelation):
            raise TypeError(f"expected another result of reveal, not a {type(other).__name__}")
        if not (self.model and other.model):
            return [
                f"they cannot be compared: one is {self.verdict}, and the other {other.verdict}"
            ]
        ours, theirs = stored.fields_of(self.model), stored.fields_of(other.model)
        changed = [key for key in ours if ours[key] != theirs[key]]
        found = [
            f"{key}: {ours[key]!s:.70} against {theirs[key]!s:.70}"
            for key in changed
            if key != "tree"
        ]
        if "tree" in changed and self.order and other.order and "n" not in changed:
            leaves = first_unshared(self.order, other.order).tolist()
            listed = ", ".join(map(str, leaves[:6])) + ", ..." * (len(leaves) > 6)
            found.insert(0, f"tree: only the first has a total of just the leaves {listed}")
        return found

    def to_json(self) -> str:
        return stored.written(self.verdict, self.words, self.calls, self.model)

    @classmethod
    def from_json(cls, text: str) -> "Revelation":
        return cls(*stored.read(text))

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).expanduser().write_text(self.to_json() + "\n", encoding="utf-8")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Revelation":
        return cls.from_json(Path(path).expanduser().read_text(encoding="utf-8-sig"))

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Revelation) and not self.differences(other))

    def __repr__(self) -> str:
        return f"{self.verdict}, in {counted(self.calls, 'call')}: {printable(self.words)}"
