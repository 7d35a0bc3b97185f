"""The example plugins, each copied out of the tree and built with one command."""

import os
import shutil
import subprocess

import geartrain
import pytest
import torch
import torch.nn.functional as F
from helpers import (
    EXAMPLES,
    RELEASES,
    Function,
    assert_same,
    config_file,
    export_to_file,
    ir_file,
    report,
    run_command,
)
from torch import nn

DIGITS = EXAMPLES / "digits.pt2"
rand = torch.randn


def compile_library(sources, library, *options, include=None):
    compiler, standard = ("gcc", "c99") if sources[0].suffix == ".c" else ("g++", "c++17")
    include = include or run_command("plugins", "--include-dir").stdout.strip()
    flags = f"-std={standard} -shared -fPIC -Wall -Wextra -Werror -pedantic".split()
    subprocess.run(
        [
            os.environ["COMPILER_PREFIX"] + compiler,
            *flags,
            f"-I{include}",
            *sources,
            "-o",
            library,
            *options,
        ],
        check=True,
    )


@pytest.fixture(scope="module", params=[EXAMPLES, *RELEASES], ids=lambda path: path.name)
def plugins(request, tmp_path_factory):
    """Today's examples, and those of each release with that release's headers."""
    root = tmp_path_factory.mktemp("plugins")
    include = request.param / "include" if request.param in RELEASES else None
    for manifest in request.param.glob("plugins/*/manifest.textproto"):
        folder = shutil.copytree(manifest.parent, root / manifest.parent.name)
        compile_library(
            sorted(folder.glob("*.c*")), folder / f"lib{folder.name}.so", include=include
        )
    return root


todays_plugins = pytest.mark.parametrize("plugins", [EXAMPLES], indirect=True, ids=["examples"])
first_releases_plugins = pytest.mark.parametrize(
    "plugins", RELEASES[:1], indirect=True, ids=["0.1"]
)


def test_all_are_listed_with_their_options(plugins):
    listed = {
        plugin["name"]: plugin for plugin in report("plugins", "--plugin-dir", plugins)["plugins"]
    }
    assert [listed[folder.name]["error"] for folder in plugins.iterdir()] == [None] * 5
    assert listed["count_ops"]["options"][0]["default"] == 10
    assert "count_ops.top" in run_command("plugins", "--plugin-dir", plugins).stdout


def test_count_ops_reads_its_options_and_the_configuration(plugins):
    config = config_file({"tp_size": 2, "plugin_options": {"count_ops": {"top": 1}}})
    done = run_command("opt", DIGITS, "--plugin-dir", plugins / "count_ops", "--config", config)
    assert "count_ops: constant 7 (for cpu, tp_size 2)" in done.stderr
    assert 'metadata "count_ops.histogram" = "constant 7"' in done.stdout
    assert (
        run_command(
            "run", DIGITS, "--random-inputs", "--plugin-dir", plugins, "--disable-pass", "count_ops"
        ).stderr
        == ""
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count_ops": {"tops": 1}}, "count_ops: unknown option 'tops'; did you mean 'top'"),
        ({"count_ops": {"top": 1.5}}, "'top' must be of the type int"),
        ({"count_ops": {"top": [1, 2]}}, "takes one value"),
        ({"count_op": {}}, "no plugin named 'count_op'; did you mean 'count_ops'"),
        ({"count_ops": {"top": [{}]}}, "plugin_options.count_ops.top"),
    ],
)
def test_a_wrong_option_is_named(plugins, options, message):
    with pytest.raises(geartrain.Error, match=message):
        geartrain.load(DIGITS, plugin_dirs=[plugins], config={"plugin_options": options})


class Twice(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(128, 128), nn.Tanh(), nn.Linear(128, 128, bias=False))
        self.head = nn.Linear(128, 4)

    def forward(self, x):
        return self.head(self.body(self.body(x)))


each_export = pytest.mark.parametrize(
    ("strict", "decomposed"), [(False, False), (True, False), (False, True)]
)


def export_twice(path, strict=False, decomposed=False):
    module = Twice()
    program = torch.export.export(
        module, (rand(3, 2, 128),), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},), strict=strict
    )
    torch.export.save(program.run_decompositions() if decomposed else program, path)
    return module


@todays_plugins
@each_export
def test_bypass_takes_out_the_chosen_layers(plugins, strict, decomposed, tmp_path):
    module = export_twice(tmp_path / "model.pt2", strict, decomposed)

    def load(**options):
        config = {"plugin_options": {"bypass": options} if options else {}}
        return geartrain.load(
            tmp_path / "model.pt2", plugin_dirs=[plugins / "bypass"], config=config
        )

    x = rand(5, 2, 128)
    assert_same(load()(x), module(x))
    assert_same(load(modules="body.*")(x), module.head(x.tanh().tanh()))
    module.body[1] = nn.Identity()
    assert_same(load(source="torch.nn.modules.activation.Tanh")(x), module(x))
    with pytest.raises(geartrain.Error, match="module head.* one result of the same shape"):
        load(modules="head")
    with pytest.raises(geartrain.Error, match="modules matches no layer"):
        load(modules="tail")


