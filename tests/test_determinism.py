"""Deterministic mode, and running things twice."""

import asyncio
import contextvars
import dataclasses
import importlib
import itertools
import random
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.oracles import assert_same_bits, bits
from workbench import DeterministicConfig as Config
from workbench.backends.cpu import Cpu

X = wb.data.adversarial(2000)
LAUNCH = {"blocks": 16, "threads": 64, "backend": "emulator"}


def only(flag, seed=None):
    return wb.deterministic(dataclasses.replace(Config.relaxed(), **{flag: True}), seed)


def atomic():
    return wb.grid_reduce(X, strategy="atomic", **LAUNCH)


def test_the_three_configurations():
    configs = Config(), Config.strict(), Config.relaxed(), Config(strict_order=False)
    assert [sum(dataclasses.astuple(each)) for each in configs] == [3, 4, 0, 2]
    assert [each.is_deterministic for each in configs] == [True, True, False, False]
    assert not Config().verify_determinism
    for mistake, cause in (
        (lambda: Config(strict_order="no"), "True or False"),
        (lambda: wb.deterministic(atomic), r"@wb.deterministic\(\)"),
        (lambda: wb.deterministic(seed=2**32), "below 2"),
        (lambda: wb.deterministic()(lambda: (yield)), "a generator"),
    ):
        with pytest.raises((TypeError, ValueError), match=cause):
            mistake()


def test_scopes_nest_and_end_even_after_an_exception():
    outer, inner, seen = wb.deterministic(), wb.deterministic(Config.relaxed()), []

    @outer
    def fail():
        with inner:
            seen.append((outer.is_active, inner.is_active, wb.is_deterministic_mode()))
        seen.append((outer.is_active, inner.is_active, wb.is_deterministic_mode()))
        with outer, inner:
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    assert seen == [(True, True, False), (True, False, True)]
    assert not any((outer.is_active, inner.is_active, wb.is_deterministic_mode()))


def test_a_scope_stays_in_its_thread_but_apply_reaches_all():
    with ThreadPoolExecutor(1) as pool:
        with wb.deterministic():
            assert not pool.submit(wb.is_deterministic_mode).result()
        Config().apply()
        try:
            assert pool.submit(wb.is_deterministic_mode).result()
            with wb.deterministic(Config.relaxed()):
                assert not wb.is_deterministic_mode()
        finally:
            Config.relaxed().apply()
    assert not wb.is_deterministic_mode()


def test_a_scope_stays_in_its_task():
    async def look():
        await asyncio.sleep(0)
        return wb.is_deterministic_mode()

    async def both():
        return await asyncio.gather(wb.deterministic()(look)(), look(), wb.deterministic()(look)())

    assert asyncio.run(both()) == [True, False, True]


def test_strict_order():
    assert bits(wb.grid_reduce(X, **LAUNCH)) != bits(wb.reduce(X))
    with only("strict_order"):
        assert_same_bits(wb.grid_reduce(X, **LAUNCH), wb.reduce(X))
        for strategy in ("atomic", "multi_launch", "last_block", "cooperative", "software_barrier"):
            with pytest.raises(wb.NondeterminismError, match="depend on the launch shape"):
                wb.grid_reduce(X, strategy=strategy, **LAUNCH)
            assert wb.grid_reduce(X, "max", strategy=strategy, **LAUNCH) == X.max()
        with pytest.raises(wb.NondeterminismError, match="launch shape"):
            wb.run_kernel("block_tree", X)


def test_no_gpu_nondeterminism():
    with only("no_gpu_nondeterminism"):
        buffer = wb.ReductionBuffer("product", backend="emulator")
        for refused in (atomic, lambda: buffer.accumulate(X)):
            with pytest.raises(wb.NondeterminismError, match="follow the schedule"):
                refused()
        assert wb.grid_reduce(np.arange(9), strategy="atomic", **LAUNCH) == 36
        assert bits(wb.grid_reduce(X, **LAUNCH)) != bits(wb.reduce(X))


def test_torchs_switches_are_set_and_restored_also_when_threads_overlap():
    torch = pytest.importorskip("torch")

    def switches():
        cudnn = torch.backends.cudnn
        return torch.are_deterministic_algorithms_enabled(), cudnn.deterministic, cudnn.benchmark

    entered, left, seen = threading.Event(), threading.Event(), []

    @wb.deterministic()
    def other():
        entered.set()
        left.wait()
        seen.append(switches())

    with torch.backends.cudnn.flags(benchmark=True):
        with only("no_gpu_nondeterminism"):
            with only("strict_order"):
                seen.append(switches())
            seen.append(switches())
            (thread := threading.Thread(target=other)).start()
            entered.wait()
        left.set()
        thread.join()
        seen.append(switches())
    on, off = (True, True, False), (False, False, True)
    assert seen == [on, on, on, off]


