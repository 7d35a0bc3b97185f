"""How long a new process takes to give a language model's first token.

    python tools/benchmarks/first_token.py MODEL [--tokens 5] [--runs 9]

MODEL takes `input_ids` of [1, length] and `cache_position` of [length], as transformers exports it.
The clock starts before the process does. The file is read once beforehand, so that it is in the
system's cache.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import geartrain
import numpy

# All processes share the monotonic clock.
CHILD = """
import sys, time
import geartrain, numpy
imported = time.monotonic()
model = geartrain.load(sys.argv[1], device="cpu")
loaded = time.monotonic()
places = numpy.arange(int(sys.argv[2]))
model(places[None] + 1, places).argmax()
print([imported, loaded, time.monotonic()])
"""


def with_command(model: Path, inputs: Path) -> float:
    """Includes printing the result, and the end of the process."""
    program = Path(geartrain.__file__).parent / "bin/geartrain"
    command = [str(program), "run", str(model), "--device", "cpu", "--inputs", str(inputs)]
    start = time.monotonic()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - start


def with_python(model: Path, tokens: int) -> dict[str, float]:
    start = time.monotonic()
    printed = subprocess.check_output([sys.executable, "-c", CHILD, str(model), str(tokens)])
    imported, loaded, answered = json.loads(printed)
    return {
        "Python, in all": answered - start,
        "  its start and imports": imported - start,
        "  load": loaded - imported,
        "  first call": answered - loaded,
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("--tokens", type=int, default=5, help="the length of the prompt")
    parser.add_argument("--runs", type=int, default=9)
    options = parser.parse_args()
    print(f"{options.model}: {len(options.model.read_bytes()) / 1e6:.1f} MB")
    with tempfile.TemporaryDirectory() as scratch:
        inputs, places = Path(scratch) / "prompt.npz", numpy.arange(options.tokens)
        numpy.savez(inputs, input_ids=places[None] + 1, cache_position=places)
        runs = [
            {"geartrain run": with_command(options.model, inputs)}
            | with_python(options.model, options.tokens)
            for _ in range(options.runs)
        ]
    for name in runs[0]:
        seconds = [run[name] for run in runs]
        every = " ".join(f"{taken:.3f}" for taken in seconds)
        print(f"{name:24} median {statistics.median(seconds):.3f} s of {every}")


if __name__ == "__main__":
    main()
