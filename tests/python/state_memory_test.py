"""A cache takes memory as it fills, and copies share the pages that neither side has changed."""

import os
import random
import resource
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import geartrain
import numpy
import pytest
import torch
from helpers import export_to_file

MIB = 1 << 20
# As in SmolLM2, a token has 45 KiB in 180 places.
LAYERS, HEADS, CAPACITY, WIDTH = 6, 30, 1024, 64
TOKEN_MIB = LAYERS * HEADS * WIDTH * 4 / MIB


class Cache(torch.nn.Module):
    """Writes a value to some rows, and gives what is in some others."""

    def __init__(self, capacity, start=0.0):
        super().__init__()
        for layer in range(LAYERS):
            self.register_buffer(f"cache_{layer}", torch.full((HEADS, capacity, WIDTH), start))

    def forward(self, rows, value, shown):
        new = value.expand(HEADS, rows.shape[0], WIDTH)
        caches = [cache.index_copy_(1, rows, new) for cache in self.buffers()]
        return sum(cache.index_select(1, shown).sum((0, 2)) for cache in caches)


def save(module):
    args = (torch.arange(2), torch.ones(()), torch.arange(3))
    sizes = ({0: torch.export.Dim("rows", min=1)}, None, {0: torch.export.Dim("shown", min=1)})
    return export_to_file(module, args, dynamic_shapes=sizes)


@pytest.fixture(scope="module")
def path():
    return save(Cache(CAPACITY))


class User:
    """A session, beside the rows that it should have. Rows go in pieces of 16."""

    def __init__(self, session, rows=None):
        self.session, self.rows = session, numpy.zeros(CAPACITY) if rows is None else rows

    def write(self, first, count, value):
        for rows in numpy.arange(first, first + count).reshape(-1, 16):
            self.session(rows, numpy.array(value, "f"), rows)
        self.rows[first : first + count] = value
        return self

    def check(self, count):
        first, value = numpy.zeros(16, int), numpy.array(self.rows[0], "f")
        for rows in numpy.arange(count).reshape(-1, 16):
            got = self.session(first, value, rows)
            assert (got == self.rows[rows] * (LAYERS * HEADS * WIDTH)).all(), rows[0]

    def copy(self):
        return User(self.session.copy(), self.rows.copy())


def layers():
    """The bytes of each file of frozen pages."""
    sizes = []
    for link in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):
            if "geartrain state" in os.readlink(link):
                sizes.append(link.stat().st_blocks * 512)
    return sizes


def held_mib():
    """Counts each frozen page once, whether it is mapped many times or never."""
    fields = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(fields["RssAnon"].split()[0]) / 1024 + sum(layers()) / MIB


def mappings():
    return Path("/proc/self/maps").read_text().count("\n")


