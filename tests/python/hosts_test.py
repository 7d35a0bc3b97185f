"""Sixteen ranks on four hosts, which are network namespaces with TCP between them."""

import contextlib
import os
import subprocess
import time

import pytest
import ranks
from layouts import assert_layouts_train
from training import language_model, tokens

HOSTS, RANKS_EACH = 4, 4
OVER_TCP = {
    "MPIR_CVAR_NOLOCAL": "1",
    "MPIR_CVAR_CH4_NETMOD": "ucx",
    "UCX_TLS": "tcp,self",
    "UCX_NET_DEVICES": "link",
}


def ip(*words):
    return subprocess.run(["ip", *words], check=True, capture_output=True, text=True).stdout


@pytest.fixture
def hosts():
    switch, *names = (f"geartrain-{os.getpid()}-{number}" for number in range(HOSTS + 1))
    with contextlib.ExitStack() as stack:
        for name in (switch, *names):
            ip("netns", "add", name)
            stack.callback(ip, "netns", "delete", name)
        ip("-n", switch, "link", "add", "name", "hub", "up", "type", "bridge")
        for number, host in enumerate(names, 1):
            port = "name", f"port{number}", "netns", switch
            ip("link", "add", "name", "link", "netns", host, "type", "veth", "peer", *port)
            ip("-n", switch, "link", "set", "dev", f"port{number}", "master", "hub", "up")
            ip("-n", host, "address", "add", f"192.0.2.{number}/24", "dev", "link")
            for device in ("link", "lo"):
                ip("-n", host, "link", "set", "dev", device, "up")
        time.sleep(2)  # Until the links are reported as running.
        yield names


def test_three_kinds_of_splitting_at_once(hosts, monkeypatch):
    def launch(count, *command):
        assert count == HOSTS * RANKS_EACH
        words = ["mpiexec"]
        for host in hosts:
            words += ["-n", str(RANKS_EACH), "ip", "netns", "exec", host, *map(str, command), ":"]
        return subprocess.run(words[:-1], capture_output=True, text=True, env=os.environ | OVER_TCP)

    monkeypatch.setattr(ranks, "launch", launch)
    module, batches = language_model(layers=4), [tokens(8, 8) for _ in range(3)]
    configs = [
        {"pp_size": 2, "tp_size": 2, "microbatches": 2},
        {"pp_size": 2, "cp_size": 2, "tp_size": 2, "microbatches": 4},
    ]
    assert_layouts_train(HOSTS * RANKS_EACH, [(module, batches, config) for config in configs])
    for host in hosts:
        sent = ip("netns", "exec", host, "cat", "/sys/class/net/link/statistics/tx_bytes")
        assert int(sent) > 100_000
