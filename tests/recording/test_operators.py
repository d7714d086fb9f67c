"""`first_divergence` on torch. The differences are planted, or else found by other means first."""

import contextlib
import copy
import functools
import io
import shutil
import time

import pytest

import workbench as wb
from tests.recording.marks import assert_agree, assert_parts_here, between

pytestmark = pytest.mark.slow
torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from torch import nn  # noqa: E402

from tests.pinning import test_models as zoo  # noqa: E402
from tests.pinning.models import (  # noqa: E402
    batch_runs,
    learner,
    loss_of,
    padded,
    pattern,
    text_runs,
    threads,
    trained,
)

X = torch.from_numpy(wb.data.gradient_like(24)).view(3, 8)
HIDDEN = {"forward": 0, "backward": 0}


def nudged(x, is_on):
    return torch.nextafter(x, x + 1) if is_on else x.clone()


@torch.library.custom_op("planted::drift", mutates_args=())
def drift(x: torch.Tensor, when: str) -> torch.Tensor:
    return nudged(x, HIDDEN[when])


@torch.library.custom_op("planted::by_rows", mutates_args=())
def by_rows(x: torch.Tensor) -> torch.Tensor:
    """One ulp more, unless it is given five rows. So do kernels that are chosen by size."""
    return nudged(x, x[..., 0].numel() != 5)


@torch.library.custom_op("planted::shuffle", mutates_args=())
def shuffle(x: torch.Tensor, axis: int) -> torch.Tensor:
    return x.roll(HIDDEN["forward"], axis)


drift.register_autograd(lambda _context, gradient: (drift(gradient, "backward"), None))


class Drift(nn.Module):
    def forward(self, x):
        return drift(x, "forward")  # here


@contextlib.contextmanager
def hiding(**switches):
    HIDDEN.update(switches)
    yield
    HIDDEN.update(dict.fromkeys(HIDDEN, 0))


def network(middle=nn.ReLU):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 8), nn.Sequential(middle(), nn.Tanh()), nn.Linear(8, 4))


def test_the_first_operator_whose_inputs_agree_and_whose_result_does_not():
    def run(is_on):
        with hiding(forward=is_on):
            return network(Drift)(X)

    found = between(run, 0, 1)
    assert_parts_here(found)
    assert (found.operator, found.module, found.phase) == ("planted.drift", "1.0", "forward")
    assert (found.kind, found.diff.count, found.diff.max_ulps) == ("computed", 24, 1)
    assert_agree(between(run, 1, 1))


def test_a_backward_operator_has_the_module_and_the_line_of_its_forward():
    def run(is_on):
        with hiding(backward=is_on):
            network(Drift)(X).sum().backward()  # here

    found = between(run, 0, 1)
    assert_parts_here(found)
    assert (found.operator, found.module, found.phase) == ("planted.drift", "1.0", "backward")
    assert f"gradient of test_operators.py:{Drift.forward.__code__.co_firstlineno + 1}." in str(
        found
    )


