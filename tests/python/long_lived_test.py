"""What a process meets in a long life: Ctrl-C, forks, bursts of calls, and a lack of memory."""

import contextlib
import faulthandler
import os
import signal
import sys
import threading
import time
import traceback
from pathlib import Path

import geartrain
import numpy
import pytest
from helpers import EXAMPLES, ir_file, run_python

MIB = 1 << 20
FOREVER = numpy.array(1 << 60)
UNBOUNDED = {"max_loop_iterations": 1 << 50}
# Counts its calls, and then counts to `n`.
COUNTER = """%n = input : i64[] %calls = state {data = [0]} : i64[]
    %one = constant {data = [1]} : i64[] %zero = constant {data = [0]} : i64[]
    %next = add(%calls, %one) %go = lt(%zero, %next)
    %count = loop(%go, %zero, %n) {body = {
      %i = input : i64[] %end = input : i64[] %step = constant {data = [1]} : i64[]
      %j = add(%i, %step) %more = lt(%j, %end) output(%more) output(%j)}}
    update(%calls, %next) %both = add(%count, %next) output(%both)"""
# Its arena is the square of its rows.
SQUARE = """symbol s in [1, 100000] %x = input : f32[s, 4]
    %p = matmul(%x, %x) {transpose_b = 1} %y = matmul(%p, %x) output(%y)"""


def ones(*shape):
    return numpy.ones(shape, numpy.float32)


def chain(length):
    steps = "".join(f"%x{i + 1} = tanh(%x{i}) " for i in range(length))
    return ir_file(f"symbol s in [1, 9999] %x0 = input : f32[s] {steps} output(%x{length})")


def resident_mib():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / MIB


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextlib.contextmanager
def ctrl_c(handler=signal.default_int_handler):
    """Sends it once this thread has worked for a while, and so is inside the library."""
    clock = time.pthread_getcpuclockid(threading.get_ident())
    start, began = time.clock_gettime(clock), time.monotonic()

    def send():
        wait_until(lambda: time.clock_gettime(clock) > start + 0.05 or time.monotonic() > began + 1)
        os.kill(os.getpid(), signal.SIGINT)

    before, sender = signal.signal(signal.SIGINT, handler), threading.Thread(target=send)
    faulthandler.dump_traceback_later(120, exit=True, file=sys.__stderr__)
    sender.start()
    try:
        yield
    finally:
        sender.join()
        faulthandler.cancel_dump_traceback_later()
        signal.signal(signal.SIGINT, before)


@contextlib.contextmanager
def meanwhile(*jobs):
    done, problems = threading.Event(), []

    def repeat(job):
        try:
            while not done.is_set():
                job()
        except Exception as error:
            problems.append(error)

    threads = [threading.Thread(target=repeat, args=(job,)) for job in jobs]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        done.set()
        for thread in threads:
            thread.join()
    assert problems == []


def passes_in_a_child(check):
    if (child := os.fork()) == 0:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(60)
        try:
            check()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    return os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("in_a_session", [False, True])
def test_ctrl_c_ends_an_endless_call_and_changes_no_state(in_a_session):
    model = geartrain.load(ir_file(COUNTER), config=UNBOUNDED)
    call = model.session() if in_a_session else model
    assert call(numpy.array(10)) == 11
    with pytest.raises(KeyboardInterrupt), ctrl_c():
        call(FOREVER)
    assert call(numpy.array(10)) == 12


@pytest.mark.parametrize(("device", "threads"), [("cpu", 1), ("cpu", 2), ("reference", 1)])
def test_ctrl_c_ends_a_single_step_of_minutes(device, threads):
    text = """symbol s in [1, 4000000] %q = input : f32[1, 1, s, 8]
        %y = attention(%q, %q, %q) {scale = 1.0} output(%y)"""
    model = geartrain.load(ir_file(text), device, threads)
    with pytest.raises(KeyboardInterrupt), ctrl_c():
        model(ones(1, 1, 500_000, 8))
    assert numpy.allclose(model(ones(1, 1, 500, 8)), 1)


