"""The geartrain command: its files, reports and exit codes."""

import concurrent.futures
import json
import os
import resource
import signal

import geartrain
import numpy
import pytest
import torch
from helpers import EXAMPLES, Function, assert_same, export_to_file, run_command
from safetensors.torch import load, load_file, save_file

DIGITS = EXAMPLES / "digits.pt2"
RUN_DIGITS = "run", DIGITS, "--inputs", EXAMPLES / "digits.npy"
ANSWER = [3, 1, 4, 1, 5, 9, 2, 6]


class Masked(torch.nn.Module):
    def forward(self, values, counts):
        return values * counts, counts + 0


VALUES, COUNTS = torch.arange(6.0).view(2, 3) - 1.5, torch.tensor([[1, 0, 2], [3, 2**60 + 1, 5]])


@pytest.fixture(scope="module")
def masked():
    rows = {0: torch.export.Dim("rows", max=100)}
    return export_to_file(Masked(), (VALUES, COUNTS), dynamic_shapes=(rows, rows))


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def report(*arguments, **options):
    return json.loads(run_command(*arguments, "--json", **options).stdout)


def failure(*arguments, exit_code=1, **options):
    """The one line that a failing command prints."""
    done = run_command(*arguments, exit_code=exit_code, **options)
    assert not done.stdout and done.stderr.startswith("geartrain: ")
    assert done.stderr.count("\n") == done.stderr.count("geartrain: ") == 1, done.stderr
    return done.stderr


def test_the_example_reads_its_digits():
    assert f"output_0: int64[8]\n  {ANSWER}\n" in run_command(*RUN_DIGITS).stdout
    want = torch.export.load(DIGITS).module()(torch.from_numpy(numpy.load(RUN_DIGITS[-1])))
    assert_same([torch.tensor(out["values"]) for out in report(*RUN_DIGITS)["outputs"]], want)


def test_a_long_result_is_summarized():
    path = export_to_file(Function(lambda: (torch.arange(20.0) - 1).sqrt() ** 2), ())
    printed = run_command("run", path, "--random-inputs").stdout
    assert "nan, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, ...]" in printed
    assert "min 0, mean 9, max 18 at index 19, 1 NaN" in printed
    assert report("run", path, "--random-inputs")["outputs"][0]["values"][:3] == ["nan", 0, 1]


@pytest.mark.parametrize("save", [numpy.savez, numpy.savez_compressed])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("endian", ["<", ">"])
def test_numpy_archives(masked, save, order, endian):
    values = VALUES.numpy().astype(endian + "f4", order=order)
    save("in.npz", counts=COUNTS.numpy().astype(endian + "i8", order=order), values=values)
    run_command("run", masked, "--inputs", "in.npz", "--outputs", "out.npz")
    got = numpy.load("out.npz")
    assert_same([got["output_0"], got["output_1"]], Masked()(VALUES, COUNTS))


def test_inputs_from_several_files_and_a_pipe(masked):
    numpy.save("values.npy", VALUES.numpy())
    save_file({"counts": COUNTS}, "counts", metadata={"format": "pt"})
    with open("counts", "rb") as counts:
        options = {"input": counts.read(), "text": False}
    got = report("run", masked, "--inputs", "values.npy", "--inputs", "/dev/stdin", **options)
    assert got["outputs"][1]["values"] == COUNTS.flatten().tolist()


def test_npy_holds_one_output_of_a_type_that_numpy_has(masked):
    x = torch.randn(3, dtype=torch.float16)
    numpy.save("in.npy", x.numpy())
    run_command(
        "run", export_to_file(Function(torch.neg), (x,)), "--inputs", "in.npy", "--outputs", "o.npy"
    )
    assert_same(numpy.load("o.npy"), -x)

    assert "one tensor" in failure("run", masked, "--random-inputs", "--outputs", "two.npy")
    run = "run", export_to_file(Function(lambda a: a.bfloat16()), (x,)), "--inputs", "in.npy"
    assert "bfloat16" in failure(*run, "--outputs", "half.npz")
    run_command(*run, "--outputs", "half")
    assert_same(load_file("half")["output_0"], x.bfloat16())
    assert sorted(os.listdir()) == ["half", "in.npy", "o.npy"]


