"""Calls that run together, and state that is written in place."""

import concurrent.futures
import functools
import os
import signal
import threading

import geartrain
import numpy
import pytest
import torch
from helpers import assert_same, export_to_file, ir_file
from torch import nn

ROWS = ({0: torch.export.Dim("rows", min=1, max=300)},)


class Layers(nn.Module):
    """Products of odd widths, with every kind of epilogue."""

    def __init__(self, width=96):
        super().__init__()
        torch.manual_seed(0)
        self.up, self.gate = nn.Linear(width, 160), nn.Linear(width, 160, bias=False)
        self.down, self.head = nn.Linear(160, width), nn.Linear(width, 203)
        self.requires_grad_(False)

    def forward(self, x):
        x = x + self.down(self.up(x).clamp(-0.5, 0.7) * nn.functional.silu(self.gate(x)))
        return self.head(x).relu()


class Decoder(nn.Module):
    """Attends to a cache. A `probe` that is out of range fails the call after it has written."""

    def __init__(self, width=64, capacity=48):
        super().__init__()
        torch.manual_seed(0)
        self.table, self.qkv = nn.Embedding(50, width), nn.Linear(width, 3 * width)
        self.head = nn.Linear(width, 50)
        self.register_buffer("keys", torch.zeros(1, 2, capacity, width // 2))
        self.register_buffer("values", torch.zeros(1, 2, capacity, width // 2))
        self.register_buffer("length", torch.tensor(0))
        self.requires_grad_(False)

    def forward(self, ids, probe):
        places = self.length + torch.arange(ids.shape[0])
        q, k, v = self.qkv(self.table(ids)).view(1, ids.shape[0], 3, 2, -1).permute(2, 0, 3, 1, 4)
        self.keys.index_add_(2, places, k)
        self.values.index_copy_(2, places, v)
        self.length += ids.shape[0]
        shown = torch.arange(self.keys.shape[2]) <= places[:, None]
        y = nn.functional.scaled_dot_product_attention(q, self.keys, self.values, shown)
        return self.head(y[0, :, -1].flatten())[probe]


@functools.cache
def layers_file(dtype=torch.float32):
    module = Layers().to(dtype)
    return export_to_file(module, (torch.randn(5, 96, dtype=dtype),), dynamic_shapes=ROWS)


@functools.cache
def decoder_file(width=64, capacity=48):
    sizes = ({0: torch.export.Dim("tokens", min=1, max=16)}, None)
    return export_to_file(Decoder(width, capacity), turn(3), dynamic_shapes=sizes)


def turn(count, probe=7):
    return torch.randint(50, (count,)), torch.tensor([1, probe])


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("rows", [[1, 1], [1] * 8, [3, 1, 17, 1], [100, 128, 1, 300], [2] * 150])
def test_any_mix_of_sizes_gives_eagers_results(rows, threads):
    model = geartrain.load(layers_file(), threads=threads, config={"poison_memory": True})
    inputs = [torch.randn(count, 96) for count in rows]
    assert_same(model.call_many((None, (x,)) for x in inputs), list(map(Layers(), inputs)))
    assert model.stats()["calls"] == len(rows)
    assert model.stats()["calls_together"] == sum(count <= 128 for count in rows)


@pytest.mark.parametrize(
    ("dtype", "config", "tolerance"),
    [
        (torch.float32, {"quantize": {"weights": "int8"}}, 2e-2),
        (torch.float32, {"quantize": {"weights": "int4"}}, 2e-2),
        (torch.float32, {"compute_dtype": "bfloat16"}, 2e-2),
        (torch.bfloat16, {}, 0),
        (torch.float16, {}, 0),
    ],
)
def test_every_precision_gives_what_a_lone_call_does(dtype, config, tolerance):
    model = geartrain.load(layers_file(dtype), config=config)
    inputs = [torch.randn(count, 96, dtype=dtype) for count in (1, 7, 1, 40, 90)]
    got = model.call_many([(None, (x,)) for x in inputs])
    assert model.stats()["calls_together"] == len(inputs)
    assert_same(got, list(map(model, inputs)), tolerance)


def test_a_deep_product_keeps_its_precision():
    module = nn.Linear(40000, 24, bias=False).requires_grad_(False)
    module.weight.uniform_(1, 2)
    model = geartrain.load(export_to_file(module, (torch.rand(1, 40000),)))
    inputs = [torch.rand(1, 40000) for _ in range(3)]
    want = [(x.double() @ module.weight.double().T).float() for x in inputs]
    assert_same(model.call_many([(None, (x,)) for x in inputs]), want, 3e-7)


@pytest.mark.parametrize("config", [{}, {"quantize": {"weights": "int4"}}])
@pytest.mark.parametrize("poison", [float("nan"), float("inf"), 1e30])
def test_no_calls_values_reach_anothers_result(config, poison):
    model = geartrain.load(layers_file(), config=config)
    first, last = torch.randn(1, 96), torch.randn(3, 96)

    def beside(x):
        return model.call_many([(None, (first,)), (None, (x,)), (None, (last,))])[::2]

    assert all(map(torch.equal, beside(torch.full((2, 96), poison)), beside(torch.zeros(2, 96))))


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"update_state_in_place": True},
        {
            "shape_handling": [
                {"type": "SEQLEN", "indices": [0], "dimensions": [0], "gears": [1, 8, 16]}
            ]
        },
        {"disabled_passes": ["fusion"]},
    ],
)
def test_conversations_at_different_places_and_lengths(config):
    model = geartrain.load(decoder_file(), config=config)
    pairs = [(model.session(), Decoder()) for _ in range(4)] + [(None, Decoder())]
    for lengths in ([5, 1, 9, 2, 3], [1, 16, 1, 1, 1], [1, 1], [4, 1, 1, 7, 1]):
        turns = [turn(count) for count in lengths]
        got = model.call_many(
            [(session, args) for (session, _), args in zip(pairs, turns, strict=False)]
        )
        assert_same(got, [twin(*args) for (_, twin), args in zip(pairs, turns, strict=False)])
    assert model.stats()["calls_together"] == model.stats()["calls"]


def test_calls_on_one_session_run_in_their_order():
    model = geartrain.load(decoder_file())
    pairs = [(model.session(), Decoder()) for _ in range(2)]
    order = [(pairs[i], turn(2)) for i in (0, 0, 1, 0, 1, 1)]
    got = model.call_many([(session, args) for (session, _), args in order])
    assert_same(got, [twin(*args) for (_, twin), args in order])
    assert model.stats()["calls"] == model.stats()["calls_together"] == 6


def test_lists_that_cross_do_not_wait_for_each_other():
    model = geartrain.load(decoder_file(capacity=512))
    sessions = [model.session() for _ in range(3)]
    args = turn(1)

    def call(order):
        for _ in range(100):
            model.call_many([(session, args) for session in order])

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        list(pool.map(call, (sessions, sessions[::-1]), timeout=60))
    twin, last = Decoder(capacity=512), turn(2)
    for _ in range(200):
        twin(*args)
    assert_same(sessions[1](*last), twin(*last))


def test_each_bad_call_fails_alone_and_changes_nothing():
    model = geartrain.load(decoder_file())
    stranger = geartrain.load(decoder_file()).session()
    good, bad, twin = model.session(), model.session(), Decoder()
    ids, probe = turn(4)
    faults = {
        "out of range": (bad, turn(3, probe=50)),
        "must be int64": (bad, (ids.int(), probe)),
        "'ids'": (bad, turn(17)),
        "probe": (bad, (ids,)),
        "another model": (stranger, (ids, probe)),
        "each call must be": (bad, ids),
    }
    *errors, result = model.call_many(
        [*faults.values(), (good, (ids,), {"probe": probe})], return_errors=True
    )
    for error, message in zip(errors, faults, strict=True):
        assert isinstance(error, geartrain.Error) and message in str(error), error
    assert_same([result, bad(ids, probe)], [twin(ids, probe)] * 2)

    with pytest.raises(geartrain.Error, match="call 1: .*out of range"):
        model.call_many([(good, (ids, probe)), faults["out of range"]])
    twin(ids, probe)
    assert_same(good(ids, probe), twin(ids, probe))
    assert model.call_many([]) == []


def test_results_take_each_calls_kind_and_inputs_are_changed_in_place():
    class Counts(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(4, 4).requires_grad_(False)

        def forward(self, x):
            return {"y": self.linear(x.add_(1))}

    module = Counts()
    model = geartrain.load(export_to_file(module, (torch.zeros(2, 4),)))
    tensor, array = torch.zeros(2, 4), numpy.zeros((2, 4), "f")
    got = model.call_many([(None, (tensor,)), (None, [array])])
    assert [type(result["y"]) for result in got] == [torch.Tensor, numpy.ndarray]
    assert_same(got, [module(torch.zeros(2, 4))] * 2)
    assert tensor.eq(1).all() and (array == 1).all()


def test_calls_that_share_a_changed_input_run_in_their_order():
    model = geartrain.load(
        ir_file("""
        %x = input : f32[1, 2]  %w = constant {data = [1, 0, 0, 1]} : f32[2, 2]
        %y = matmul(%x, %w)  %twice = add(%y, %y)  update(%x, %twice)  output(%y)""")
    )
    rows = numpy.ones((2, 1, 2), "f")
    got = model.call_many([(None, (rows[0],)), (None, (rows[1],))] + [(None, (rows[0],))] * 2)
    assert [y[0, 0] for y in got] == [1, 1, 2, 4] and list(rows[:, 0, 0]) == [8, 2]
    assert model.stats()["calls_together"] == 0
    model.call_many([(None, (row,)) for row in rows])
    assert model.stats()["calls_together"] == 2


def test_an_interrupt_has_the_results_of_the_calls_that_ran():
    model = geartrain.load(
        ir_file("""
        %x = input : f32[500, 500]  %count = state {data = []} : f32[]
        %one = constant {data = [1]} : f32[]  %y = matmul(%x, %x)
        %next = add(%count, %one)  %z = reduce(%y) {kind = "sum", axes = [0, 1]}
        update(%count, %next)  output(%next)  output(%z)""")
    )
    args = (numpy.zeros((500, 500), "f"),)

    def interrupt():
        while model.stats()["calls"] < 3:
            pass
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt) as caught:
        model.call_many([(None, args)] * 5000)
    counts = [result[0] for result in caught.value.results if result is not None]
    assert 2 <= len(counts) < 5000 and counts == list(range(1, len(counts) + 1))
    assert model(*args)[0] == len(counts) + 1


def test_calls_that_save_nothing_do_not_wait_for_other_threads():
    model = geartrain.load(decoder_file(width=512), config={"update_state_in_place": True})
    turns = [turn(1) for _ in range(40)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda s: [s(*args) for args in turns], [model.session() for _ in range(8)]))
    assert model.stats()["calls_together"] == 0


