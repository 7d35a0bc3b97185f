"""Archives and configurations as people really save them, and the limits on hostile ones."""

import os
import shutil
import zipfile

import geartrain
import numpy
import pytest
import torch
from helpers import EXAMPLES, Function, export_to_file, run_command

DIGITS = EXAMPLES / "digits.pt2"
IMAGES = numpy.load(EXAMPLES / "digits.npy")
ANSWER = [3, 1, 4, 1, 5, 9, 2, 6]
PROGRAM = "models/model.json"


def entries():
    """The example's entries, without their top folder."""
    with zipfile.ZipFile(DIGITS) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def answer(path):
    return geartrain.load(path)(IMAGES)[0].tolist()


def test_an_archive_that_was_unzipped_and_zipped_again(tmp_path):
    folder = tmp_path / "unzipped"
    shutil.unpack_archive(DIGITS, folder, "zip")
    (top,) = folder.iterdir()
    top = top.rename(folder / "modèle final")
    (folder / "__MACOSX" / top.name).mkdir(parents=True)
    (folder / "__MACOSX" / top.name / "._archive_format").write_bytes(b"\0\5\x16\7")
    for root in (folder, top):
        assert answer(shutil.make_archive(tmp_path / "again", "zip", root)) == ANSWER

    with zipfile.ZipFile(tmp_path / "windows.pt2", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in entries().items():
            archive.writestr(f"model/{name}".replace("/", "\\"), data)
    assert answer(tmp_path / "windows.pt2") == ANSWER


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_an_archive_over_4_gib(method, tmp_path):
    path = tmp_path / "large.pt2"
    with zipfile.ZipFile(path, "w", method) as archive:
        archive.writestr("first", "")
        # The entries start after a hole, which takes no room on the disk.
        archive.start_dir = 5 << 30
        for name, data in entries().items():
            archive.writestr(name, data)
    assert path.stat().st_size > 5 << 30
    assert answer(path) == ANSWER
    path.unlink()


@pytest.mark.parametrize(
    ("entry", "claimed", "complaint"),
    [
        ("data/weights/weight_0", 9 << 30, "inflates to more than 8 GiB"),
        (PROGRAM, 3 << 30, "model.json has 3221225472 bytes, and the limit is 134217728"),
    ],
)
def test_a_bomb_is_refused_before_it_is_inflated(entry, claimed, complaint, tmp_path):
    with zipfile.ZipFile(tmp_path / "bomb.pt2", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in entries().items():
            archive.writestr(name, data)
        archive.getinfo(entry).file_size = claimed
    with pytest.raises(geartrain.Error, match=complaint):
        geartrain.load(tmp_path / "bomb.pt2")


def test_the_limits_on_nesting_nodes_and_rank(tmp_path):
    with zipfile.ZipFile(tmp_path / "deep.pt2", "w") as archive:
        archive.writestr("deep/" + PROGRAM, "[" * 100_000 + "]" * 100_000)
    with pytest.raises(geartrain.Error, match="nested more than 1024 deep"):
        geartrain.load(tmp_path / "deep.pt2")

    with pytest.raises(geartrain.Error, match=r"pt2: the graph has more than 20 nodes; raise max_"):
        geartrain.load(DIGITS, config={"max_nodes": 20})

    def with_rank(rank):
        path = export_to_file(Function(lambda x: -x.view([1] * rank)), (torch.ones(1),))
        return geartrain.load(path)(torch.ones(1))

    assert with_rank(16).tolist() == numpy.full([1] * 16, -1).tolist()
    with pytest.raises(geartrain.Error, match="17 axes, and the limit is 16"):
        with_rank(17)


@pytest.mark.parametrize(
    "config",
    [
        '\ufeff{\r\n  "disabledPasses": ["fusion"],\r\n  "maxPlans": 2\r\n}\r\n',
        '\ufeff# Réglages\r\ndisabled_passes: "fusion"\r\n',
    ],
)
def test_windows_configurations_and_paths_with_spaces_and_accents(config, tmp_path, monkeypatch):
    folder = tmp_path / "mes modèles, été"
    folder.mkdir()
    monkeypatch.chdir(folder)
    model = shutil.copy(DIGITS, folder / "réseau 1.pt2")
    numpy.savez("entrée 1.npz", images=IMAGES)
    (folder / "réglages 1").write_bytes(config.encode())
    options = "--config", "réglages 1", "--plugin-dir", folder
    # An empty environment has the C locale.
    run_command(
        "run", model, "--inputs", "entrée 1.npz", "--outputs", "ça va.npz", *options, env={}
    )
    assert numpy.load("ça va.npz")["output_0"].tolist() == ANSWER
    assert "fusion(" in run_command("inspect", model, "--ir=optimized").stdout
    assert "fusion(" not in run_command("inspect", model, "--ir=optimized", *options).stdout
    assert answer(os.fsencode(model)) == ANSWER