def test_random_inputs(masked):
    def outputs(*options):
        return report("run", masked, "--random-inputs", *options)["outputs"]

    assert outputs()[0]["shape"] == [2, 3]
    assert outputs() == outputs("--seed", 0) != outputs("--seed", 1)
    counts = outputs("--shape", "values=50x3")[1]
    assert counts["shape"] == [50, 3] and set(counts["values"]) == {0, 1}
    run = "run", masked, "--random-inputs", "--shape"
    assert "'value' is not an input" in failure(*run, "value=5x3")
    assert "101" in failure(*run, "values=101x3")
    assert "impossible" in failure(*run, f"values={2**62}x3")


def test_output_through_a_link_keeps_the_link_and_the_mode(tmp_path):
    os.symlink("target", "link")
    run_command(*RUN_DIGITS, "--outputs", "link")
    os.chmod("target", 0o640)
    run_command(*RUN_DIGITS, "--outputs", "link")
    assert os.path.islink("link") and os.stat("target").st_mode & 0o777 == 0o640
    assert load_file("target")["output_0"].tolist() == ANSWER


def test_output_to_a_pipe(tmp_path):
    os.mkfifo("pipe")
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        read = pool.submit((tmp_path / "pipe").read_bytes)
        with open("pipe", "wb"):
            run_command(*RUN_DIGITS, "--outputs", "pipe")
        assert load(read.result())["output_0"].tolist() == ANSWER
    assert (tmp_path / "pipe").is_fifo()
    piped = run_command(*RUN_DIGITS, "--outputs", "/dev/stdout", text=False).stdout
    assert load(piped)["output_0"].tolist() == ANSWER


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def small_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))

    (tmp_path / "out").write_text("old")
    assert "out: cannot write" in failure(*RUN_DIGITS, "--outputs", "out", preexec_fn=small_disk)
    assert os.listdir() == ["out"] and (tmp_path / "out").read_text() == "old"
    assert "absent/out: cannot write" in failure(*RUN_DIGITS, "--outputs", "absent/out")


BAD_FILES = {
    "missing": lambda path, good: None,
    "folder": lambda path, good: path.mkdir(),
    "empty": lambda path, good: path.touch(),
    "cut_off": lambda path, good: path.write_bytes(good.read_bytes()[:5000]),
    "text": lambda path, good: path.write_text("Not a model, and no tensors either.\n"),
    "torch_save": lambda path, good: torch.save({"images": torch.ones(2)}, path),
}


@pytest.mark.parametrize("kind", BAD_FILES)
def test_a_bad_file_is_named(kind, tmp_path):
    BAD_FILES[kind](tmp_path / "bad.pt2", DIGITS)
    for command in (["run", "--random-inputs"], ["check"], ["inspect"], ["bench", "--json"]):
        assert "bad.pt2" in failure(*command, "bad.pt2")
    with pytest.raises(geartrain.Error, match="bad.pt2"):
        geartrain.load("bad.pt2")
    BAD_FILES[kind](tmp_path / "bad.npy", EXAMPLES / "digits.npy")
    assert "bad.npy" in failure("run", DIGITS, "--inputs", "bad.npy")


@pytest.mark.parametrize(
    ("tensors", "words"),
    [
        ({"values": VALUES}, ["'counts' is missing", "values (float32[", "counts (int64["]),
        ({"value": VALUES, "counts": COUNTS}, ["'values' is missing", "'value' is not an input"]),
        ({"values": VALUES, "counts": COUNTS, "z": VALUES + 1}, ["'z' is not an input"]),
        ({"values": VALUES.double(), "counts": COUNTS}, ["'values'", "64"]),
        ({"values": torch.ones(2, 7), "counts": COUNTS}, ["'values'", "7"]),
        ({"values": torch.ones(4, 3), "counts": COUNTS}, ["'counts'", "4"]),
    ],
)
def test_a_wrong_input_is_named(masked, tensors, words):
    save_file(tensors, "in")
    message = failure("run", masked, "--inputs", "in", "--outputs", "out")
    assert all(word in message for word in words), message
    assert os.listdir() == ["in"]


