"""The lessons on memory ordering: tokens, barriers, and passing a message."""

import contextlib
import functools
import inspect
import json
import re
from typing import Any, Final

from workbench import tokens
from workbench.course.explorer import Controls, explorer, menu, page, slider, steps
from workbench.course.explorer import entry as text_box
from workbench.tokens import examples
from workbench.tokens.checking.report import Elimination, Report, Rewriting
from workbench.tokens.ir.arguments import blank_arguments
from workbench.tokens.ir.reading import read_kernel, read_kernels
from workbench.views.litmus import Told
from workbench.views.tokens import Listing, Replay, token_listing

_AS_WRITTEN: Final = "as written"
_DELETED: Final = {"neither": (), "the first": (0,), "the second": (1,), "both": (0, 1)}
_PLACES: Final = {
    "one block": "cta 0,gpu 0",
    "two blocks": "cta 1,gpu 0",
    "two GPUs": "cta 1,gpu 1",
}


@functools.lru_cache(maxsize=8)
def _report(program: str, policy: str) -> Report:
    return tokens.example(program).rethread(policy).check()


@functools.cache
def _source(program: str) -> list[str]:
    """Its function, and then any other example that it calls, with the numbers of their lines."""
    lines, first = inspect.getsourcelines(writer := examples.STORES[program])
    called = [name for name in writer.__code__.co_names if name in examples.STORES]
    own = [f"{number:3}  {line.rstrip()}" for number, line in enumerate(lines, first)]
    return own + [line for name in called for line in _source(name)]


def _cuts(report: Report) -> dict[str, tuple[tuple[int, int], ...]]:
    single = {f"{a} → {b}": ((a, b),) for a, b in report.edges}
    return {"nothing": (), **single, **({"every edge": tuple(report.edges)} if single else {})}


def _offer_cuts(controls: Controls) -> None:
    report = _report(controls["program"].value, controls["policy"].value)
    if (options := tuple((name, name) for name in _cuts(report))) != controls["cut"].options:
        controls["cut"].options, controls["cut"].value = options, "nothing"
    controls["rewind"].max = len(report.operations)


@explorer(
    _offer_cuts,
    program=menu("program", list(examples.STORES), wide=True),
    policy=menu("policy", tokens.POLICIES),
    cut=menu("cut", ["nothing"]),
    rewind=slider("rewind"),
    code=menu("code", ["Python", "Tile IR"]),
)
def explore_tokens(
    *,
    program: str = "two_epoch_aliasing_in_loop",
    policy: str = "addresses",
    cut: str = "nothing",
    rewind: int = 0,
    code: str = "Python",
) -> Replay:
    """A program's token graph under a policy. Cut an edge to see whether it was needed.

    Parameters
    ----------
    program : str
        A name that `tokens.example` takes.
    policy : str
        One of `tokens.POLICIES`.
    cut : str
        "nothing", "every edge", or one such as "0 → 4".
    rewind : int
        How many accesses to take back from the picture of memory.
    code : {"Python", "Tile IR"}
        What to list: the program, or the lines in which the policy hands on its tokens.

    Returns
    -------
    Explorer
        Its controls start at these values. It has the `result` and the `figure` on show.

    Examples
    --------
    >>> import workbench as wb
    >>> wb.views.explore_tokens(cut="0 → 4").result.report.verdict
    'race'
    """
    report = _report(program, policy)
    edges = _cuts(report)[cut]
    what = f"the edge {cut}" if len(edges) == 1 and cut != "every edge" else cut
    subject = f"Its tokens are from the policy {policy!r}" + (
        f", with {what} cut." if edges else "."
    )
    if code == "Python":
        listing = Listing("The program", _source(program))
    else:
        listing = token_listing(report, "Its tokens" + (", before the cut" if edges else ""), False)
    return Replay(report.cut(*edges), rewind, subject, listing)


def _shapes(typed: str) -> list[Any]:
    # The lessons write a shape as NumPy does: (1, 256), or (64,).
    listed = re.sub(r",?\s*\)", "]", typed[:1000]).replace("(", "[")
    try:
        shapes: list[Any] = json.loads(f"[{listed}]")
    except (ValueError, RecursionError):
        raise ValueError(
            "type a shape for each array and a number for each scalar, such as [256, 256], [64], 3"
        ) from None
    return shapes


def _offer_entries(controls: Controls) -> None:
    with contextlib.suppress(ValueError):  # The redraw reports it.
        names = [each.name for each in read_kernels(controls["text"].value)]
        if (options := tuple(zip(names, names, strict=True))) != controls["entry"].options:
            chosen = controls["entry"].value if controls["entry"].value in names else names[0]
            controls["entry"].options, controls["entry"].value = options, chosen


