"""The explorers of memory ordering."""

import functools
import json
from typing import Any, Final

from workbench import tokens
from workbench.tokens import examples
from workbench.tokens.checking.barriers import Elimination
from workbench.tokens.checking.report import Report
from workbench.tokens.ir.arguments import blank_arguments
from workbench.tokens.ir.reading import read_kernel
from workbench.views.barrier_lines import paint_elimination
from workbench.views.explorer import Explorer, entry, menu, page, slider, steps
from workbench.views.litmus_tables import Told, paint_told
from workbench.views.token_graphs import Replay, paint_replay, paint_report

_AS_WRITTEN: Final = "as written"
_FIRST_PROGRAM, _FIRST_POLICY = "two_epoch_aliasing_in_loop", "addresses"
_PLACES: Final = {
    "one block": "cta 0,gpu 0",
    "two blocks": "cta 1,gpu 0",
    "two GPUs": "cta 1,gpu 1",
}


@functools.lru_cache(maxsize=8)
def _report(program: str, policy: str) -> Report:
    return tokens.example(program).rethread(policy).check()


def _cuts(report: Report) -> dict[str, tuple[tuple[int, int], ...]]:
    single = {f"{a} → {b}": ((a, b),) for a, b in report.edges}
    return {"nothing": (), **single, **({"every edge": tuple(report.edges)} if single else {})}


def explore_tokens(**settings: Any) -> Explorer:
    """A program's token graph under a policy. Cut an edge, such as "0 → 4", to see the race."""

    def compute(program: str, policy: str, cut: str, rewind: int) -> Replay:
        cuts = _cuts(report := _report(program, policy))
        if [name for name, _ in controls["cut"].options] != list(cuts):
            controls["cut"].options, cut = [(name, name) for name in cuts], "nothing"
            controls["cut"].value = cut
        controls["rewind"].max = len(report.operations)
        return Replay(report.cut(*cuts[cut]), controls["rewind"].value)

    program = settings.get("program", _FIRST_PROGRAM)
    policy = settings.get("policy", _FIRST_POLICY)
    controls = {
        "program": menu("program", list(examples.STORES), _FIRST_PROGRAM, wide=True),
        "policy": menu("policy", tokens.POLICIES, _FIRST_POLICY),
        "cut": menu("cut", list(_cuts(_report(program, policy))), "nothing"),
        "rewind": slider("rewind"),
    }
    return Explorer(compute, paint_replay, controls, settings)


def _shapes(typed: str) -> list[Any]:
    try:
        shapes: list[Any] = json.loads(f"[{typed[:1000]}]")
    except (ValueError, RecursionError):
        raise ValueError(
            "type a shape for each array and a number for each scalar, such as [256, 256], [64], 3"
        ) from None
    return shapes


def explore_tile_ir(**settings: Any) -> Explorer:
    """Paste what `tileirdisasm` prints, and give the shapes of the kernel's arrays."""

    def compute(text: str, arguments: str, blocks: int, policy: str) -> Report:
        arrays = blank_arguments(read_kernel(text), _shapes(arguments))
        program = tokens.parse_tile_ir(text, arrays, grid=blocks)
        return (program if policy == _AS_WRITTEN else program.rethread(policy)).check()

    controls = {
        "text": page(
            "Tile IR", str(tokens.example("halved_index").rethread("fork_on_loop_variable"))
        ),
        "arguments": entry("arguments", "[1, 256]", "[256, 256], [64], 3"),
        "blocks": steps("blocks", [1, 2, 3, 4, 8, 16], 1),
        "policy": menu("tokens", [_AS_WRITTEN, *tokens.POLICIES], _AS_WRITTEN),
    }
    return Explorer(compute, paint_report, controls, settings)


def explore_barriers(**settings: Any) -> Explorer:
    """Which of a program's two barriers can go. Delete one, and the answer may change."""

    def compute(program: str, delete: str) -> Elimination:
        gone = {"neither": (), "the first": (0,), "the second": (1,), "both": (0, 1)}[delete]
        return tokens.example(program).without_barriers(*gone).eliminable_barriers()

    controls = {
        "program": menu("program", list(examples.BARRIERS), "two_buffers"),
        "delete": menu("delete", ["neither", "the first", "the second", "both"], "neither"),
    }
    return Explorer(compute, paint_elimination, controls, settings)


def _message_passing(store: str, load: str, scope: str, threads: str, fences: str) -> Told:
    def strong(verb: str, ordering: str) -> str:
        return f"{verb}.{ordering}" + tokens.MemoryScope(scope).ptx_modifier * (ordering != "weak")

    writer = [strong("fence", "acq_rel")] * (fences in ("the writer's", "both"))
    reader = [strong("fence", "acq_rel")] * (fences in ("the reader's", "both"))
    rows = [
        ("P0@cta 0,gpu 0", f"P1@{_PLACES[threads]}"),
        ("st.weak data, 1", f"{strong('ld', load)} r0, flag"),
        *[("".join(writer), "".join(reader))] * (fences != "none"),
        (f"{strong('st', store)} flag, 1", "ld.weak r1, data"),
    ]
    table = "".join(f"{left} | {right};\n" for left, right in rows)
    found = tokens.litmus(f"PTX message\n{{}}\n{table}exists (P1:r0 == 1 /\\ P1:r1 == 0)")
    if found.holds:
        return Told(found, "The reader can see the flag and still read stale data")
    return Told(found, "A reader that sees the flag is sure to see the data")


def explore_messages(**settings: Any) -> Explorer:
    """One thread writes data and raises a flag; another reads the flag and then the data."""
    controls = {
        "store": menu("flag's store", ["weak", "relaxed", "release"], "release"),
        "load": menu("flag's load", ["weak", "relaxed", "acquire"], "acquire"),
        "scope": menu("scope", [each.value for each in tokens.MemoryScope], "device"),
        "threads": menu("threads in", list(_PLACES), "two blocks"),
        "fences": menu("fences", ["none", "the writer's", "the reader's", "both"], "none"),
    }
    return Explorer(_message_passing, paint_told, controls, settings)
