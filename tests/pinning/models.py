"""Ways to run a Hugging Face model that should not show in a sequence's logits."""

import contextlib

import torch

NO_VECTORS = {
    "ATEN_CPU_CAPABILITY": "default",
    "MKL_CBWR": "COMPATIBLE",
    "ONEDNN_MAX_CPU_ISA": "SSE41",
}


@contextlib.contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def pattern(x):
    # Not contiguous(), which leaves a lone element its stride.
    return (
        x.detach()
        .clone(memory_format=torch.contiguous_format)
        .view(-1)
        .view(torch.uint8)
        .numpy()
        .tobytes()
    )


def answer(output):
    return output.logits if "logits" in output else output.last_hidden_state


def padded(ids, count, side):
    """A batch whose first row is `ids` with padding, its mask, and where `ids` lies."""
    place = slice(count, None) if side == "left" else slice(len(ids))
    batch = (torch.arange(3 * (len(ids) + count)) % 50 + 5).view(3, -1)
    mask = torch.ones_like(batch)
    batch[0, place], mask[0] = ids, 0
    mask[0, place] = 1
    return batch, mask, place


def text_runs(model, ids, sides=("left", "right"), decodes=True):
    """The answers for one sequence, by how it was run."""

    def among(count, side):
        batch, mask, place = padded(ids, count, side)
        moved = {"position_ids": (mask.cumsum(1) - 1).clamp(0)} if side == "left" else {}
        return answer(model(batch, attention_mask=mask, **moved))[0, place]

    def decoded():
        output = model(ids[None, :2], use_cache=True)
        steps = [output.logits[0]]
        for token in ids[2:]:
            output = model(token.view(1, 1), cache=output.cache, use_cache=True)
            steps.append(output.logits[0])
        return torch.cat(steps)

    runs = {"alone": lambda: answer(model(ids[None]))[0], "in a batch": lambda: among(0, "right")}
    runs |= {f"padded on the {side}": lambda side=side: among(19, side) for side in sides}
    return runs | ({"decoded": decoded} if decodes else {})


def batch_runs(model, **inputs):
    """For any model: the first sample alone, and among the others."""
    first = {name: x[:1] for name, x in inputs.items()}
    return {
        "alone": lambda: answer(model(**first))[0],
        "in a batch": lambda: answer(model(**inputs))[0],
    }


def moved(runs):
    """The ways that change a bit of the answer."""
    with torch.no_grad():
        found = {name: pattern(run()) for name, run in runs.items()}
        for count in (1, 3):
            with threads(count):
                found[f"on {count} threads"] = pattern(runs["alone"]())
    return [name for name, each in found.items() if each != found["alone"]]


def learner(dtype=torch.float32):
    """A small language model, and a batch for it."""
    nn = torch.nn
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(64, 4, 600, activation="gelu", batch_first=True)
    model = nn.Sequential(nn.Embedding(50, 64), layer, nn.Linear(64, 50))
    return model.to(dtype), torch.randint(50, (48, 17))


def loss_of(model, ids):
    logits = model(ids[:, :-1])
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten())


def trained(optimiser, dtype=torch.float32, **options):
    """Its weights after three steps, with dropout and clipping."""
    model, ids = learner(dtype)
    options |= {"momentum": 0.9} if optimiser == "SGD" else {}
    stepper = getattr(torch.optim, optimiser)(model.parameters(), 0.01, **options)
    for _ in range(3):
        stepper.zero_grad()
        loss_of(model, ids).backward()
        assert torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1) > 0.1
        stepper.step()
    return list(model.parameters())