@pytest.mark.parametrize(
    "arguments",
    [
        ["walk"],
        ["run"],
        ["run", DIGITS],
        [*RUN_DIGITS, "--random-inputs"],
        [*RUN_DIGITS, "--threads", "0"],
        [*RUN_DIGITS, "--outputs", ""],
        [*RUN_DIGITS, "--speed"],
        ["bench", DIGITS, "--shape", "images=2xx3"],
        ["bench", DIGITS, "--shape", "8"],
        ["inspect", DIGITS, "--ir=pretty"],
    ],
)
def test_a_wrong_call_exits_with_2(arguments):
    assert "--help" in failure(*arguments, exit_code=2)


def test_help_and_version():
    assert run_command("--version").stdout == f"geartrain {geartrain.__version__}\n"
    overview = run_command(exit_code=2).stderr
    for command in ("run", "check", "inspect", "bench", "plugins", "devices"):
        assert command in overview and "--json" in run_command(command, "--help").stdout


def test_common_options(tmp_path):
    assert "abacus" in failure(*RUN_DIGITS, "--device", "abacus")
    assert "config.json" in failure(*RUN_DIGITS, "--config", "config.json")
    (tmp_path / "config.json").write_text('{"max_plan": 1}')
    assert "max_plans" in failure(*RUN_DIGITS, "--config", "config.json")


def test_log_level():
    assert not run_command(*RUN_DIGITS, env={}).stderr
    assert "simplify" in run_command(*RUN_DIGITS, env={"GEARTRAIN_LOG": "debug"}).stderr


def test_check_lists_every_unsupported_operator():
    assert run_command("check", DIGITS).stdout.startswith(f"{DIGITS} can run.")

    class Unusual(torch.nn.Module):
        def forward(self, x):
            return torch.linalg.eigvals(x.diag()), torch.poisson(x)

    path = export_to_file(torch.nn.Sequential(Unusual()), (torch.ones(3),))
    printed = run_command("check", path, exit_code=1).stdout
    for word in ("eigvals", "poisson", "module  0", "command_line_test.py:"):
        assert word in printed
    assert report("check", path, exit_code=1)["ok"] is False
    assert "eigvals" in run_command("inspect", path).stdout


def test_inspect():
    printed = run_command("inspect", DIGITS).stdout
    for word in ("images", "exported at [8, 1, 20, 20]", "to 4096", "output_1", "conv2d"):
        assert word in printed
    assert report("inspect", DIGITS)["ops"]["conv"] == 2
    imported = run_command("inspect", "--ir", DIGITS).stdout
    assert imported.startswith("geartrain-ir 1") and "f32[8, 1, 20, 20]" not in imported
    assert "f32[8, 1, 20, 20]" in report("inspect", DIGITS, "--ir=optimized")["ir"]


def test_bench():
    got = report("bench", DIGITS, "--runs", 7, "--threads", 1, "--shape", "images=3x1x20x20")
    latency = got["latency"]
    assert (latency["runs"], got["threads"], got["inputs"][0]["shape"][0]) == (7, 1, 3)
    assert 0 < latency["min"] <= latency["p50"] <= latency["p90"] <= latency["max"]
    lost = [kernel["lost_seconds"] for kernel in got["kernels"]]
    assert lost == sorted(lost, reverse=True)
    assert got["ceilings"].pop("bfloat16_flops_per_second") >= 0
    assert len(got["ceilings"]) == 3 and min(got["ceilings"].values()) > 0
    assert sum(kernel["steps"] for kernel in got["kernels"]) == len(got["steps"])
    assert sum(kernel["flops"] for kernel in got["kernels"]) >= 3 * 2 * 9 * (8 * 400 + 128 * 100)
    printed = run_command("bench", DIGITS, "--seconds", 0.01, "--top", 2).stdout
    for word in ("p99", "GFLOP/s", "By kernel", "Farthest from the ceiling: 2 of"):
        assert word in printed


