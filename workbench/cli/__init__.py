"""The `workbench` command.

Each part loads when it is asked for. A recorded script must be the first to import NumPy.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from workbench import __version__
from workbench.cli import lab
from workbench.cli.record import record_script, step_range
from workbench.words import printable

__all__ = ["main"]


def _add_reading(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("which arrays").add_argument
    add("--name", metavar="TENSOR", help="only this tensor, or this column")
    add("--only", metavar="PATTERN", action="append", help="only these, as 'layers.*.bias'")
    add("--ignore", metavar="PATTERN", action="append", help="not these, as optimizer")
    add("--rename", metavar="OLD[=NEW]", action="append", help="replace or drop, as module.")
    add, switch = command.add_argument_group("text").add_argument, argparse.BooleanOptionalAction
    add("--dtype", help="the type of raw binary, or to read text as (float64)")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    add("--delimiter", metavar="MARK", help="what parts the columns, as ';', ' ' or tab")
    add("--header", metavar="N", type=int, help="how many lines stand above the data")
    add("--footer", metavar="N", type=int, help="how many rows at the end are no data")
    add("--index", action=switch, help="whether the first column only labels the rows")
    add("--missing", choices=["nan", "skip"], help="read an empty cell as NaN, or skip its row")
    add("--comments", action=switch, help="whether # starts a comment")


def _parser() -> argparse.ArgumentParser:
    purpose = "Why floating-point results change in their last bits, and how to make them stay."
    parser = argparse.ArgumentParser(prog="workbench", description=purpose)
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    summing = commands.add_parser("compare", help="sum a file's tensors in every order")
    summing.add_argument("file", metavar="FILE", help="arrays, a checkpoint, a table or a folder")
    summing.add_argument("--json", action="store_true", help="print every figure as JSON")
    summing.add_argument(
        "--accumulate", metavar="DTYPE", help="the format to add in (float32 or wider)"
    )

    differing = commands.add_parser(
        "diff",
        help="compare two files or folders by bits, or find where two recordings part",
        epilog="Exits 0 for the same bits, 1 for a difference, 2 for an error or an unknown.",
    )
    differing.add_argument("files", metavar="FILE", nargs=2, help="as for compare, or recordings")
    differing.add_argument("--json", action="store_true", help="print the findings as JSON")
    for each in (summing, differing):
        _add_reading(each)

    recording = commands.add_parser(
        "record", help="run a script, and record it for diff", epilog="Exits as the script does."
    )
    recording.add_argument("-o", "--output", metavar="FILE", required=True, help="such as a.rec")
    recording.add_argument(
        "--steps", metavar="A:B", type=step_range, help="only these optimiser steps, from 0"
    )
    recording.add_argument(
        "--loop", metavar="LINE", type=int, help="count this loop's passes as the steps"
    )
    recording.add_argument("--limit", metavar="N", type=int, help="the most lines and operators")

    running = commands.add_parser(
        "run",
        help="run a Numba CUDA script with no GPU, and name its bugs",
        epilog="Exits as the script does, or with 1 for an error finding.",
    )
    running.add_argument("--seed", metavar="N", type=int, default=0, help="picks the schedules")
    running.add_argument("--gpu", default="H100", help="which GPU to stand in for (%(default)s)")
    running.add_argument(
        "--max-steps", metavar="N", type=int, help="instructions before a launch counts as endless"
    )
    running.add_argument(
        "--max-checked", metavar="N", type=int, help="instructions to check, for each kernel"
    )
    for each in (recording, running):
        each.add_argument("script", metavar="SCRIPT")
        each.add_argument(
            "arguments", metavar="ARGS", nargs=argparse.REMAINDER, default=[], help="for the script"
        )

    opening = commands.add_parser(
        "lab", help="open the notebooks in JupyterLab", epilog="Options after -- go to JupyterLab."
    )
    opening.add_argument("directory", metavar="DIR", nargs="?", help="where your copies are kept")
    opening.add_argument("--no-browser", action="store_true", help="only print the address")
    opening.add_argument("--port", type=int, help="the port to listen on, on 127.0.0.1")

    exporting = commands.add_parser("export", help="write the course and reference as HTML")
    exporting.add_argument("folder", metavar="FOLDER", nargs="?", help="notebooks of your own")
    exporting.add_argument(
        "--to", metavar="DIR", default="workbench-course", help="where to write (%(default)s)"
    )
    return parser


def _export(options: argparse.Namespace) -> str:
    from workbench.cli.export import export  # nbconvert is slow to load.

    source = None if options.folder is None else Path(options.folder).expanduser()
    destination = Path(options.to).expanduser()
    for warning in export(source, destination):
        print(f"workbench: {printable(warning)}", file=sys.stderr)
    return printable(f"Open {destination.resolve() / 'index.html'}")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the `workbench` command.

    Parameters
    ----------
    arguments : list of str, optional
        By default, those of this process.

    Returns
    -------
    int
        The exit status: 0, 1 for a difference, or 2 for an error. `record` and `run` give the
        script's.

    Examples
    --------
    >>> import numpy as np
    >>> import tempfile
    >>> from workbench.cli import main
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.save(path := f"{folder}/x.npy", [1.0, 2.0])
    ...     status = main(["diff", path, path])
    The same bits, in 2 elements
    """
    words = list(sys.argv[1:] if arguments is None else arguments)
    cut = words.index("--") if words[:1] == ["lab"] and "--" in words else len(words)
    options = _parser().parse_args(words[:cut])
    status = 0
    try:
        if options.command == "lab":
            passed_on = ["--no-browser"] * options.no_browser + words[cut + 1 :]
            passed_on += [] if options.port is None else [f"--port={options.port}"]
            return lab.launch(options.directory, passed_on)
        if options.command == "record":
            return record_script(options)
        if options.command == "run":
            from workbench.cli.run import run_on_emulated_gpu

            return run_on_emulated_gpu(options)
        if options.command == "diff":
            from workbench.cli.diff import diff_files

            report, status = diff_files(options)
            print(report, flush=True)
        elif options.command == "export":
            print(_export(options), flush=True)
        else:
            from workbench.cli.compare import compare_file

            compare_file(options)
        return status
    except BrokenPipeError:  # As after `| head`. Python would complain again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return status
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        problem = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except MemoryError as error:
        problem = f"there is not enough memory. {error}"
    except (ValueError, TypeError) as error:
        problem = str(error)
    except Exception as error:  # Python would exit with 1, which means a difference.
        problem = f"{type(error).__name__}: {error}"
    print(f"workbench: {printable(problem)}", file=sys.stderr)
    return 2
