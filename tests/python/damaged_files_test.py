"""A model's files that are damaged, or that change while they are read."""

import os
import re
import shutil
import zipfile
from pathlib import Path

import geartrain
import numpy
import pytest
import safetensors.torch
import torch
from helpers import EXAMPLES, assert_same, export_to_file, run_command

DIGITS = EXAMPLES / "digits.pt2"
IMAGES = numpy.load(EXAMPLES / "digits.npy")


def place_of(entry, data):
    lengths = numpy.frombuffer(data, "<u2", 2, entry.header_offset + 26)
    return entry.header_offset + 30 + int(lengths.sum())


def flipped(data, place):
    return data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]


@pytest.fixture(params=[zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED], ids=["stored", "deflated"])
def rezip(request, tmp_path):
    def copy(path):
        with (
            zipfile.ZipFile(path) as source,
            zipfile.ZipFile(tmp_path / "model.pt2", "w", request.param, compresslevel=1) as made,
        ):
            for name in source.namelist():
                made.writestr(name, source.read(name))
            return tmp_path / "model.pt2", made.infolist()

    return copy


def test_a_flipped_bit_in_any_entry_that_is_read(rezip):
    path, entries = rezip(DIGITS)
    data = path.read_bytes()
    read = [
        e for e in entries if re.search("/weights/|/constants/|model.json|byteorder", e.filename)
    ]
    assert len(read) > 6
    for entry in read:
        path.write_bytes(flipped(data, place_of(entry, data) + entry.compress_size // 2))
        with pytest.raises(geartrain.Error, match=f"damaged: {entry.filename.partition('/')[2]}"):
            geartrain.load(path)


def test_damage_anywhere_never_gives_other_numbers(tmp_path):
    data, want = DIGITS.read_bytes(), geartrain.load(DIGITS)(IMAGES)
    random, refused = numpy.random.default_rng(0), 0
    index = data.index(b"PK\1\2")
    for place in [*random.integers(len(data), size=40), *random.integers(index, len(data), 60)]:
        (tmp_path / "model.pt2").write_bytes(flipped(data, place))
        try:
            numpy.testing.assert_equal(geartrain.load(tmp_path / "model.pt2")(IMAGES), want)
        except geartrain.Error:
            refused += 1
    assert refused > 30


def test_large_weights_are_checked_to_their_ends(rezip):
    torch.manual_seed(0)
    module = torch.nn.Sequential(*[torch.nn.Linear(1024, 1024, bias=False) for _ in range(3)])
    # Zeros deflate quickly, but a flipped bit among them may inflate to the same.
    for weight in module.parameters():
        weight.data[:-1] = 0
    x = torch.ones(1, 1024)
    path, entries = rezip(export_to_file(module, (x,)))
    assert_same(geartrain.load(path)(x), module(x))
    data = path.read_bytes()
    for entry in sorted(entries, key=lambda entry: entry.file_size)[-4:]:
        if "/weights/" in entry.filename:
            path.write_bytes(flipped(data, place_of(entry, data) + entry.compress_size - 8))
            assert (
                entry.filename.partition("/")[2] in run_command("check", path, exit_code=1).stderr
            )


class WithState(torch.nn.Linear):
    def __init__(self):
        super().__init__(64, 64)
        self.register_buffer("calls", torch.zeros(2048))

    def forward(self, x):
        return (super().forward(x) + self.calls.add_(1)[0] + self.weight[0].exp()).sum()


GEARS = {"shape_handling": [{"type": "BATCHSIZE", "gears": [2, 4]}]}


@pytest.fixture(scope="module")
def module():
    torch.manual_seed(0)
    return WithState()


@pytest.fixture(scope="module")
def exported(module):
    rows = {0: torch.export.Dim.DYNAMIC}
    return export_to_file(module, (torch.ones(2, 64),), dynamic_shapes=(rows,))


@pytest.fixture
def files(module, exported, tmp_path):
    shutil.copy(exported, tmp_path / "model.pt2")
    safetensors.torch.save_file(module.state_dict(), tmp_path / "weights")
    return tmp_path / "model.pt2", tmp_path / "weights"


@pytest.mark.parametrize("config", [{}, GEARS, {"optimizer": {"type": "sgd"}}], ids=str)
@pytest.mark.parametrize("replaced", [False, True])
def test_a_loaded_model_needs_its_files_no_more(exported, files, config, replaced):
    def opened(path, **more):
        if "optimizer" in config:
            return geartrain.Trainer(path, config=config | more).step
        return geartrain.load(path, config=config | more)

    want, got = (
        opened(exported),
        opened(files[0], **({"weights": str(files[1])} if replaced else {})),
    )
    held = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
    assert str(files[0].parent) not in Path("/proc/self/maps").read_text() + str(held)
    for path in files:
        os.truncate(path, 0)
    for rows in (2, 3, 9):
        assert got(torch.ones(rows, 64)) == want(torch.ones(rows, 64))


@pytest.mark.parametrize("which", [0, 1], ids=["model", "weights"])
@pytest.mark.parametrize("mode", ["wb", "r+b"])
def test_a_file_that_is_rewritten_during_the_load(files, which, mode):
    def rewrite(done, total):
        if done == 0:
            size = files[which].stat().st_size
            with open(files[which], mode) as file:
                file.write(bytes(size if mode == "r+b" else 0))

    config = GEARS | {"compile_gears_ahead": True} | ({"weights": str(files[1])} if which else {})
    os.utime(files[which], (0, 0))
    with pytest.raises(geartrain.Error, match=f"{files[which]}: the file changed while"):
        geartrain.load(files[0], config=config, progress=rewrite)