def torchs_settings(torch):
    """Every one that torch has a getter for, so that no list of ours decides what is looked at."""
    getters = (name for name in dir(torch._C) if re.match("_get_.*(determ|cudnn_benchmark$)", name))
    found = {name.removeprefix("_get_"): getattr(torch._C, name)() for name in getters}
    return found | {"inductor": importlib.import_module("torch._inductor.config").deterministic}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithms", "inductor"), list(itertools.product([False, True], repeat=2))
)
def test_every_setting_of_torch_is_set_and_then_restored(monkeypatch, algorithms, inductor):
    torch = pytest.importorskip("torch")
    config = importlib.import_module("torch._inductor.config")
    monkeypatch.setattr(torch.utils.deterministic, "fill_uninitialized_memory", False)
    torch.use_deterministic_algorithms(algorithms, warn_only=True)
    config.deterministic = inductor
    try:
        before = torchs_settings(torch)
        with wb.deterministic():
            with wb.deterministic(Config.relaxed()):
                pass
            off = {name for name, is_on in torchs_settings(torch).items() if not is_on}
        assert off == {"cudnn_benchmark", "deterministic_algorithms_warn_only"}
        assert torchs_settings(torch) == before
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.fixture
def freeze(monkeypatch):
    """torch's own way to freeze its flags, which lasts until the test ends."""
    backends = pytest.importorskip("torch").backends
    monkeypatch.setitem(
        backends.flags_frozen.__globals__, "__allow_nonbracketed_mutation_flag", True
    )
    return backends.disable_global_flags


@pytest.mark.slow
@pytest.mark.parametrize("when", ["before", "inside"])
def test_frozen_flags_are_set_and_restored_and_stay_frozen(freeze, when):
    torch = pytest.importorskip("torch")
    before = torchs_settings(torch)
    with wb.deterministic():
        wanted = torchs_settings(torch)
        if when == "inside":
            freeze()
    freeze()
    assert torchs_settings(torch) == before != wanted
    with wb.deterministic():
        assert torchs_settings(torch) == wanted
        with pytest.raises(RuntimeError, match="after disable_global_flags"):
            torch.backends.cudnn.benchmark = True
    Config().apply()
    applied = torchs_settings(torch)
    Config.relaxed().apply()
    assert (applied, torchs_settings(torch)) == (wanted, before)
    assert torch.backends.flags_frozen()


@pytest.mark.slow
@pytest.mark.parametrize("turn_on", [wb.deterministic(seed=1).__enter__, lambda: Config().apply(1)])
def test_a_flag_that_cannot_be_set_leaves_nothing_changed(monkeypatch, turn_on):
    torch = pytest.importorskip("torch")
    before = torchs_settings(torch), random.getstate()
    with monkeypatch.context() as patch:
        patch.setattr(type(torch.backends.mkldnn), "deterministic", property(lambda _: False))
        with pytest.raises(AttributeError, match="no setter"):
            turn_on()
    assert (torchs_settings(torch), random.getstate()) == before
    assert not wb.is_deterministic_mode()
    with wb.deterministic():  # A scope that was left open would keep the flags on after this one.
        pass
    assert torchs_settings(torch) == before[0]


@pytest.mark.slow
def test_inductors_flag_is_restored_in_a_task_that_leaves_before_another():
    torch = pytest.importorskip("torch")
    before = torchs_settings(torch)
    tasks = [(contextvars.copy_context(), wb.deterministic()) for _ in range(2)]
    for context, scope in tasks:
        context.run(scope.__enter__)
        assert context.run(torchs_settings, torch)["inductor"]
    for context, scope in tasks:
        context.run(scope.__exit__)
    assert [context.run(torchs_settings, torch) for context, _ in tasks] == [before] * 2


def test_a_relaxed_thread_leaves_torchs_switches_on_for_the_others():
    torch = pytest.importorskip("torch")
    look = wb.deterministic(Config.relaxed())(torch.are_deterministic_algorithms_enabled)
    with ThreadPoolExecutor(1) as pool:
        with wb.deterministic():
            assert pool.submit(contextvars.copy_context().run, look).result()
        Config().apply()
        try:
            assert pool.submit(look).result()
        finally:
            Config.relaxed().apply()
    assert not look()


@pytest.mark.parametrize("leaving", list(itertools.permutations(range(3))))
def test_seeded_scopes_that_overlap_restore_the_generators(leaving):
    def states():
        return random.getstate(), np.random.get_state()[1].tobytes()  # noqa: NPY002

    before = states()
    tasks = [(contextvars.copy_context(), wb.deterministic(seed=seed)) for seed in range(3)]
    for context, scope in tasks:
        context.run(scope.__enter__)
    for context, scope in (tasks[k] for k in leaving):
        context.run(scope.__exit__)
    assert states() == before