def test_the_programs_own_handler_may_use_the_model_and_let_the_call_go_on():
    model, seen = geartrain.load(ir_file(COUNTER), config=UNBOUNDED), []
    n = FOREVER.copy()

    def handler(number, frame):
        seen.append(int(model(numpy.array(10))))
        n[...] = 100

    with ctrl_c(handler):
        assert model(n) == 102
    assert seen == [11]


def test_a_state_that_was_half_updated_in_place_is_refused_until_a_reset():
    text = COUNTER.replace("%both = add(%count, %next) output(%both)", "output(%count)")
    text = text.replace("lt(%zero, %next)", "lt(%zero, %n)")
    model = geartrain.load(ir_file(text), config=UNBOUNDED | {"update_state_in_place": True})
    with pytest.raises(KeyboardInterrupt), ctrl_c():
        model(FOREVER)
    with pytest.raises(geartrain.Error, match=r"half updated.*reset"):
        model(numpy.array(3))
    model.reset()
    assert model(numpy.array(3)) == 3


def test_ctrl_c_in_the_progress_callback_ends_the_load():
    calls = []

    def progress(done, total):
        calls.append(done)
        raise KeyboardInterrupt

    rule = {"type": "BATCHSIZE", "gears": [2, 4, 8]}
    config = {"shape_handling": [rule], "compile_gears_ahead": True}
    with pytest.raises(KeyboardInterrupt):
        geartrain.load(chain(3), config=config, progress=progress)
    assert calls == [0]


def test_a_child_can_use_what_other_threads_were_busy_with():
    path = chain(100)
    model = geartrain.load(path, config={"max_plans": 2})
    counter = geartrain.load(ir_file(COUNTER))
    loss = """%x = input : f32[4096] %w = constant {data = [1], name = "w", trainable = 1} : f32[]
        %p = mul(%x, %w) %l = reduce(%p) {kind = "mean", axes = [0]} output(%l)"""
    trainer = geartrain.Trainer(ir_file(loss), config={"optimizer": {"type": "sgd", "lr": 1}})
    sizes = iter(range(1 << 60))
    want = model(ones(1))[0]

    def check():
        assert (model(ones(9999)) == want).all()
        assert (geartrain.load(path)(ones(2)) == want).all()
        assert counter(numpy.array(1)) + 1 == counter(numpy.array(1))
        trainer.step(ones(4096))
        assert trainer.state_dict()["w"] == 1 - trainer.updates

    with meanwhile(
        lambda: model(ones(2 + next(sizes) % 999)),
        lambda: geartrain.load(EXAMPLES / "digits.pt2"),
        lambda: counter(numpy.array(10_000)),
        lambda: trainer.step(ones(4096)),
    ):
        assert all(passes_in_a_child(check) for _ in range(8))