@pytest.mark.parametrize(
    "config, ceiling",
    [
        ({}, "flops_per_second"),
        ({"compute_dtype": "bfloat16"}, "bfloat16_flops_per_second"),
        ({"quantize": {"weights": "int8"}}, "int8_flops_per_second"),
    ],
)
def test_bench_judges_a_step_by_the_ceiling_of_its_type(config, ceiling, tmp_path):
    path = export_to_file(torch.nn.Linear(512, 512), (torch.ones(512, 512),))
    (tmp_path / "config.json").write_text(json.dumps(config))
    got = report("bench", path, "--runs", 3, "--config", tmp_path / "config.json")
    step, ceilings = max(got["steps"], key=lambda step: step["flops"]), got["ceilings"]
    computing = step["flops"] / (ceilings[ceiling] or ceilings["flops_per_second"])
    least = max(computing, step["bytes"] / ceilings["bytes_per_second"])
    assert step["lost_seconds"] == pytest.approx(max(0, step["seconds"] - least))


@pytest.mark.parametrize("queries", [1, 64])
def test_bench_credits_attention_only_with_the_keys_that_its_mask_shows(queries, tmp_path):
    heads, keys, shown, width = 2, 1024, 100, 16
    inputs = [torch.ones(1, heads, length, width) for length in (queries, keys, keys)]
    inputs.append(torch.arange(keys)[None] < shown)
    path = export_to_file(Function(torch.nn.functional.scaled_dot_product_attention), tuple(inputs))
    names = [spec["name"] for spec in report("inspect", path)["inputs"]]
    numpy.savez(tmp_path / "inputs", **dict(zip(names, inputs, strict=True)))
    steps = report("bench", path, "--runs", 2, "--inputs", tmp_path / "inputs.npz")["steps"]
    (step,) = (step for step in steps if "attention" in step["kernel"])
    assert step["flops"] == 4 * heads * queries * shown * width
    assert step["bytes"] == 4 * 2 * heads * (queries + shown) * width + keys


def test_bench_credits_experts_only_with_the_weights_that_are_read():
    class Experts(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.randn(8, 64, 64, dtype=torch.bfloat16))

        def forward(self, x):
            ends = torch.tensor([0, 2, 2, 2, 4, 4, 4, 4], dtype=torch.int32)
            return torch._grouped_mm(x, self.weight.mT, ends)

    path = export_to_file(Experts(), (torch.ones(4, 64, dtype=torch.bfloat16),))
    steps = report("bench", path, "--runs", 2)["steps"]
    (step,) = (step for step in steps if step["kernel"] == "grouped_matmul")
    assert step["flops"] == 2 * 4 * 64 * 64
    assert 2 <= step["bytes"] / (64 * 64 * 2) < 3


def test_the_fallback_back_end_is_pointed_out():
    rare = export_to_file(Function(torch.linalg.eigvalsh), (torch.ones(4, 4),))
    assert "fallback back end 'reference'" in run_command("bench", rare, "--runs", 1).stdout
    assert "fallback" in run_command("check", rare).stdout
    common = export_to_file(torch.nn.Linear(8, 8), (torch.ones(4, 8),))
    assert "fallback" not in run_command("bench", common, "--runs", 1).stdout


def test_plugins_and_devices(tmp_path):
    assert report("devices")["default"] == "cpu"
    assert "reference" in run_command("devices").stdout
    assert all(plugin["error"] is None for plugin in report("plugins")["plugins"])
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/manifest.textproto").write_text("name: [")
    printed = run_command("plugins", "--plugin-dir", tmp_path).stdout
    assert "pt2" in printed and "broken/manifest.textproto" in printed.partition("Unusable")[2]
