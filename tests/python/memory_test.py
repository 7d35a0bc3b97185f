"""Planned memory, its budget, and the profiles and traces."""

import json

import geartrain
import numpy
import pytest
import torch
from google.protobuf import descriptor_pb2, message_factory
from helpers import EXAMPLES, assert_same, config_file, export_to_file, ir_file, report, run_command
from torch import nn

DIGITS = EXAMPLES / "digits.pt2"
SCHEMA = {
    "MemoryProto": "*GraphMemProto graph_mem, uint64 total_mem",
    "GraphMemProto": "int64 graph_id, int64 static_mem, *NodeMemProto node_mems, "
    "*TensorMemProto tensor_mems, string fp_start, string bp_end",
    "NodeMemProto": "string node_name, uint64 node_id, *uint64 input_tensor_id, "
    "*uint64 output_tensor_id, *uint64 workspace_tensor_id",
    "TensorMemProto": "uint64 tensor_id, uint64 size, string type, uint64 life_start, "
    "uint64 life_end, string life_long",
}


def profile_class():
    """MindSpore's message, from its published fields rather than from our own schema file."""
    file = descriptor_pb2.FileDescriptorProto(
        name="profile.proto", package="mindspore.profiler", syntax="proto3"
    )
    for name, fields in SCHEMA.items():
        message = file.message_type.add(name=name)
        for tag, declaration in enumerate(fields.split(", "), 1):
            kind, field_name = declaration.lstrip("*").split()
            label = "LABEL_REPEATED" if declaration.startswith("*") else "LABEL_OPTIONAL"
            typed = (
                {"type": "TYPE_MESSAGE", "type_name": kind}
                if kind in SCHEMA
                else {"type": f"TYPE_{kind.upper()}"}
            )
            message.field.add(name=field_name, number=tag, label=label, **typed)
    return message_factory.GetMessages([file])["mindspore.profiler.MemoryProto"]


MemoryProto = profile_class()


def live_bytes(plan):
    return [step["live_bytes"] for step in plan["steps"]]


def read_back(graph, tmp_path):
    (tmp_path / "given.pb").write_bytes(MemoryProto(graph_mem=[graph]).SerializeToString())
    return report("memory", tmp_path / "given.pb")["plans"][0]


def tensor(size, start, end, life="LifeLongNone", **more):
    return {"size": size, "life_start": start, "life_end": end, "life_long": life, **more}


def test_a_mindspore_profile_is_read(tmp_path):
    tensors = [tensor(512, 0, 1), tensor(1024, 1, 2), tensor(512, 2, 2, "LifeLongGraphEnd")]
    nodes = [{"node_name": "Same", "node_id": i} for i in range(4)]
    plan = read_back({"static_mem": 1024, "node_mems": nodes, "tensor_mems": tensors}, tmp_path)
    assert (live_bytes(plan), plan["peak"]["bytes"]) == ([1536, 2560, 2560, 1536], 2560)
    assert (
        "2560 bytes at step 1 of 4"
        in run_command("memory", tmp_path / "given.pb", "--html", tmp_path / "page.html").stdout
    )


def test_odd_lifetimes_and_large_sizes(tmp_path):
    tensors = [
        tensor(1, 2, 2**63),
        tensor(10, 3, 1, "LifeLongGraphStart"),
        tensor(100, 9, 9, "LifeLongGraphAll"),
        tensor(1000, 2, 1),
        tensor(1000, 0, 1, ""),
    ]
    nodes = [{"node_id": i, "output_tensor_id": [77]} for i in (3, 0, 2, 1)]
    plan = read_back({"static_mem": 2**33, "node_mems": nodes, "tensor_mems": tensors}, tmp_path)
    assert ([live - 2**33 for live in live_bytes(plan)], plan["uncounted_tensors"]) == (
        [110, 110, 101, 101],
        2,
    )
    for damaged in (b"", b"text", (tmp_path / "given.pb").read_bytes()[:-3]):
        (tmp_path / "bad.pb").write_bytes(damaged)
        assert (
            "bad.pb: this is not a memory profile"
            in run_command("memory", tmp_path / "bad.pb", exit_code=1).stderr
        )


