"""Run the benchmarks that are named, or all, and put their tables into docs/performance.md."""

import importlib.metadata
import importlib.util
import platform
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks import misses

PAGE = Path(__file__).parents[1] / "docs/performance.md"
NAMES = (
    "cpu",
    "sweep",
    "exact",
    "matmul",
    "tensor_cores",
    "pinning",
    "start",
    "explorers",
    "distributed",
    "tokens",
    "diagnosis",
    "reading",
    "checkpoints",
    "recording",
    "emulator",
    "traffic",
    "strain",
)


def processor() -> str:
    """With its family, since a virtual machine may not name the model."""
    description = Path("/proc/cpuinfo")
    text = description.read_text() if description.exists() else ""
    fields = dict(re.findall(r"^(model name|cpu family)\s*: (.*)", text, re.MULTILINE))
    return (
        "{model name} (family {cpu family})".format_map(fields)
        if len(fields) == 2
        else platform.processor()
    )


def machine() -> str:
    packages = (name for name in ("numpy", "numba", "torch") if importlib.util.find_spec(name))
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages)
    return f"{processor()}, {platform.system()}, Python {platform.python_version()}, {versions}."


def with_table(page: str, name: str, table: str) -> str:
    """A table stands between the comments `<!-- NAME -->` and `<!-- end -->`."""
    place = rf"(<!-- {name} -->\n).*?(<!-- end -->)"
    page, count = re.subn(
        place, lambda m: f"{m[1]}\n{table.strip()}\n\n{m[2]}", page, flags=re.DOTALL
    )
    if count != 1:
        raise ValueError(f"the page has {count} places for the table {name!r}, and needs one")
    return page


def faults(name: str, ran: "subprocess.CompletedProcess[str]") -> list[str]:
    if not has_table(ran):
        return [f"it failed, so its table stays as it was:\n{ran.stderr}"]
    if ran.returncode and misses.MARK not in ran.stdout:
        return [f"it ended with status {ran.returncode}"]
    return misses.unexplained(name, ran.stdout)


def has_table(ran: "subprocess.CompletedProcess[str]") -> bool:
    return ran.stdout.startswith("|") and "Traceback" not in ran.stderr


def main(names: Sequence[str]) -> bool:
    """Whether every miss is a known one. Each runs in its own process, so none warms another."""
    found = []
    for name in names:
        command = [sys.executable, "-m", f"benchmarks.{name}"]
        ran = subprocess.run(command, capture_output=True, text=True, encoding="utf-8")
        print(ran.stdout, flush=True)
        found += [f"{name}: {fault}" for fault in faults(name, ran)]
        if has_table(ran):
            page = with_table(PAGE.read_text("utf-8"), name, ran.stdout)
            page = with_table(page, "misses", misses.as_table())
            PAGE.write_text(with_table(page, "machine", machine()), "utf-8")
    print(f"Known misses:\n\n{misses.as_table([k for k in misses.KNOWN if k.benchmark in names])}")
    print(*(["\nNot explained:", *found] if found else ["\nNothing else was missed."]), sep="\n")
    return not found


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:] or NAMES))
