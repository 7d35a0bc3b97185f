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


class Recurrent(nn.Module):
    """One buffer starts as zeros, and the other does not."""

    def __init__(self):
        super().__init__()
        self.layers = network(0).requires_grad_(False)
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))
        self.register_buffer("memory", torch.randn(8))

    def forward(self, x, *, gain):
        self.memory.copy_((self.memory * gain + self.layers(x).mean((0, 1))).tanh())
        return {"count": self.count.add_(1).clone(), "memory": self.memory.clone()}


GAIN = torch.tensor(0.9)


@pytest.fixture(scope="module")
def stateful_file():
    args, sizes = (torch.randn(2, 5, 48),), (*SIZES, None)
    return export_to_file(Recurrent(), args, kwargs={"gain": GAIN}, dynamic_shapes=sizes)


def converse(model, inputs):
    return [model(x, gain=GAIN) for x in inputs]


def test_threads_take_turns_with_state(stateful_file):
    model, x = geartrain.load(stateful_file), torch.randn(2, 5, 48)
    for user in (model, model.session()):
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            calls = [pool.submit(user, x, gain=GAIN) for _ in range(400)]
        assert sorted(int(call.result()["count"]) for call in calls) == list(range(1, 401))


def test_each_thread_has_a_session_of_its_own(stateful_file):
    model = geartrain.load(stateful_file, threads=2)
    scripts = [[torch.randn(2, 5 + i % 2, 48) for i in range(30)] for _ in range(8)]
    weights = model.memory()["weights_bytes"]
    sessions = [model.session() for _ in scripts]
    assert model.memory()["weights_bytes"] == weights
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        got = list(pool.map(converse, sessions, scripts))
    assert_same(got, [converse(Recurrent(), script) for script in scripts])
    assert (model.stats()["plans_compiled"], model.stats()["calls"]) == (2, 240)


def test_reset_touches_one_state_only(stateful_file):
    model, script = geartrain.load(stateful_file), list(torch.randn(4, 2, 5, 48))
    want = converse(Recurrent(), script)
    assert_same(converse(model, script[:2]), want[:2])
    first, second = model.session(), model.session()
    assert_same(converse(first, script[:1]) + converse(second, script[:1]), want[:1] * 2)
    first.reset()
    assert_same(converse(first, script), want)
    assert_same(converse(model, script[2:]), want[2:])
    model.reset()
    assert_same(converse(model, script), want)

    assert isinstance(second, geartrain.Session) and second.inputs == model.inputs
    with pytest.raises(geartrain.Error, match="'x'"):
        second(torch.zeros(2, 5, 47), gain=GAIN)
    del model, first
    assert_same(converse(second, script[1:]), want[1:])


def test_a_model_without_state_has_sessions_too(dynamic_file):
    session, x = geartrain.load(dynamic_file).session(), torch.randn(2, 5, 48)
    session.reset()
    assert_same(session(x.numpy()), network(0)(x))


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
