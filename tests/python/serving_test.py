"""One model over time: many threads, many sizes, and a file that changes under it."""

import concurrent.futures
import sys
import threading

import geartrain
import pytest
import torch
from helpers import Function, assert_same, export_to_file
from torch import nn

SIZES = ({0: torch.export.Dim("batch", max=9), 1: torch.export.Dim("length", min=3, max=40)},)


def network(seed):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(48, 96), nn.GELU(), nn.LayerNorm(96), nn.Linear(96, 8)).eval()


@pytest.fixture(scope="module")
def dynamic_file():
    return export_to_file(network(0), (torch.randn(2, 5, 48),), dynamic_shapes=SIZES)


def test_runs_over_the_whole_range_with_a_bounded_cache(dynamic_file):
    model, module = geartrain.load(dynamic_file, config={"max_plans": 4}), network(0)
    shapes = [(batch, length, 48) for batch in (1, 2, 7, 9) for length in (3, 4, 17, 40)]
    for shape in shapes:
        x = torch.randn(shape)
        assert_same(model(x), module(x))
    stats = model.stats()
    assert stats["plans_compiled"] >= len(shapes) and stats["plans_cached"] == 4

    model(torch.randn(shapes[-2]))
    assert model.stats()["plans_compiled"] == stats["plans_compiled"]
    model(torch.randn(shapes[0]))
    assert model.stats()["plans_compiled"] == stats["plans_compiled"] + 1


@pytest.mark.parametrize("shape", [(10, 5, 48), (2, 2, 48), (2, 41, 48), (2, 5, 47)])
def test_a_size_outside_the_range_is_refused(dynamic_file, shape):
    with pytest.raises(geartrain.Error, match="'input'"):
        geartrain.load(dynamic_file)(torch.zeros(shape))


def test_many_threads_share_one_model(dynamic_file):
    # Fewer plans than sizes, so that plans are dropped while other threads are running them.
    model, module = geartrain.load(dynamic_file, threads=2, config={"max_plans": 2}), network(0)
    inputs = [torch.randn(1 + i % 3, 3 + i % 2 * 30, 48) for i in range(240)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert_same(list(pool.map(model, inputs)), [module(x) for x in inputs])
    assert model.stats()["calls"] == len(inputs)


def test_threads_take_turns_with_state():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("count", torch.zeros((), dtype=torch.int64))

        def forward(self, step):
            return self.count.add_(step).clone()

    one = torch.tensor(1)
    model = geartrain.load(export_to_file(Counter(), (one,)))
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert sorted(map(int, pool.map(model, [one] * 400))) == list(range(1, 401))


def test_a_call_lets_other_threads_run():
    x = torch.randn(256, 256)
    model, x = geartrain.load(export_to_file(Function(lambda a: a @ a), (x,))), x.numpy()
    model(x)
    gate, ran = threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(gate.wait()))
    other.start()
    # Python now switches threads only where one gives up the GIL.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)
    try:
        gate.set()
        assert any(model(x) is not None and ran for _ in range(5000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("sizes", [None, SIZES], ids=["static", "dynamic"])
def test_exporting_over_a_loaded_file_changes_nothing(sizes, device):
    x = torch.randn(2, 5, 48)
    path = export_to_file(network(0), (x,), dynamic_shapes=sizes)
    model = geartrain.load(path, device=device)
    new_sizes = iter([(1, 3, 48), (9, 40, 48), (4, 4, 48)])
    for overwrite in (
        lambda: torch.export.save(torch.export.export(network(1), (x,)), path),
        lambda: path.write_bytes(b""),
        path.unlink,
    ):
        overwrite()
        for given in [x, torch.randn(next(new_sizes))] if sizes else [x]:
            assert_same(model(given), network(0)(given))
