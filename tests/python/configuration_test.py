"""A configuration that cannot be read gets a message with the cause and the remedy."""

import json
import re

import pytest
from helpers import ir_file, run_command

RATE = {"optimizer": {"type": "sgd", "lr": 0.1}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps(RATE).encode("utf-16"), "UTF-16.* save it as UTF-8"),
        (json.dumps(RATE).encode("utf-16-be"), "UTF-16.* save it as UTF-8"),
        ("max_plans: 2".encode("utf-16"), "UTF-16.* save it as UTF-8"),
        (b'{\n"max_plans": 2 // few\n}', "line 2: JSON has no comments; remove this one"),
        (b'/* few */ {"max_plans": 2}', "line 1: JSON has no comments"),
        (b'# few\n{"max_plans": 2}', "line 1: JSON has no comments"),
        (json.dumps({"max_grad_norm": float("nan")}).encode(), "no bare NaN.*leave the key out"),
        (json.dumps({"max_grad_norm": float("inf")}).encode(), 'quotes as "Infinity"'),
        (str({"poison_memory": True}).encode(), "how Python prints a dict.*json.dump"),
        (json.dumps([RATE]).encode(), "a JSON list, but must be an object"),
        (b'{"weights": "a//NaN \\" #", "max_plan": 2}', "unknown key 'max_plan'"),
        (b'{"max_plans": [2]}', "max_plans"),
        (b'{"optimizer": "adamw"}', "optimizer"),
    ],
)
def test_the_cause_is_named(tmp_path, content, message):
    path = tmp_path / "config.json"
    path.write_bytes(content)
    model = ir_file("%x = input : f32[5] output(%x)")
    assert re.search(message, run_command("check", model, "--config", path, exit_code=1).stderr)
