"""The words that every kind of explanation ends with."""

from collections.abc import Sequence
from typing import Final

_LISTED: Final = 5


def listed(matches: Sequence[object]) -> list[str]:
    more = [f"  and {len(matches) - _LISTED:,} more"] * (len(matches) > _LISTED)
    return [f"  {each}" for each in matches[:_LISTED]] + more


def judgement(verdict: str, chance: float, evidence: str) -> str:
    if verdict == "bug":
        return "No order at all can be that far from the exact sum: this is not rounding."
    if verdict == "rounding":
        return "Some other order could be that far from the exact sum, so it may be rounding."
    if chance < 0.01:
        return "The chance of a match by accident is under 1%."
    odds = "over 99%" if chance > 0.99 else f"about {chance:.0%}"
    return f"The chance of a match by accident is {odds}. Give {evidence} to narrow it down."
