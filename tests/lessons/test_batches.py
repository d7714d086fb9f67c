"""What lesson 18 says, and no cell of it shows."""

import re
import runpy

import nbformat
import numpy as np
import pytest

import workbench as wb
from tests import oracles
from tests.lessons.support import NOTEBOOKS, edited, says
from tests.oracles import assert_same_bits

pytestmark = pytest.mark.slow

torch = pytest.importorskip("torch")


@pytest.fixture(scope="module")
def story():
    return runpy.run_path(NOTEBOOKS[18].with_name("storyteller.py"))


@pytest.fixture(scope="module")
def model(story):
    with torch.random.fork_rng():
        return story["trained"]()


def test_a_pinned_logit_is_one_chain_of_32_products(story, model):
    says(18, "the sum of 32 products", "runs from the first term to the last")
    text = story["encode"]("The fox left its")[None]
    with wb.pin_torch(strict=True):
        state, logits = model.states(text)[0, -1].numpy(), model(text)[0].numpy()
    weights = model.head.weight.numpy()
    assert state.shape == (32,)
    assert_same_bits(logits, wb.matmul(weights, state))
    assert (logits != wb.matmul(weights[:, ::-1], state[::-1])).any()


def test_words_that_would_both_do_nearly_tie(story, model):
    says(18, "such as *small* and *little*, their logits are all but equal")
    logits = model(story["encode"]("The fox left its")[None])[0]
    (first, second, third), words = logits.topk(3)
    assert {story["WORDS"][word] for word in words[:2]} == {"small", "little"}
    assert first - second < 1e-4 < 1 < second - third


def test_only_the_left_fold_is_safe_from_zeros_in_front():
    says(18, "`x = wb.data.adversarial(32)`, with and without three zeros in front")
    x = wb.data.adversarial(32)
    for order, is_safe in [(wb.orders.left_fold, True), (wb.orders.pairwise, False)]:
        plain, padded = (order(len(each)).evaluate(each).result for each in (x, np.pad(x, (3, 0))))
        assert (oracles.bits(plain) == oracles.bits(padded)) == is_safe


@wb.pin_torch(strict=True)
def test_a_pinned_gradient_repeats_but_follows_the_order_of_the_rows():
    says(18, "a gradient is a sum *over* the rows, and shuffling them reorders its terms")
    rows = torch.from_numpy(wb.data.gradient_like(640).reshape(64, 10))
    weight = torch.ones(3, 10, requires_grad=True)

    def gradient(rows):
        return torch.autograd.grad((rows @ weight.T).square().sum(), weight)[0]

    assert torch.equal(gradient(rows), gradient(rows.clone()))
    assert not torch.equal(gradient(rows), gradient(rows.flip(0)))


@pytest.mark.long
def test_the_real_model_moves_until_it_is_pinned(capsys):
    text = nbformat.read(NOTEBOOKS[18], as_version=4).cells[-1].source
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], {})
    plain, *_, pinned = capsys.readouterr().out.splitlines()
    assert "elements differ" in plain
    assert pinned.startswith("The same bits")


def test_a_batch_can_be_larger_than_the_list_of_prompts(story, model):
    prompts = torch.stack([story["encode"](f"The {hero}") for hero in story["HEROES"]])
    names = story | {"torch": torch, "model": model, "prompts": prompts}
    names |= {"alone": ["The", "fox", "left"], "CHOICES": range(4)}
    exec(edited(18, "def logits_in_a_batch_of").partition("\n\n\n")[0], names)
    with wb.pin_torch(strict=True):
        assert torch.equal(*map(names["logits_in_a_batch_of"], (1, 2 * len(prompts))))