def test_threads_are_merged_and_a_lone_caller_is_not():
    model = geartrain.load(decoder_file(width=512))
    twin, turns = Decoder(width=512), [turn(1) for _ in range(40)]
    want = [twin(*args) for args in turns]

    def converse(_):
        session = model.session()
        return [session(*args) for args in turns]

    assert_same(converse(0), want)
    assert model.stats()["calls_together"] == 0
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        for _ in range(50):
            assert_same(list(pool.map(converse, range(8))), [want] * 8)
            if model.stats()["calls_together"] > 0:
                return
    pytest.fail("no calls were merged")


def test_a_cache_is_written_in_place_by_default():
    capacity = 1 << 14
    model = geartrain.load(decoder_file(capacity=capacity))
    model(*turn(1))
    assert model.memory()["arena_bytes"] < capacity * 64 * 4 / 4


@pytest.mark.parametrize("kind", ["replace", "sum"])
def test_a_failure_puts_back_rows_that_were_written_twice(kind):
    model = geartrain.load(
        ir_file(f"""
        %rows = input : f32[3, 2]  %at = input : i64[3]  %probe = input : i64[4]
        %table = state {{data = [1, 2, 3, 4, 5, 6, 7, 8]}} : f32[4, 2]
        %new = scatter(%table, %rows, %at) {{axis = 0, wrap = 1, kind = "{kind}"}}
        %read = gather(%new, %probe) {{axis = 0}}
        update(%table, %new)  output(%read)""")
    )
    rows, everything = numpy.full((3, 2), 9, "f"), numpy.arange(4)
    for at, probe in (([1, -3, 2], everything + 1), ([0, 1, 4], everything)):
        with pytest.raises(geartrain.Error, match="out of range"):
            model(rows, numpy.array(at), probe)
    assert model(rows, numpy.array([3, 3, 3]), everything)[:3].tolist() == [[1, 2], [3, 4], [5, 6]]


