"""Caches and other state that is updated in place."""

import geartrain
import pytest
import torch
from helpers import assert_same, export_to_file
from torch import nn

IN_PLACE = {"update_state_in_place": True, "poison_memory": True}


@pytest.mark.parametrize("least", [0, 1])
def test_padding_never_reaches_a_cache(least):
    module = Buffers(lambda a, b, x, places: a.index_put_((places,), x).clone())
    args, sizes = (torch.randn(2, 64), torch.tensor([5, 2])), {0: torch.export.Dim("n", min=least)}
    config = {"shape_handling": [{"type": "BATCHSIZE", "gears": [8]}], "strict_gears": True}
    path = export_to_file(module, args, dynamic_shapes=(sizes, sizes))
    model = geartrain.load(path, config=config | IN_PLACE)
    for places in ([3], [7, -1, 7], [1, 0, 9, 1, 4]):
        args = (torch.randn(len(places), 64), torch.tensor(places))
        assert_same(model(*args), module(*args))


class Buffers(nn.Module):
    def __init__(self, change, dtype=torch.float32):
        super().__init__()
        self.change = change
        for name in "ab":
            self.register_buffer(name, (9 * torch.randn(64, 64)).to(dtype))

    def forward(self, x, places):
        return self.change(self.a, self.b, x, places)


def swap(a, b, x, _):
    old = a.clone()
    a.copy_(b + x[0])
    return b.copy_(old * 2) - a


CHANGES = {
    "cache": lambda a, b, x, places: a.index_copy_(0, places, x).sum(0) + b[0],
    "old_value_is_read_later": lambda a, b, x, p: a.clone() @ a.index_copy_(0, p, x),
    "old_value_is_a_result": lambda a, b, x, p: (a.clone(), a.add_(x[0]).sum()),
    "new_value_is_a_result": lambda a, b, x, p: a.add_(x[0]).clone(),
    "reads_itself_across": lambda a, b, x, p: a.copy_(a.T + x[0]).sum(0),
    "product_of_itself": lambda a, b, x, p: a.copy_(a @ b / 70).sum(0),
    "one_value_for_both": lambda a, b, x, p: b.copy_(a.add_(b)).sum(0) * a[1],
    "takes_the_others_old_value": lambda a, b, x, p: b.copy_(a).sum(0) + a.add_(x[0]).sum(0),
    "swap": swap,
}


@pytest.mark.parametrize("name", CHANGES)
def test_in_place_state_follows_eager(name):
    torch.manual_seed(0)
    module, args = Buffers(CHANGES[name]), (torch.randn(2, 64), torch.tensor([5, 2]))
    model = geartrain.load(export_to_file(module, args), config=IN_PLACE)
    for step in range(3):
        args = (torch.randn(2, 64), args[1] + step)
        assert_same(model(*args), module(*args))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.uint8])
def test_a_cache_in_place_is_not_copied(dtype):
    module = Buffers(lambda a, b, x, places: a.index_copy_(0, places, x)[:8].clone(), dtype)
    args = (module.b[:2].clone(), torch.tensor([5, 2]))
    path = export_to_file(module, args)
    model = geartrain.load(path, config=IN_PLACE)
    assert max(m.memory()["arena_bytes"] for m in (model, geartrain.load(path))) < 64 * 64
    assert_same(model(*args), module(*args))
    with pytest.raises(geartrain.Error, match="index 64 is out of range"):
        model(args[0], torch.tensor([0, 64]))
