"""The `workbench` command."""

import argparse
import functools
import json
import math
import os
import sys
from collections.abc import Sequence
from typing import Any

from tqdm import tqdm

import workbench
from workbench import lab
from workbench.diagnose.comparison import Comparison, compare, signed
from workbench.diagnose.differences import Diff, diff_values, opened
from workbench.diagnose.tables import layout, printable
from workbench.files import load, load_all
from workbench.files.binary import UnreadableTypeError
from workbench.numerics.bits import hex_of
from workbench.numerics.formats import FORMATS

_TABLES_UP_TO = 4  # More tensors than this get one line each.
_SUMMARY_ORDERS = ("left_fold", "numpy_sum", "canonical", "sharded_8")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="workbench", description=workbench.__doc__)
    parser.add_argument("--version", action="version", version=workbench.__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    summing = commands.add_parser("compare", help="sum a file's tensors in every order")
    summing.add_argument("file", metavar="FILE", help=".safetensors, .pt, .npy, .npz, text or raw")
    summing.add_argument("--name", metavar="TENSOR", help="only this tensor, or this CSV column")
    summing.add_argument("--json", action="store_true", help="print every figure as JSON")
    summing.add_argument(
        "--accumulate", metavar="DTYPE", help="the format to add in (float32 or wider)"
    )

    differing = commands.add_parser(
        "diff",
        help="compare two files by bits",
        epilog="Exits 0 for the same bits, 1 for a difference, 2 for an error.",
    )
    differing.add_argument("files", metavar="FILE", nargs=2, help="as for compare")
    differing.add_argument("--name", metavar="TENSOR", help="only this tensor, or this CSV column")
    for each in (summing, differing):
        each.add_argument("--dtype", help="the type of raw binary, or to read text as (float64)")
        each.add_argument(
            "--decimal", choices=[".", ","], metavar="MARK", help="text's decimal mark: . or ,"
        )

    opening = commands.add_parser(
        "lab", help="open the notebooks in JupyterLab", epilog="Options after -- go to JupyterLab."
    )
    opening.add_argument("directory", metavar="DIR", nargs="?", help="where your copies are kept")
    opening.add_argument("--no-browser", action="store_true", help="only print the address")
    opening.add_argument("--port", type=int, help="the port to listen on, on 127.0.0.1")
    return parser


def _compare_file(options: argparse.Namespace) -> tuple[dict[str, Comparison], dict[str, str]]:
    """The comparison of each tensor of floats, and for each other one the reason why not."""
    reading = {"dtype": options.dtype, "decimal": options.decimal}
    if options.name is None:
        arrays = load_all(options.file, **reading)
    else:
        arrays = {options.name: load(options.file, options.name, **reading)}
    compared, skipped = {}, {}
    is_hidden = len(arrays) == 1 or None  # None leaves the bar out where there is no terminal.
    with tqdm(arrays, unit="tensor", leave=False, disable=is_hidden) as names:
        for name in names:
            try:
                values = arrays[name]
            except UnreadableTypeError as error:
                if len(arrays) == 1:
                    raise
                skipped[name] = str(error).rpartition(": ")[2]
                continue
            found = FORMATS.get(values.dtype.name)
            if found is None or not found.is_float:
                skipped[name] = f"{values.dtype.name} is not a float format"
            elif not values.size:
                skipped[name] = "it is empty"
            else:
                compared[name] = compare(values, accumulate=options.accumulate)
    if not arrays:
        raise ValueError(f"{options.file}: it holds no arrays")
    return compared, skipped


def _diff_files(options: argparse.Namespace) -> Diff:
    reading = {"dtype": options.dtype, "decimal": options.decimal}
    if options.name is None:
        a, b = opened(*options.files, **reading)
    else:
        a, b = (load(file, options.name, **reading) for file in options.files)
    return diff_values(a, b, functools.partial(tqdm, unit="tensor", leave=False, disable=None))


def _number(value: Any) -> float | str:
    """JSON has no infinity or NaN, so those become strings."""
    return float(value) if math.isfinite(value) else str(float(value))


def _as_json(comparison: Comparison) -> dict[str, Any]:
    return {
        "n": comparison.n,
        "dtype": comparison.exact.dtype.name,
        "accumulate": comparison.accumulator.name,
        "exact": {"result": _number(comparison.exact), "bits": hex_of(comparison.exact)},
        "exact_float64": _number(comparison.exact_float64),
        "condition": _number(comparison.condition),
        "orders": {
            row.name: {
                "result": _number(row.result),
                "bits": row.bits,
                "ulps": row.ulps,
                "error": _number(row.error),
                "bound": _number(row.bound),
                "depth": row.depth,
            }
            for row in comparison.rows
        },
    }


def _summary(compared: dict[str, Comparison]) -> str:
    table: list[tuple[str, ...]] = [
        ("tensor", "values", "exact bits", "condition", "results", *_SUMMARY_ORDERS)
    ]
    for name, each in compared.items():
        steps = {row.name: signed(row.ulps) for row in each.rows}
        facts = f"{each.n:,}", hex_of(each.exact), f"{each.condition:.3g}", str(each.distinct)
        table.append((printable(name), *facts, *(steps[order] for order in _SUMMARY_ORDERS)))
    varying = sum(each.distinct > 1 for each in compared.values())
    return (
        f"{layout(table)}\n\n{sum(each.n for each in compared.values()):,} values in"
        f" {len(compared):,} tensors. The order changes the bits of {varying:,} of their sums.\n"
        "The last four columns are errors in ulps. For every order, use --name TENSOR or --json."
    )


def _report(compared: dict[str, Comparison], skipped: dict[str, str], as_json: bool) -> str:
    if as_json:
        tensors = {name: _as_json(each) for name, each in compared.items()}
        return json.dumps({"tensors": tensors, "skipped": skipped}, indent=2, allow_nan=False)
    if len(compared) > _TABLES_UP_TO:
        parts = [_summary(compared)]
    else:
        parts = [f"{printable(name)}\n{each}" for name, each in compared.items()]
    if skipped:
        parts.append(
            "\n".join(printable(f"skipped {name}: {why}") for name, why in skipped.items())
        )
    return "\n\n".join(parts)


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    cut = words.index("--") if words[:1] == ["lab"] and "--" in words else len(words)
    options = _parser().parse_args(words[:cut])
    status = 0
    try:
        if options.command == "lab":
            passed_on = ["--no-browser"] * options.no_browser + words[cut + 1 :]
            passed_on += [] if options.port is None else [f"--port={options.port}"]
            return lab.launch(options.directory, passed_on)
        if options.command == "diff":
            status = int((found := _diff_files(options)).count > 0)
            print(found, flush=True)
        else:
            print(_report(*_compare_file(options), options.json), flush=True)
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
