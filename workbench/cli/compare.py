"""`workbench compare`: every tensor of a file summed in every order, as a table or as JSON."""

import argparse
import json
from typing import Any

from workbench.cli.reading import json_number, load_options, selection_of
from workbench.diagnose.compare import Comparison, compare_all
from workbench.diagnose.progress import Progress
from workbench.numerics.bits import hex_of


def _as_json(comparison: Comparison) -> dict[str, Any]:
    return {
        "n": comparison.n,
        "dtype": comparison.exact.dtype.name,
        "accumulate": comparison.accumulator.name,
        "exact": {"result": json_number(comparison.exact), "bits": hex_of(comparison.exact)},
        "exact_float64": json_number(comparison.exact_float64),
        "condition": json_number(comparison.condition),
        "overflowed": comparison.overflowed,
        "orders": {
            row.name: {
                "result": json_number(row.result),
                "bits": row.bits,
                "ulps": row.ulps,
                "error": json_number(row.error),
                "bound": json_number(row.bound),
                "depth": row.depth,
            }
            for row in comparison.rows
        },
    }


def compare_file(options: argparse.Namespace) -> None:
    """A faulty tensor is an error, but only once the rest have been printed."""
    reading = load_options(options), selection_of(options), Progress(0)
    found = compare_all(options.file, options.name, *reading, options.accumulate)
    if options.json:
        tensors = {name: _as_json(each) for name, each in found.items()}
        report = {"tensors": tensors, "skipped": found.skipped, "notes": found.notes}
        print(json.dumps(report, indent=2, allow_nan=False), flush=True)
    else:
        print(found, flush=True)
    if found.faulty:
        raise ValueError(found.skipped[found.faulty[0]])