@pytest.mark.parametrize(("starts", "steps"), [("1, 0", "1, 1"), ("0, 1", "2, 2")])
def test_a_failure_puts_back_a_slice(starts, steps):
    model = geartrain.load(
        ir_file(f"""
        %part = input : f32[2, 2]  %probe = input : i64[3]
        %table = state {{data = {list(range(12))}}} : f32[3, 4]
        %read = gather(%table, %probe) {{axis = 0}}  %copy = neg(%read)
        %new = update_slice(%table, %part) {{starts = [{starts}], steps = [{steps}]}}
        %next = iota {{size = 3}}  %beyond = add(%probe, %next)
        %late = gather(%new, %beyond) {{axis = 0}}
        update(%table, %new)  output(%copy)  output(%late)"""),
        config={"disabled_passes": ["schedule"]},
    )
    part = numpy.full((2, 2), -1, "f")
    with pytest.raises(geartrain.Error, match="out of range"):
        model(part, numpy.array([0, 1, 2]))
    before, after = model(part, numpy.array([2, 1, 0]))
    assert (before == -numpy.arange(12).reshape(3, 4)[::-1]).all() and (after < 0).any()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_finds_no_call_half_done():
    # Each call adds one to both ends of the table, with long work between the two.
    model = geartrain.load(
        ir_file("""
        %x = input : f32[600, 600]  %one = input : f32[1]  %at = input : i64[1]
        %first = state {data = []} : f32[4]  %second = state {data = []} : f32[4]
        %a = scatter(%first, %one, %at) {axis = 0, kind = "sum"}
        %count = gather(%a, %at) {axis = 0}
        %y = mul(%x, %count)  %z = matmul(%y, %y)  %w = matmul(%z, %z)
        %sum = reduce(%w) {kind = "sum", axes = [0, 1]}  %flat = reshape(%sum) {shape = [1]}
        %late = add(%flat, %one)
        %b = scatter(%second, %late, %at) {axis = 0, kind = "sum"}
        %other = gather(%b, %at) {axis = 0}
        update(%first, %a)  update(%second, %b)  output(%count)  output(%other)""")
    )
    args = numpy.zeros((600, 600), "f"), numpy.ones(1, "f"), numpy.array([2])
    started, done = threading.Event(), threading.Event()

    def call():
        while not done.is_set():
            model(*args)
            started.set()

    thread = threading.Thread(target=call)
    thread.start()
    try:
        assert started.wait(60)
        for _ in range(8):
            if (child := os.fork()) == 0:
                try:
                    first, second = model(*args)
                    os._exit(0 if first == second else 1)
                finally:
                    os._exit(2)
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
    finally:
        done.set()
        thread.join()
