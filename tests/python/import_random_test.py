"""Random numbers in inference: their distributions, and that they come from `seed`."""

import geartrain
import pytest
import torch
from helpers import assert_same
from import_checks import exported
from torch.utils._pytree import tree_leaves

COUNT = 40_000
CHANCES = torch.tensor([0.1, 0.0, 0.6, 0.3])


def draw(p):
    return [
        torch.randn(COUNT),
        torch.randn(COUNT),
        torch.bernoulli(p.expand(COUNT, 4)),
        torch.multinomial(p * 5, COUNT, replacement=True),
        torch.multinomial(p.expand(COUNT, 4), 2),
        torch.randint(-2, 3, (COUNT,)),
        torch.randperm(100),
    ]


@pytest.fixture(scope="module")
def path():
    return exported(draw, CHANCES)


def assert_shares(draws, want):
    shares = draws.bincount(minlength=len(want)) / len(draws)
    torch.testing.assert_close(shares, want, atol=0.012, rtol=0)
    assert not shares[want == 0].any()


def test_distributions(path):
    a, b, coins, replaced, pairs, integers, order = geartrain.load(path)(CHANCES)
    moments = torch.stack([a.mean(), a.var(), (a**4).mean() / 3, (a * b).mean()])
    torch.testing.assert_close(moments, torch.tensor([0.0, 1, 1, 0]), atol=0.06, rtol=0)
    torch.testing.assert_close(coins.mean(0), CHANCES, atol=0.012, rtol=0)
    assert_shares(replaced, CHANCES)
    assert_shares(pairs[:, 0], CHANCES)
    odds = CHANCES / (1 - CHANCES)
    assert_shares(pairs[:, 1], CHANCES * (odds.sum() - odds))
    assert_shares(integers + 2, torch.full((5,), 0.2))
    assert_same(order.sort().values, torch.arange(100))


def test_the_seed_decides_and_each_call_draws_anew(path):
    def two_calls(seed):
        model = geartrain.load(path, config={"seed": seed})
        return [model(CHANCES), model(CHANCES)]

    first, second = two_calls(1)
    assert all(map(torch.equal, first + second, tree_leaves(two_calls(1))))
    assert not any(map(torch.equal, first, second))
    assert not any(map(torch.equal, first, two_calls(2)[0]))


@pytest.mark.parametrize("chances", [[0.5, -0.1, 1, 1], [0, 0, 0, 0], [1, float("nan"), 1, 1]])
def test_multinomial_refuses_what_is_no_distribution(chances):
    model = geartrain.load(exported(lambda p: torch.multinomial(p, 1), CHANCES))
    with pytest.raises(geartrain.Error, match="multinomial|probabilit"):
        model(torch.tensor(chances, dtype=torch.float32))
