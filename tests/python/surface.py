"""Lists the public names of the installed geartrain, one a line. Run it to store a release's."""

import inspect
import os
import re
import subprocess
from collections.abc import Iterator

import geartrain
from helpers import EXAMPLES, INSTALLATION, report, run_command

ROOT = EXAMPLES.parent


def symbols() -> Iterator[str]:
    nm = os.environ.get("COMPILER_PREFIX", "") + "nm"
    command = [nm, "--dynamic", "--defined-only", INSTALLATION / "lib/libgeartrain.so"]
    for line in subprocess.check_output(command, text=True).splitlines():
        yield f"symbol {line.split()[-1]}"


def commands() -> Iterator[str]:
    listing = run_command("--help").stdout.partition("SUBCOMMANDS:")[2]
    for name in re.findall(r"^  (\w+) ", listing, re.MULTILINE):
        for flag in re.findall(r"--[\w-]+", run_command(name, "--help").stdout):
            yield f"command {name} {flag}"


def python(owner: object, prefix: str, names: list[str]) -> Iterator[str]:
    for name in names:
        member, path = getattr(owner, name), f"{prefix}.{name}"
        yield f"python {path}"
        function = member.__init__ if inspect.isclass(member) else member
        if inspect.isfunction(function):
            for place, parameter in enumerate(inspect.signature(function).parameters):
                yield f"python {path} {place} {parameter}"
        if inspect.isclass(member):
            inherited = {*dir(Exception), *dir(tuple)}
            public = [n for n in dir(member) if not n.startswith("_") and n not in inherited]
            yield from python(member, path, public)


def declared(keys: list[dict], message: str) -> Iterator[str]:
    for key in keys:
        yield f"key {message}.{key['name']}"
        # An object goes by the last word of its key, and one inside it by that too.
        inner = key["name"].split("_")[-1].title() if message == "Config" else message
        yield from declared(key.get("keys", []), inner)


def keys() -> Iterator[str]:
    for schema in (*ROOT.glob("api/*/*.proto"), *ROOT.glob("core/*/*.proto")):
        for message, body in re.findall(r"(?ms)^message (\w+) \{(.*?)^\}", schema.read_text()):
            for field in re.findall(r"(?m)^ +(?:\S.* )?(\w+) = \d+(?:;| \[)", body):
                yield f"key {message}.{field}"
    for plugin in report("plugins")["plugins"]:
        yield from declared(plugin["keys"], "Config")


def names() -> set[str]:
    return {*symbols(), *commands(), *python(geartrain, "geartrain", geartrain.__all__), *keys()}


if __name__ == "__main__":
    print(*sorted(names()), sep="\n")