@explorer(
    _offer_entries,
    text=page(
        "Tile IR", lambda: str(tokens.example("halved_index").rethread("fork_on_loop_variable"))
    ),
    arguments=text_box("arguments", example="[256, 256], [64], 3"),
    blocks=steps("blocks", [1, 2, 3, 4, 8, 16]),
    policy=menu("tokens", [_AS_WRITTEN, *tokens.POLICIES]),
    entry=menu("entry", [""]),
)
def explore_tile_ir(
    *,
    text: str | None = None,
    arguments: str = "[1, 256]",
    blocks: int = 1,
    policy: str = _AS_WRITTEN,
    entry: str | None = None,
) -> Report:
    """Check a kernel of your own, from its Tile IR.

    Parameters
    ----------
    text : str, optional
        What `tileirdisasm` prints, or the same by hand. By default it is an example with a race.
    arguments : str
        A shape for each array and a number for each scalar, such as "[256, 256], [64], 3".
    blocks : int
        The size of the grid.
    policy : str
        "as written", or one of `tokens.POLICIES` to thread it afresh. The verdict is then on the
        new tokens, and the result has the report `as_written` too.
    entry : str, optional
        Which kernel, if the text has several. By default, the first.

    Returns
    -------
    Explorer
        Its controls start at these values. It has the `result` and the `figure` on show.

    Examples
    --------
    >>> import workbench as wb
    >>> wb.views.explore_tile_ir(policy="addresses").result.summary
    'as written, 2 races; rewritten, race-free at these sizes'
    """
    kernel = read_kernel(text or "", entry or None)
    arrays = blank_arguments(kernel, _shapes(arguments))
    program = tokens.parse_tile_ir(text, arrays, grid=blocks, entry=kernel.name)
    if policy == _AS_WRITTEN:
        return program.check()
    return Rewriting(program.rethread(policy).check().execution, policy, program.check())


@explorer(
    program=menu("program", list(examples.BARRIERS)),
    delete=menu(
        "delete",
        {"neither": "neither", "barrier 0": "the first", "barrier 1": "the second", "both": "both"},
    ),
)
def explore_barriers(*, program: str = "two_buffers", delete: str = "neither") -> Elimination:
    """Which of a program's two barriers can go. Delete one, and the answer may change.

    Parameters
    ----------
    program : str
        A name that `tokens.example` takes, as the menu has it.
    delete : {"neither", "the first", "the second", "both"}
        The barriers to take out first. The other keeps its number.

    Returns
    -------
    Explorer
        Its controls start at these values. It has the `result` and the `figure` on show.

    Examples
    --------
    >>> import workbench as wb
    >>> [barrier.number for barrier in wb.views.explore_barriers().result]
    [1]
    """
    return tokens.example(program).eliminable_barriers(without=_DELETED[delete])


@explorer(
    store=menu("flag's store", ["weak", "relaxed", "release"]),
    load=menu("flag's load", ["weak", "relaxed", "acquire"]),
    scope=menu("scope", [each.value for each in tokens.MemoryScope]),
    threads=menu("threads in", list(_PLACES)),
    fences=menu("fences", ["none", "the writer's", "the reader's", "both"]),
)
def explore_messages(
    *,
    store: str = "release",
    load: str = "acquire",
    scope: str = "device",
    threads: str = "two blocks",
    fences: str = "none",
) -> Told:
    """One thread writes data and raises a flag; another reads the flag and then the data.

    Parameters
    ----------
    store : {"weak", "relaxed", "release"}
        How the flag is written.
    load : {"weak", "relaxed", "acquire"}
        How it is read.
    scope : str
        That of the flag and of the fences.
    threads : {"one block", "two blocks", "two GPUs"}
        Where the two run.
    fences : {"none", "the writer's", "the reader's", "both"}
        Who has a fence between the data and the flag.

    Returns
    -------
    Explorer
        Its controls start at these values. It has the `result` and the `figure` on show.

    Examples
    --------
    >>> import workbench as wb
    >>> wb.views.explore_messages(scope="block").result.title
    'The reader can see the flag and still read stale data'
    """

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
    notes: tuple[str, ...] = ()
    if tokens.MemoryScope(scope).ptx_modifier in table:
        if scope == "thread":
            notes = ("PTX has no scope narrower than a block, so thread is written .cta too.",)
        elif scope == "cluster" and threads == "two blocks":
            notes = ("The two blocks are in different clusters.",)
    if found.holds:
        return Told(found, "The reader can see the flag and still read stale data", notes)
    return Told(found, "A reader that sees the flag is sure to see the data", notes)