@todays_plugins
def test_a_pass_that_was_packed_is_not_needed_or_run_again(plugins, tmp_path):
    module, packed = export_twice(tmp_path / "model.pt2"), tmp_path / "model.gt"
    folder = shutil.copytree(plugins / "bypass", tmp_path / "bypass")
    manifest = folder / "manifest.textproto"
    manifest.write_text(manifest.read_text().replace("opt_in: true", ""))
    config = {"plugin_options": {"bypass": {"modules": "body.*"}}}
    done = geartrain.pack(tmp_path / "model.pt2", packed, config=config, plugin_dirs=[folder])
    assert (done["applied_passes"], done["stored_keys"]) == (["bypass", "data_sizes"], {})
    x = rand(5, 2, 128)
    for folders in ([], [folder]):
        assert_same(geartrain.load(packed, plugin_dirs=folders)(x), module.head(x.tanh().tanh()))
    with pytest.raises(geartrain.Error, match="'bypass' ran when the file was packed"):
        geartrain.load(packed, config=config, plugin_dirs=[folder])


@first_releases_plugins
@each_export
def test_int8_linear_rewrites_the_chosen_layers(plugins, strict, decomposed, tmp_path):
    module = export_twice(tmp_path / "model.pt2", strict, decomposed)
    folders = [plugins / "int8_linear"]
    whole = geartrain.load(tmp_path / "model.pt2", plugin_dirs=folders).memory()["weights_bytes"]
    config = {
        "plugin_options": {"int8_linear": {"modules": "body.*"}},
        "shape_handling": [],
        "strict_gears": True,
    }
    model = geartrain.load(tmp_path / "model.pt2", plugin_dirs=folders, config=config)
    assert model.memory()["weights_bytes"] < whole / 3
    for layer in module.body[::2]:
        scale = layer.weight.data.abs().amax(1, keepdim=True) / 127
        layer.weight.data = (layer.weight.data / scale).round() * scale
    x = rand(5, 2, 128)
    assert_same(model(x), module(x), 1e-3)


@torch.library.custom_op("example::axpy", mutates_args=())
def axpy(x: torch.Tensor, y: torch.Tensor, alpha: float = 1.0) -> torch.Tensor:
    return alpha * x + y


axpy.register_fake(lambda x, y, alpha=1.0: torch.empty_like(x))


def test_a_custom_operator(plugins):
    def function(x):
        return axpy(axpy(x.exp(), x, 0.5), axpy(x, x, 3)).sum(0) + axpy(
            torch.ones(2), torch.ones(2)
        )

    path = export_to_file(
        Function(function), (rand(3, 2),), dynamic_shapes=(({0: torch.export.Dim.DYNAMIC},),)
    )
    with pytest.raises(geartrain.Error, match="no plugin defines the op 'example.axpy'"):
        geartrain.load(path)
    folder = plugins / "custom_op"
    x = rand(5, 2)
    for config in (None, {"shape_handling": [], "strict_gears": True}):
        assert_same(geartrain.load(path, plugin_dirs=[folder], config=config)(x), function(x))
    assert report("check", path, "--plugin-dir", folder)["fallback"] == []
    run_command("run", path, "--random-inputs", "--verify", "--plugin-dir", folder)
    for call, message in [
        ("(%x, %x) {beta = 1}", "no attribute 'beta'"),
        ("(%x, %i)", "two float32 tensors"),
        ("(%x)", "at least 2"),
    ]:
        with pytest.raises(geartrain.Error, match=message):
            geartrain.load(
                ir_file(
                    f"%x = input : f32[2] %i = input : i64[2] %y = example.axpy{call} output(%y)"
                ),
                plugin_dirs=[folder],
            )


def test_a_custom_operator_trains_only_with_a_gradient(plugins, tmp_path):
    path = ir_file("""%w = constant {name = "w", trainable = 1, data = [3]} : f32[1]
        %s = mul(%w, %w) %y = example.axpy(%s, %w) {alpha = 5} output(%y)""")
    loss, gradients = geartrain.Trainer(path, plugin_dirs=[plugins / "custom_op"]).gradients()
    assert (loss, gradients["w"].item()) == (48, 31)

    folder = shutil.copytree(plugins / "custom_op", tmp_path / "custom_op")
    source = (folder / "axpy.cc").read_text()
    start, end = source.index("  sdk::Status Gradient("), source.index("};\n\nGEARTRAIN_REGISTER")
    (folder / "axpy.cc").write_text(source[:start] + source[end:])
    compile_library([folder / "axpy.cc"], folder / "libcustom_op.so")
    with pytest.raises(geartrain.Error, match="example.axpy cannot be differentiated: its plugin"):
        geartrain.Trainer(path, plugin_dirs=[folder])


