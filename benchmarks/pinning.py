"""`pin_torch` against plain torch, on SmolLM2-135M in float32. It downloads the model."""

import contextlib
import resource
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any, Final

import torch
import transformers

import workbench as wb
from benchmarks.misses import judged, show
from benchmarks.timing import duration, interleaved

MODEL: Final = "HuggingFaceTB/SmolLM2-135M-Instruct"
DECODED: Final = 16
SCOPES: Final[dict[str, Any]] = {"plain": contextlib.nullcontext(), "pinned": wb.pin_torch(True)}


def jobs() -> Iterator[tuple[str, Callable[[], object], int, float | None]]:
    """Each with how many of its kind one call does, and the highest ratio allowed."""
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    ids = torch.randint(40_000, (1, 2048), generator=torch.Generator().manual_seed(0))
    prompt, read = ids[:, :128], torch.no_grad()(model)
    cache = read(prompt).cache
    optimiser = torch.optim.AdamW(model.parameters(), 1e-6)

    def decode() -> None:
        for token in ids[0, :DECODED]:
            read(token.view(1, 1), cache=cache)
        cache.crop(-DECODED)

    def train() -> None:
        optimiser.zero_grad()
        model(prompt, labels=prompt).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()

    yield "A prompt of 128 tokens", lambda: read(prompt), 1, 1.3
    yield "Each token decoded after it", decode, DECODED, 2.5
    yield "A prompt of 2,048 tokens", lambda: read(ids, logits_to_keep=1), 1, None
    yield "An AdamW step on 128 tokens, with clipping", train, 1, None


def peak_megabytes(job: str, scope: str) -> float:
    command = [sys.executable, "-m", "benchmarks.pinning", job, scope]
    return int(subprocess.check_output(command)) / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def scoped(scope: Any, run: Callable[[], object]) -> Callable[[], None]:
    def call() -> None:
        with scope:
            run()

    return call


def table() -> Iterator[str]:
    # A child's peak starts from its parent's, so these come before the model is loaded here.
    peaks = [[peak_megabytes(str(job), scope) for scope in SCOPES] for job in range(4)]
    yield (
        "| Work | Plain | Pinned | Ratio | Target | Peak memory, plain | Pinned | Ratio, to 1.5 |"
    )
    yield "|---|--:|--:|--:|--:|--:|--:|--:|"
    for (name, run, count, target), (before, after) in zip(jobs(), peaks, strict=True):
        rivals = {label: scoped(scope, run) for label, scope in SCOPES.items()}
        plain, pinned = (t / count for t in interleaved(rivals, 11 if target else 3).values())
        times = f"{duration(plain)} | {duration(pinned)} | {judged(pinned / plain, target)}"
        memory = f"{before:,.0f} MB | {after:,.0f} MB | {judged(after / before, 1.5)}"
        yield f"| {name} | {times} | {target or ''} | {memory} |"


if __name__ == "__main__":
    if not sys.argv[1:]:
        sys.exit(show(table()))
    scoped(SCOPES[sys.argv[2]], list(jobs())[int(sys.argv[1])][1])()
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