def test_our_profile_has_a_graph_for_each_gear_and_reads_back(tmp_path):
    config = config_file({"shape_handling": [{"type": "BATCHSIZE", "gears": [2, 64]}]})
    plans = report("memory", DIGITS, "--config", config, "--profile", tmp_path / "new")["plans"]
    assert [plan["label"] for plan in plans] == ["images[2, 1, 20, 20]", "images[64, 1, 20, 20]"]
    path = tmp_path / "new/memory_usage_0.pb"
    message = MemoryProto.FromString(path.read_bytes())
    assert ([graph.graph_id for graph in message.graph_mem], message.total_mem > 0) == (
        [0, 1],
        True,
    )
    for graph, plan, again in zip(
        message.graph_mem, plans, report("memory", path)["plans"], strict=True
    ):
        assert graph.static_mem == plan["weights_bytes"]
        assert (live_bytes(again), again["lower_bound_bytes"]) == (
            live_bytes(plan),
            plan["lower_bound_bytes"],
        )
        assert len({node.node_name for node in graph.node_mems}) == len(graph.node_mems)
        assert {t.type for t in graph.tensor_mems} >= {"Common", "Workspace", "GraphOutput"}
        for node in graph.node_mems:
            assert {graph.tensor_mems[i].type for i in node.workspace_tensor_id} <= {"Workspace"}
            assert all(
                graph.tensor_mems[i].life_start <= node.node_id <= graph.tensor_mems[i].life_end
                for i in [*node.input_tensor_id, *node.output_tensor_id]
            )
    (chosen,) = report("memory", DIGITS, "--config", config, "--shape", "images=5x1x20x20")["plans"]
    assert chosen == plans[1]


def test_the_report_is_what_a_loaded_model_holds():
    path = export_to_file(
        nn.Sequential(nn.Linear(64, 512), nn.GELU(), nn.Linear(512, 16)), (torch.ones(32, 64),)
    )
    (plan,) = report("memory", path)["plans"]
    memory = geartrain.load(path).memory()
    for key in ("weights_bytes", "arena_bytes", "lower_bound_bytes"):
        assert memory[key] == plan[key]
    assert plan["peak"]["categories"]["activations"] == 32 * 512 * 4
    tight = geartrain.load(path, config={"memory_budget": plan["total_bytes"]})
    assert tight(torch.ones(32, 64)).shape == (32, 16)
    with pytest.raises(
        geartrain.Error,
        match=r"(?s)memory_budget.*65536 bytes: f32\[32, 512\] of linear in module 0.*0.weight",
    ):
        geartrain.load(path, config={"memory_budget": plan["total_bytes"] - 1})


def test_elementwise_steps_reuse_a_dead_operand_and_no_live_one():
    start = "%x = input : f32[1024] %a = exp(%x) %b = tanh(%a) %c = neg(%b) "
    config = {"disabled_passes": ["fusion"], "poison_memory": True}
    x = numpy.linspace(-1, 1, 1024, dtype=numpy.float32)
    for end, buffers, extra in [("%y = abs(%c)", 1, 0), ("%y = sub(%a, %c)", 2, numpy.exp(x))]:
        model = geartrain.load(ir_file(f"{start}{end} output(%y)"), config=config)
        numpy.testing.assert_allclose(model(x), numpy.tanh(numpy.exp(x)) + extra, 1e-5)
        assert model.memory()["arena_bytes"] == buffers * 4096


@pytest.mark.parametrize("entries", [1, 70, 1000])
def test_a_tied_embedding_is_held_once(entries):
    module = nn.Sequential(nn.Embedding(entries, 48), nn.Linear(48, entries, bias=False))
    module[1].weight = module[0].weight
    ids = torch.arange(entries).flip(0)
    model = geartrain.load(export_to_file(module, (ids,)))
    assert_same(model(ids), module(ids))
    # A panel is up to 32 columns wide.
    assert model.memory()["weights_bytes"] < (entries + 32) * 48 * 4


def test_resident_memory_is_flat_over_many_calls():
    def resident():
        with open("/proc/self/statm") as pages:
            return int(pages.read().split()[1])

    model = geartrain.load(
        ir_file(
            "symbol b in [1, 99] %x = input : f32[b, 8] %y = softmax(%x) {axis = 0} output(%y)"
        ),
        config={"shape_handling": []},
    )
    inputs = [numpy.ones((rows, 8), numpy.float32) for rows in range(1, 21)]
    sizes = []
    for rounds in (100, 5000):
        for x in inputs * rounds:
            model(x)
        sizes.append(resident())
    assert sizes[1] - sizes[0] < 256


def test_a_trace_has_a_row_for_each_thread(tmp_path):
    path = export_to_file(
        nn.Sequential(*(nn.Linear(512, 512) for _ in range(8))), (torch.ones(512, 512),)
    )
    run_command("bench", path, "--threads", 2, "--runs", 1, "--trace", tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    rows = {
        event["args"]["name"]: event["tid"] for event in events if event["name"] == "thread_name"
    }
    assert set(rows) == {"caller", "worker 1"}
    steps = [
        event for event in events if event["name"] == "matmul" and event["tid"] == rows["caller"]
    ]
    assert [step["args"]["module"] for step in steps] == [str(i) for i in range(8)] * 3
    assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in zip(steps, steps[1:], strict=False))
