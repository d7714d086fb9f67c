"""Before any data moves, every process learns what every other was asked to do.

So a mistake on one process is the same error on all of them, and none is left waiting.
"""

import json
from collections.abc import Callable
from typing import Any, Final, NamedTuple, TypeVar

import numpy as np

from workbench.shards.transports import Transport

_RECORD: Final = 1024

Prepared = TypeVar("Prepared")


class Offer(NamedTuple):
    """`terms` must be the same everywhere. `own` need not be."""

    terms: dict[str, str]
    own: Any


def _record(fields: dict[str, Any]) -> Any:
    return np.frombuffer(bytearray(json.dumps(fields).encode().ljust(_RECORD)), np.uint8)


def agree(
    transport: Transport, prepare: Callable[[], tuple[Prepared, Offer]]
) -> tuple[Prepared, list[Any]]:
    """What `prepare` made here, and the `own` of every process."""
    failure = None
    try:
        prepared, offer = prepare()
        record = _record(offer._asdict())
    except Exception as error:  # Whatever it is, the others must hear of it.
        failure, words = error, str(error).encode("ascii", "replace")[:400].decode()
        kind = next((k for k in (TypeError, ValueError) if isinstance(error, k)), type(error))
        printable = "".join(each if each.isprintable() else " " for each in words)
        record = _record({"error": kind.__name__[:60], "words": printable})
    records = [json.loads(row.tobytes()) for row in transport.gather(record)]
    for process, each in enumerate(records):
        if "error" in each:
            known = {"TypeError": TypeError, "ValueError": ValueError}.get(each["error"])
            cause = each["words"] if known else f"{each['error']}: {each['words']}"
            raise (known or RuntimeError)(f"process {process}: {cause}") from failure
    for process, each in enumerate(records):
        for name, first in records[0]["terms"].items():
            if (other := each["terms"].get(name)) != first:
                raise ValueError(
                    f"the processes disagree on the {name}: {first} on process 0,"
                    f" but {other} on process {process}"
                )
    return prepared, [each["own"] for each in records]