@torch.library.custom_op("example::softcap", mutates_args=())
def softcap(x: torch.Tensor, cap: float = 30.0) -> torch.Tensor:
    return cap * torch.tanh(x / cap)


softcap.register_fake(lambda x, cap=30.0: torch.empty_like(x))


@todays_plugins
def test_an_operator_with_only_a_decomposition(plugins):
    def function(x):
        capped = softcap(x * 40) + softcap(torch.ones(2), 2)
        return torch.cond(x.sum() > 0, lambda y: softcap(y, 0.5), lambda y: -y, (capped,))

    path = export_to_file(
        Function(function), (rand(3, 2),), dynamic_shapes=(({0: torch.export.Dim.DYNAMIC},),)
    )
    folder = plugins / "custom_op"
    model = geartrain.load(path, plugin_dirs=[folder])
    for x in (torch.rand(5, 2), -torch.rand(4, 2)):
        assert_same(model(x), function(x))
    assert report("check", path, "--plugin-dir", folder)["fallback"] == []
    run_command("run", path, "--random-inputs", "--verify", "--plugin-dir", folder)
    with pytest.raises(geartrain.Error, match="no back end can run example.softcap"):
        geartrain.load(path, plugin_dirs=[folder], config={"disabled_passes": ["decompose"]})(x)


@todays_plugins
def test_an_operator_trains_through_its_decomposition(plugins):
    class Loss(nn.Linear):
        def forward(self, x, capped=softcap):
            return capped(super().forward(x), 0.5).square().sum()

    module, x = Loss(3, 2), rand(4, 3)
    trainer = geartrain.Trainer(export_to_file(module, (x,)), plugin_dirs=[plugins / "custom_op"])
    module(x, lambda y, cap: cap * torch.tanh(y / cap)).backward()
    assert_same(trainer.gradients(x)[1]["weight"], module.weight.grad)


def test_a_small_back_end_leaves_the_rest_to_the_cpu(plugins):
    module = nn.Sequential(nn.Conv2d(2, 3, 3), nn.Tanh(), nn.Flatten(), nn.Linear(12, 2), nn.ReLU())
    x = rand(1, 2, 4, 4)
    path, folder = export_to_file(module, (x,)), plugins / "tiny_backend"
    assert_same(geartrain.load(path, device="tiny_backend", plugin_dirs=[folder])(x), module(x))
    chosen = "--device", "tiny_backend", "--plugin-dir", folder
    backends = [step["backend"] for step in report("bench", path, "--runs", 1, *chosen)["steps"]]
    assert (backends.count("tiny_backend"), set(backends)) == (1, {"tiny_backend", "cpu"})
    tested = report("selftest", *chosen, "--ops", "tanh,add")
    assert [(op["op"], op["passed"] > 0) for op in tested["ops"]] == [
        ("add", False),
        ("tanh", True),
    ]


def test_a_pass_in_c_runs_only_when_asked_for(plugins):
    x = rand(50) * 2
    path = export_to_file(Function(F.gelu), (x,))
    for enabled, form in [([], "none"), (["tanh_gelu"], "tanh")]:
        model = geartrain.load(
            path, plugin_dirs=[plugins / "tanh_gelu"], config={"enabled_passes": enabled}
        )
        assert_same(model(x), F.gelu(x, approximate=form), 1e-5)


def test_a_missing_dependency_is_named_and_stops_only_who_asks(tmp_path):
    folder = shutil.copytree(EXAMPLES / "plugins/tanh_gelu", tmp_path / "plugin")
    (tmp_path / "needed.c").write_text("int needed;\n")
    compile_library([tmp_path / "needed.c"], tmp_path / "libneeded.so")
    compile_library(
        [folder / "tanh_gelu.c"],
        folder / "libtanh_gelu.so",
        f"-L{tmp_path}",
        "-Wl,--no-as-needed",
        "-lneeded",
    )
    run_command("run", DIGITS, "--random-inputs", "--plugin-dir", folder)
    failed = run_command(
        "run",
        DIGITS,
        "--random-inputs",
        "--plugin-dir",
        folder,
        "--enable-pass",
        "tanh_gelu",
        exit_code=1,
    )
    for text in (failed.stderr, run_command("plugins", "--plugin-dir", folder).stdout):
        assert "plugin/manifest.textproto" in text
        assert "libneeded.so" in text


def test_the_working_directory_is_not_searched(plugins):
    assert (
        "count_ops"
        not in run_command("plugins", cwd=plugins, env={"GEARTRAIN_PLUGIN_PATH": ":"}).stdout
    )
