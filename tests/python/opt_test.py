"""`geartrain opt` and `geartrain selftest`."""

import re

import geartrain
import numpy
from helpers import EXAMPLES, ir_file, report, run_command

DIGITS = EXAMPLES / "digits.pt2"
TWICE = "%x = input : f32[2] %a = neg(%x) %b = neg(%a) output(%b)"


def test_chosen_passes_are_shown_and_timed():
    shown = report("opt", ir_file(TWICE), "--passes", "specialize,simplify", "--print", "each")
    assert (shown["before"].count("neg("), shown["after"].count("neg(")) == (2, 0)
    assert [(p["name"], p["changed"], p["nodes_after"], "ir" in p) for p in shown["passes"]] == [
        ("specialize", False, 4, False),
        ("simplify", True, 2, True),
    ]
    assert all(p["seconds"] > 0 for p in shown["passes"])
    assert re.search(
        r"// Before.*// After.*simplify +SIMPLIFY .* 4 to 2",
        run_command("opt", ir_file(TWICE), "--passes", "simplify").stdout,
        re.S,
    )


def test_any_pass_can_be_turned_off_by_name():
    assert "fusion" not in [
        p["name"] for p in report("opt", DIGITS, "--disable-pass", "fusion")["passes"]
    ]
    assert (
        "did you mean 'fusion'"
        in run_command("opt", DIGITS, "--disable-pass", "fuson", exit_code=1).stderr
    )


def test_the_written_ir_gives_the_same_answer(tmp_path):
    run_command("opt", DIGITS, "--output", tmp_path / "digits.ir")
    images = numpy.load(EXAMPLES / "digits.npy")
    assert geartrain.load(tmp_path / "digits.ir")(images)[0].tolist() == [3, 1, 4, 1, 5, 9, 2, 6]


def test_the_drawing_nests_modules_and_escapes_names(tmp_path):
    path = ir_file(
        r'%x = input : f32[2] %y = neg(%x) @{module = "a.b", name = "\"];x\\"} output(%y)'
    )
    run_command("opt", path, "--passes", "", "--dot", tmp_path / "graph.dot")
    drawing = (tmp_path / "graph.dot").read_text()
    assert re.search(r'cluster_0 {\s+label="a";\s+subgraph cluster_1 {\s+label="b";\s+n1 ', drawing)
    assert r'"neg\n\"];x\\\nf32[2]"' in drawing
    assert "n0 -> n1;" in drawing


def test_selftest_has_cases_for_every_documented_op_and_the_cpu_passes():
    manual = (
        (EXAMPLES.parent / "docs/ir.md")
        .read_text()
        .partition("## Ops")[2]
        .partition("### Index maps")[0]
    )
    manual = re.sub(r"\| Kinds of `special`.*?\n\n", "", manual, flags=re.S)
    cells = re.findall(r"^\| (`.*?) \|", manual, re.M)
    ops = {
        op
        for cell in cells
        for names in re.findall(r"`([a-z_0-9 ]+)[(`]", re.sub(r" with .*", "", cell))
        for op in names.split()
    }
    ops -= {"input", "constant", "state", "output", "update", "require", "reshape", "live_size"}
    ops -= {"all_gather", "all_reduce", "reduce_scatter", "wait", "detach", "fan_out", "data_size"}
    ops -= {"incoming_gradient", "custom_gradient", "microbatch", "hand_over"}
    ops -= {"send", "receive", "all_to_all"}
    on_cpu = report("selftest", "--device", "cpu")
    assert {op["op"] for op in on_cpu["ops"]} == ops
    assert (on_cpu["failures"], on_cpu["passed"] > 900) == ([], True)