def test_an_optimiser_has_the_module_of_its_parameter():
    def run(rate):
        model = network()
        groups = [{"params": model[0].parameters()}, {"params": model[2].parameters()}]
        optimiser = torch.optim.AdamW(groups, 1e-3)
        sizes, group = (10 ** -(8 - rate * n // 2) for n in range(3)), optimiser.param_groups[1]
        optimiser.register_step_pre_hook(lambda *_: group.update(eps=next(sizes)))
        for _ in range(3):
            model(X).sum().backward()
            optimiser.step()  # here

    found = between(run, 0, 1)
    assert_parts_here(found)
    assert (found.module, found.phase, found.kind) == ("2", "optimiser", "input")
    assert "(step 2)" in found.summary
    early = between(run, 0, 1, steps=range(2))
    assert_agree(early)
    assert "The steps recorded are 0:2" in str(early)


@pytest.mark.parametrize("axis", [0, 1])
def test_it_sees_a_permutation(axis):
    def run(shift):
        with hiding(forward=shift):
            return shuffle(X, axis).abs().max()  # here

    found = between(run, 0, 1)
    assert_parts_here(found)
    assert (found.operator, found.kind) == ("planted.shuffle", "computed")


@pytest.mark.parametrize("rows", [3, 1])
def test_a_weight_that_differs_is_reported_at_its_first_use(rows):
    model = network()
    other = copy.deepcopy(model)
    other[2].weight.data.view(torch.int32)[3, 1] += 1
    with wb.pin_torch():
        found = wb.first_divergence(lambda: model(X), lambda: other(X[:rows]))
    assert (found.kind, found.module, found.inputs) == ("input", "2", ("2.weight",))
    assert "`2.weight` already differs, and this is its first use" in str(found)
    assert found.mend == ""


def test_an_input_that_differs_is_reported_at_its_first_use():
    model, other = network(), X[[1, 0, 2]]
    found = wb.first_divergence(lambda: model(X), lambda: model(other))
    assert (found.kind, found.operator, found.module) == ("input", "aten.addmm", "0")
    assert "rows seem to be in another order" in str(found)


def test_threads_in_a_training_run():
    def run(count):
        with threads(count):
            model, ids = learner()
            loss_of(model, ids).backward()
            return [each.grad for each in model.parameters()]

    assert wb.diff(run(1), run(3)).count
    found = between(run, 1, 3)
    assert (found.kind, found.environment["torch threads"]) == ("computed", ("1", "3"))
    assert "pin_torch" in found.mend
    assert_agree(between(wb.pin_torch()(run), 1, 3))


def test_a_sum_is_handed_to_explain():
    values = torch.from_numpy(wb.data.gradient_like(3000)).view(500, 6)

    def run(x):
        return x.sum(0)  # here

    by_columns = values.T.contiguous().T
    assert pattern(run(values)) != pattern(run(by_columns))
    found = between(run, values, by_columns)
    assert_parts_here(found)
    results = [
        [case.result for case in each.cases]
        for each in (found.explanation.first, found.explanation.second)
    ]
    moved = run(values) != run(by_columns)
    assert results == [run(each)[moved].tolist() for each in (values, by_columns)]


def test_a_product_is_handed_to_explain():
    a, b = torch.from_numpy(wb.data.gradient_like(9000)).view(2, 5, 900)

    def run(scope):
        with scope:
            return a @ b[0]

    found = between(run, wb.pin_torch(), contextlib.nullcontext())
    assert (found.operator, found.environment["pin_torch"]) == ("aten.mv", ("on", "off"))
    assert found.explanation.first.matches[0].name == "left_fold, products fused"


@functools.cache
def language_model(kind, attention="sdpa"):
    return zoo.built(kind, attn_implementation=attention)


@pytest.mark.parametrize(
    "way", ["in a batch", "padded on the left", "padded on the right", "decoded"]
)
@pytest.mark.parametrize(("kind", "attention"), [("gpt2", "eager"), ("llama", "sdpa")])
@torch.no_grad()
def test_batch_padding_and_decoding_do_not_hide_a_planted_operator(kind, attention, way):
    model = language_model(kind, attention)
    runs, name = (
        text_runs(model, zoo.IDS),
        {"gpt2": "transformer.h.1.mlp"}.get(kind, "model.layers.1.mlp"),
    )
    with wb.pin_torch(strict=False):
        assert_agree(wb.first_divergence(runs["alone"], runs[way]))
        with model.get_submodule(name).register_forward_pre_hook(lambda _, x: by_rows(x[0])):
            for pair in ((runs["alone"], runs[way]), (runs[way], runs["alone"])):
                found = wb.first_divergence(*pair)
                assert (found.operator, found.module, found.kind) == (
                    "planted.by_rows",
                    name,
                    "computed",
                )
                assert found.diff.max_ulps == 1


def first_module_that_moves(model, alone, other):
    """By hooks, and by looking for each row's bytes."""

    def rows_of(run):
        seen = []  # By call, since a module such as a dropout may be called early and late.

        def note(name, _module, _inputs, output):
            x = output[0] if isinstance(output, tuple) else output
            if isinstance(x, torch.Tensor):
                seen.append((name, set(map(pattern, x.reshape(-1, x.shape[-1])))))

        with contextlib.ExitStack() as hooks:
            for name, module in model.named_modules():
                hooks.enter_context(module.register_forward_hook(functools.partial(note, name)))
            run()
        return seen

    theirs = {(name, row) for name, rows in rows_of(other) for row in rows}
    moved = (name for name, rows in rows_of(alone) if any((name, r) not in theirs for r in rows))
    return next(moved, None)


@pytest.mark.parametrize(
    "kind",
    [
        pytest.param(k, marks=[pytest.mark.long] * (k not in ("mixtral", "bert", "vit")))
        for k in zoo.ARCHITECTURES
    ],
)
@torch.no_grad()
def test_real_kernels_move_where_hooks_say_and_pinned_ones_do_not(kind):
    model = zoo.built(kind)
    runs = batch_runs(model, **zoo.inputs_for(model))
    if kind not in zoo.OTHERS:
        runs = text_runs(model, zoo.IDS, decodes=False)
    alone = runs.pop("alone")
    for run in runs.values():
        found, expected = (
            wb.first_divergence(alone, run, again=False),
            first_module_that_moves(model, alone, run),
        )
        assert found.diverges or expected is None
        if expected and found.kind == "computed":
            # An operator of a parent, such as attention, shows first in a child's result.
            family = expected.startswith(found.module) or found.module.startswith(expected)
            assert family or expected.rpartition(".")[0].startswith(found.module.rpartition(".")[0])
        with wb.pin_torch():
            assert_agree(wb.first_divergence(alone, run))


@torch.no_grad()
def test_what_padding_really_changes_is_not_called_rounding():
    model, (batch, mask, _) = language_model("gpt2"), padded(zoo.IDS, 3, "left")
    with wb.pin_torch():
        found = wb.first_divergence(
            lambda: model(zoo.IDS[None]).logits, lambda: model(batch, attention_mask=mask).logits
        )
    assert (found.kind, found.operator) == ("paired", "aten.add")
    assert "position_ids" in found.mend


def test_a_loss_over_another_batch_is_another_question():
    model = network()
    with wb.pin_torch():
        found = between(lambda count: model(X[:count]).square().mean(), 2, 3)
    assert (found.kind, found.operator, found.mend) == ("mixed", "aten.mean", "")


def test_batches_that_share_only_some_rows_are_unknown():
    model, rows = network(), torch.from_numpy(wb.data.gradient_like(40)).view(5, 8)
    with wb.pin_torch():
        found = between(model, rows[:2], rows[1:])
    assert (found.diverges, found.verdict) == (False, "unknown")


def test_results_that_cannot_be_compared_are_unknown():
    with wb.pin_torch():
        found = between(lambda x: x @ x.T, X[:2], X)
    assert (found.diverges, found.verdict) == (False, "unknown")


def test_a_branch_and_other_operators():
    def run(flag):
        x = X * 2
        if flag:  # here
            x = x.relu()
        return x.sum()

    assert_parts_here(between(run, True, False))
    found = wb.first_divergence(lambda: X.tanh().sum(), lambda: X.sigmoid().sum())
    assert (found.kind, found.operator) == ("lone", "aten.tanh")


def test_an_unseeded_draw_counts_unless_a_checkpoint_replaces_it():
    saved = network().state_dict()

    def run(loads):
        model = nn.Sequential(nn.Linear(8, 8), nn.Identity(), nn.Linear(8, 4))  # here
        nn.init.trunc_normal_(model[0].weight)
        model.load_state_dict(saved if loads else {}, strict=False)
        return model(X)

    assert_agree(between(run, True, True))
    found = between(run, False, False)
    assert_parts_here(found)
    assert "seed" in found.mend


def test_empty_memory_and_timings_raise_no_alarm():
    soils = iter(range(1000))

    def run(reads_all):
        start = time.perf_counter()
        buffer = torch.empty(8, 8)
        buffer.numpy().fill(next(soils))
        buffer[:3] = X  # here
        copied, like = buffer.clone(), torch.empty_like(X).copy_(X)
        took = torch.tensor(time.perf_counter() - start)
        took = took * 1000
        return (buffer if reads_all else copied[:3]).sum() + like

    assert_agree(between(run, False, False))
    assert_parts_here(between(run, True, True))


def test_timings_in_a_tensor_can_be_printed():
    def run():
        took = torch.tensor([time.perf_counter() % 1 for _ in range(3)])
        print(took.mean().item())
        return X * 2

    assert_agree(wb.first_divergence(run, run))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_torchscript_model():
    def run(x):
        return torch.jit.trace(network(), X)(x)  # here

    assert pattern(wb.record(lambda: run(X)).result) == pattern(run(X))
    assert_parts_here(between(run, X.clone(), X * 2))


def odd_tensors():
    grown = torch.zeros(1)
    torch.add(X, 1, out=(grown + 1).resize_(0))
    grown.resize_(100)
    lstm, bag = nn.LSTM(8, 8), nn.EmbeddingBag(3, 8)
    (lstm(X[None])[0].sum() + bag(torch.tensor([[0, 2]])).sum()).backward()
    torch.empty(3, device="meta").exp()
    with torch.inference_mode():
        linear = nn.LazyLinear(2)(X)
    return [
        *(lstm.weight_ih_l0.grad, linear, X.to_sparse() @ X.T, X.bfloat16().T * 3, X[:0] * 2),
        *(
            torch.fft.fft(X.double()).conj() * 2,
            torch.vmap(torch.func.grad(torch.logsumexp), (0, None))(X, 0),
        ),
    ]


def gradients():
    """torch has other formulas for these, which it takes under any dispatch mode."""
    leaves = [(X + 1).requires_grad_() for _ in range(5)]
    formulas = [torch.prod, torch.max, torch.median, lambda x: x.prod(1), lambda x: x.cumprod(1)]
    for formula, x in zip(formulas, leaves, strict=True):
        (-formula(x * 1.1).sum()).backward()
    return [x.grad for x in leaves]


def test_operators_after_such_a_gradient_are_still_seen():
    def run(is_on):
        with hiding(backward=is_on):
            x = X.clone().requires_grad_()
            drift(x, "forward").prod().backward()

    found = between(run, 0, 1)
    assert (found.operator, found.phase, found.kind) == ("planted.drift", "backward", "computed")


def test_singular_values_are_the_documented_exception():
    x = torch.from_numpy(wb.data.gradient_like(144)).view(12, 12)
    with_vectors = torch.linalg.svd(x, full_matrices=False).S
    assert pattern(wb.record(lambda: torch.linalg.svdvals(x)).result) == pattern(with_vectors)


def test_a_tensor_that_is_only_saved():
    def run(x):
        torch.save({"x": x}, io.BytesIO())  # here
        return len(x)

    assert_parts_here(between(run, X, X * 2))
    assert_agree(between(run, X, X.clone()))


def test_an_operator_that_only_one_run_calls_is_not_the_same():
    def run(change):
        x = X * 2
        change(x)

    assert between(run, torch.relu_, id).verdict == "unknown"


@pytest.mark.parametrize("program", [odd_tensors, gradients, functools.partial(trained, "AdamW")])
def test_recording_changes_no_bit_and_leaves_nothing_behind(program):
    def seeded():
        torch.manual_seed(1)
        return program()

    assert wb.diff(wb.record(seeded).result, seeded()).count == 0
    assert_agree(wb.first_divergence(seeded, seeded))
    assert not torch._C._len_torch_dispatch_stack()
    assert not nn.modules.module._has_any_global_hook()


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("g++"), reason="inductor needs a C++ compiler")
def test_a_compiled_model_stays_compiled():
    def formula(x):
        return (x.sin() * x).sum(1)

    x, compiled = torch.from_numpy(wb.data.gradient_like(9000)).view(9, -1), torch.compile(formula)
    recorded = wb.record(lambda: compiled(x)).result
    assert pattern(recorded) == pattern(compiled(x)) != pattern(formula(x))
    assert wb.first_divergence(lambda: compiled(x), lambda: formula(x)).diverges