def test_deterministic_rng_fixes_the_schedule():
    assert len({bits(atomic()) for _ in range(20)}) > 1
    with only("deterministic_rng"):
        assert len({bits(atomic()) for _ in range(20)}) == 1


def test_global_generators_are_seeded_only_on_request_and_then_restored():
    torch = pytest.importorskip("torch")

    def draws():
        return random.random(), np.random.random(), torch.rand(1).item()  # noqa: NPY002

    with wb.deterministic(seed=1):
        stream = [draws() for _ in range(4)]
    with wb.deterministic(seed=1):
        found = [draws()]
        with wb.deterministic(seed=2):
            assert not {*draws()} & {*itertools.chain(*stream)}
        found.append(draws())
        for unseeded in (wb.deterministic(), only("strict_order", seed=2)):
            with unseeded:
                found.append(draws())
    assert found == stream


def test_verify_determinism_runs_each_reduction_twice(monkeypatch):
    ranks = [X.copy(), X.copy(), X.copy()]
    expected = wb.fold_ranks(ranks)
    with only("verify_determinism"):
        assert_same_bits(wb.fold_ranks(iter(ranks), out=ranks[0]), expected)
        with pytest.raises(wb.NondeterminismError, match="two runs of grid_reduce"):
            [atomic() for _ in range(20)]
        counter = itertools.count()
        for name in ("reduce", "exact_sum", "fold_ranks"):
            monkeypatch.setattr(Cpu, name, lambda *_: np.array(next(counter), np.float32))
        for reduction in (wb.reduce, wb.norm, wb.exact_sum, wb.fold_ranks, lambda x: wb.dot(x, x)):
            with pytest.raises(wb.NondeterminismError, match="two runs"):
                reduction(X[:4])
    assert next(counter) + 1 == wb.reduce(X)


def test_verify_deterministic_compares_nested_bits():
    result = {"loss": np.nan, "parts": [X, ("a", None)]}
    assert wb.verify_deterministic(lambda: result, runs=3) is result
    zeros, reused = iter([0.0, 0.0, -0.0]), np.zeros(2)

    def overwriting():
        reused[1] = next(zeros)
        return {"state": [reused, 1]}

    with pytest.raises(
        wb.NondeterminismError, match=r"(?s)run 3 differs.*sign of a zero"
    ) as caught:
        wb.verify_deterministic(overwriting, runs=3)
    assert caught.value.diff.first == ("state/0", (1,))


def test_only_a_given_configuration_turns_verification_off():
    counter = itertools.count()
    for ambient in (Config.relaxed(), Config()):
        with wb.deterministic(ambient), pytest.raises(wb.NondeterminismError):
            wb.verify_deterministic(counter.__next__)
    with wb.deterministic(Config.strict()), pytest.warns(UserWarning, match="nothing is verified"):
        assert wb.verify_deterministic(counter.__next__, config=Config()) == 4
    assert wb.verify_deterministic(wb.is_deterministic_mode, config=Config.strict())
    assert next(counter) == 5


@pytest.mark.parametrize("result", [None, Path("weights.npy"), {"saved": [Path("a"), None]}])
def test_a_result_with_no_bits_does_not_pass_in_silence(result):
    with pytest.warns(UserWarning, match="no bits are verified") as warned:
        wb.verify_deterministic(lambda: result)
    assert warned[0].filename == __file__


@pytest.mark.filterwarnings("error")
def test_a_computation_runs_under_a_configuration():
    class Noisy:
        def compute(self, config):
            return config, wb.is_deterministic_mode(), random.random()

    assert isinstance(Noisy(), wb.DeterministicComputation)
    assert wb.run_deterministic(Noisy(), Config.strict(), seed=5) == (
        Config.strict(),
        True,
        random.Random(5).random(),
    )
    with pytest.raises(wb.NondeterminismError):
        wb.run_deterministic(Noisy(), Config.strict())
    assert wb.run_deterministic(Noisy())[:2] == (Config(), True)  # It never promised to verify.
    with pytest.raises(TypeError, match="no method compute"):
        wb.run_deterministic(print)


def test_the_strict_order_iterator():
    items = wb.StrictOrderIterator({"a": 0, "b": 0}.keys())
    assert (items.position, next(items), items.position) == (0, (0, "a"), 1)
    assert (list(items), items.position) == ([(1, "b")], 2)
    with pytest.raises(wb.NondeterminismError, match="a set has no order"):
        wb.StrictOrderIterator({"a", "b"})