def test_a_fork_need_not_wait_for_the_call_of_the_main_thread():
    model, outcomes = geartrain.load(ir_file(COUNTER), config=UNBOUNDED), []

    def check():
        assert model(numpy.array(10)) == 11

    def fork_and_interrupt():
        wait_until(lambda: model.stats()["calls"] == 1)
        outcomes.append(passes_in_a_child(check))
        os.kill(os.getpid(), signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=fork_and_interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        model(FOREVER)
    signal.signal(signal.SIGINT, before)
    assert outcomes == [True]


def test_arenas_are_counted_and_given_back_when_idle_or_too_large():
    idle, busy = (geartrain.load(ir_file(SQUARE)) for _ in range(2))
    before = resident_mib()
    for model in (idle, busy):
        model(ones(3000, 4))
        memory = model.memory()
        assert memory["held_bytes"] > memory["callers_bytes"] >= memory["arena_bytes"] > 32 * MIB
    assert resident_mib() > before + 60
    wait_until(lambda: busy(ones(2, 4)).all() and busy.memory()["callers_bytes"] < MIB)
    wait_until(lambda: idle.memory()["callers_bytes"] == 0)
    assert resident_mib() < before + 16
    assert (idle(ones(3000, 4)) == 12000).all()


def test_concurrent_calls_share_the_budget():
    model = geartrain.load(ir_file(SQUARE), config={"memory_budget": 10 * MIB})

    def call():
        assert (model(ones(1000, 4)) == 4000).all()
        assert 3 * MIB < model.memory()["held_bytes"] <= 10 * MIB

    with meanwhile(*[call] * 6):
        wait_until(lambda: model.stats()["calls"] > 100)


def test_plans_give_way_to_the_budget():
    text = """symbol s in [1, 1000000] %x = input : f32[s] %i = iota {size = s}
        %f = convert(%i) {dtype = f32} %y = add(%x, %f) output(%y)"""
    free, bound = (geartrain.load(ir_file(text), config={"memory_budget": b}) for b in (0, 4 * MIB))
    for rows in range(250_000, 250_008):
        for model in (free, bound):
            assert model(ones(rows))[-1] == rows
        assert bound.memory()["held_bytes"] <= 3 * MIB + MIB // 8
    assert free.memory()["held_bytes"] > 7 * MIB
    assert 1 < bound.stats()["plans_cached"] < free.stats()["plans_cached"]


def test_the_tables_of_kernels_are_small_or_counted():
    products = "".join(f"%x{i + 1} = matmul(%x{i}, %w) " for i in range(50))
    text = f"%x0 = input : f32[100000, 4] %w = input : f32[4, 4] {products} output(%x50)"
    before = resident_mib()
    model = geartrain.load(ir_file(text), config={"memory_budget": 8 * MIB})
    x = numpy.arange(400_000, dtype=numpy.float32).reshape(-1, 4)
    assert (model(x, numpy.eye(4, dtype=numpy.float32)) == x).all()
    assert resident_mib() < before + 20 and model.memory()["plans_bytes"] < MIB
    text = "%x = input : f64[1000000, 2] %w = input : f64[2, 2] %y = matmul(%x, %w) output(%y)"
    assert geartrain.load(ir_file(text)).memory()["plans_bytes"] > 8_000_000


def test_a_session_costs_its_state_and_counts_toward_the_budget():
    zeros = ", ".join(["0"] * 32768)
    text = f"""%x = input : f32[] %cache = state {{data = [{zeros}]}} : f32[32768]
        %next = add(%cache, %x) update(%cache, %next) output(%x)"""
    model, before = (
        geartrain.load(ir_file(text), config={"memory_budget": 16 * MIB}),
        resident_mib(),
    )
    sessions = [model.session() for _ in range(120)]
    assert model.memory()["sessions_bytes"] == 15 * MIB
    assert resident_mib() < before + 18
    with pytest.raises(geartrain.Error, match=r"another session.*memory_budget"):
        sessions += [model.session() for _ in range(8)]
    sessions.clear()
    assert model.memory()["sessions_bytes"] == 0


OUT_OF_MEMORY = """
import os, resource, geartrain
def attempt(room):
    size = int(open('/proc/self/statm').read().split()[0]) * resource.getpagesize()
    soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (size + room, hard))
    try:
        geartrain.load(path, threads=2)
        return 0
    except (geartrain.Error, MemoryError):
        resource.setrlimit(resource.RLIMIT_AS, (soft, hard))
        geartrain.load(path, threads=2)
        return 3
ends = set()
for room in [*range(0, 40 << 20, 512 << 10), 1 << 30]:
    if (child := os.fork()) == 0:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        os._exit(attempt(room))
    ends.add(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
print(sorted(ends))
"""


def test_running_out_of_memory_in_a_load_is_an_error_and_leaves_no_trace():
    assert run_python(f"path = {str(EXAMPLES / 'digits.pt2')!r}", OUT_OF_MEMORY) == "[0, 3]"