@contextmanager
def limited(kind, limit):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (limit, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


def load(path, **config):
    model = geartrain.load(path, config=config)
    User(model.session()).write(0, 16, 1)
    return model


def test_a_cache_fills_and_a_reset_gives_it_back(path):
    model = load(path)
    before, user = held_mib(), User(model.session())
    user.write(0, 256, 1).check(CAPACITY)
    assert held_mib() - before == pytest.approx(256 * TOKEN_MIB, abs=2)
    user.session.reset()
    User(user.session).check(CAPACITY)
    assert held_mib() - before < 2


def test_twenty_copies_hold_one_prefix(path):
    model = load(path)
    before, prompt = held_mib(), User(model.session()).write(0, 768, 1)
    users = [prompt.copy().write(768, 16, 2 + index) for index in range(10)]
    users += [user.copy().write(784, 16, 30) for user in users]
    for user in (prompt, *users):
        user.check(816)
    # Each check writes the first row of every head, and so takes a page there.
    assert held_mib() - before == pytest.approx((768 + 20 * 16 + 21 * 16) * TOKEN_MIB, abs=3)
    del prompt, user, users
    assert held_mib() - before < 2 and not layers()


def test_a_thousand_copies_keep_to_the_limits_of_the_process(path):
    model = load(path)
    prompt = User(model.session()).write(0, 64, 1)
    before, mapped = held_mib(), mappings()
    users = [prompt.copy() for _ in range(1000)]
    assert held_mib() - before < 24 and len(layers()) == 1
    limit = int(Path("/proc/sys/vm/max_map_count").read_text())
    assert mappings() - mapped < limit / 8 + 2000
    # Copies of these use up the mappings that are allowed, and go on by copying.
    for index, user in enumerate(users[-90:]):
        users.append(user.write(48, 32, index).copy())
    assert mappings() - mapped < limit * 3 / 4
    for user in (prompt, users[0], *users[900::19], users[-1].copy()):
        user.check(96)


def test_any_family_of_copies_has_its_own_values(path):
    model, chance = load(path), random.Random(0)
    users = [User(model.session())]
    for step in range(60):
        user = users[-1] if step < 24 else chance.choice(users)
        first = 16 * step if step < 12 else chance.randrange(200)
        users.append(user.write(first, chance.choice([16, 16, 48]), chance.randrange(3)).copy())
        if len(users) > 4:
            users.pop(0 if step < 24 else chance.randrange(4)).check(256)
    for user in users:
        user.check(256)
    del users[1:], user
    assert len(layers()) <= 8


def test_a_session_is_copied_while_it_is_called(path):
    user = User(load(path).session())
    rows = numpy.arange(16)
    with ThreadPoolExecutor(1) as pool:
        writes = [pool.submit(user.write, 0, 16, value) for value in range(40)]
        while not writes[-1].done():
            assert len(set(user.session.copy()(rows + 16, numpy.array(0, "f"), rows))) == 1
    user.check(32)


@pytest.mark.parametrize("kind", [resource.RLIMIT_NOFILE, resource.RLIMIT_FSIZE])
def test_a_copy_needs_no_file(path, kind):
    user = User(load(path).session()).write(0, 64, 1).copy().write(48, 32, 2)
    with limited(kind, 0):
        twin = user.copy()
    assert len(layers()) == 1
    twin.write(16, 16, 3).check(128)
    user.check(128)


def test_a_copy_or_reset_that_fails_leaves_the_session_whole(path):
    user = User(load(path).session()).write(0, 64, 1)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    for attempt in (user.session.copy, user.session.reset):
        with (
            pytest.raises(geartrain.Error, match="out of memory"),
            limited(resource.RLIMIT_AS, used + 16 * MIB),
        ):
            attempt()
    user.check(128)
    assert not layers()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_and_its_parent_stay_apart(path):
    model = load(path)
    user = User(model.session()).write(0, 64, 1).copy().write(64, 16, 2)
    kept, (go, ready) = user.copy(), os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.read(go, 1)
            user.write(32, 16, 3).copy().check(128)
            kept.check(128)
            kept.session.reset()
            os._exit(0)
        finally:
            os._exit(1)
    user.write(0, 128, 4).copy().check(128)
    del user
    os.write(ready, b"!")
    assert os.waitpid(child, 0)[1] == 0
    kept.check(128)
    os.close(go)
    os.close(ready)


def test_sessions_share_a_state_that_does_not_start_as_zeros():
    model = load(save(Cache(256, start=7.0)))
    before = held_mib()
    users = [User(model.session(), numpy.full(256, 7.0)) for _ in range(10)]
    for value, user in enumerate(users):
        user.write(0, 16, value).check(256)
    assert held_mib() - before == pytest.approx(160 * TOKEN_MIB, abs=2)
    assert model.memory()["weights_bytes"] / MIB == pytest.approx(2 * 256 * TOKEN_MIB, abs=0.1)
    users[0].copy().check(256)
    users[0].session.reset()
    User(users[0].session, numpy.full(256, 7.0)).check(256)


def test_a_budget_sets_aside_whole_states_and_copies_share_nothing(path):
    whole = int(CAPACITY * TOKEN_MIB * MIB)
    model = load(path, memory_budget=3 * whole + 16 * MIB)
    user = User(model.session()).write(0, 64, 1)
    before, twin = held_mib(), user.copy()
    assert held_mib() - before == pytest.approx(64 * TOKEN_MIB, abs=1) and not layers()
    with pytest.raises(geartrain.Error, match=r"another session.*memory_budget"):
        user.copy()
    assert model.memory()["sessions_bytes"] == 2 * whole
    twin.check(128)
