"""Checkpoints that reach the disk while steps go on."""

import geartrain
from helpers import export_to_file, run_python
from training import ADAMW, assert_same_bits, mlp, rows, trainer_of

CONFIG = {"optimizer": ADAMW}


def test_it_holds_the_state_at_the_call_and_is_committed_without_another(tmp_path):
    trainer, resumed = (trainer_of(mlp(), rows(), CONFIG) for _ in range(2))
    for updates in range(1, 4):
        trainer.step(*rows())
        want = trainer.state_dict()
        trainer.save(tmp_path, updates, background=True)
    trainer.step(*rows())
    assert resumed.load(tmp_path) == 3
    assert_same_bits(resumed.state_dict(), want)
    trainer.finish_save()
    assert [path.name for path in tmp_path.iterdir()] == ["latest"]


def test_a_forked_child_leaves_it_to_its_parent(tmp_path):
    path = export_to_file(mlp(), rows())
    run_python(
        "import os, sys, geartrain",
        f"trainer = geartrain.Trainer({str(path)!r}, config={CONFIG})",
        f"trainer.save({str(tmp_path)!r}, 'parent', background=True)",
        "if os.fork() == 0: sys.exit()",
        "assert os.wait()[1] == 0",
    )
    assert geartrain.Trainer(path, config=CONFIG).load(tmp_path) == "parent"
