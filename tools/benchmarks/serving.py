"""What a server meets: tokens, long contexts, new lengths and many callers.

    python tools/benchmarks/serving.py decoder MODEL [--weights int8|int4]
    python tools/benchmarks/serving.py encoder MODEL

A decoder takes `input_ids` of [1, length] and `cache_position` of [length], and has a cache for
over 2,000 tokens. An encoder takes `input_ids` and `attention_mask`, as examples/export_minilm.py
exports it. What is compared takes turns, and each figure is a median.
"""

import argparse
import functools
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import geartrain
import numpy

CALLERS = 8
PIECE = 100
CONTEXTS = (100, 2000)
SENTENCE_LENGTHS = range(6, 22, 2)


def seconds_of(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def take_turns(jobs: Mapping[Any, Callable[[], object]], turns: int) -> dict[Any, float]:
    rounds = [{name: seconds_of(job) for name, job in jobs.items()} for _ in range(turns + 1)]
    return {name: statistics.median(times[name] for times in rounds[1:]) for name in jobs}


def tokens_at(start: int, count: int) -> tuple[Any, Any]:
    places = numpy.arange(start, start + count)
    return places[None] * 7 % 1000, places


def bench(model: Path, config: dict[str, Any]) -> Any:
    """The report of `geartrain bench` for one token."""
    with tempfile.TemporaryDirectory() as scratch:
        inputs, keys = Path(scratch) / "token.npz", Path(scratch) / "config.json"
        ids, places = tokens_at(CONTEXTS[0], 1)
        numpy.savez(inputs, input_ids=ids, cache_position=places)
        keys.write_text(json.dumps(config))
        program = Path(geartrain.__file__).parent / "bin/geartrain"
        options = ["--device", "cpu", "--config", str(keys), "--inputs", str(inputs), "--json"]
        return json.loads(subprocess.check_output([str(program), "bench", str(model), *options]))


def measure_decoder(path: Path, weights: str | None) -> None:
    config: dict[str, Any] = {"compute_dtype": "auto"}
    if weights:
        config["quantize"] = {"weights": weights}
    model = geartrain.load(path, device="cpu", config=config)
    sessions = {context: model.session() for context in CONTEXTS}
    for context, session in sessions.items():
        for start in range(0, context, PIECE):
            session(*tokens_at(start, PIECE))
    others = [(sessions[CONTEXTS[0]].copy(), tokens_at(CONTEXTS[0], 1)) for _ in range(CALLERS)]
    jobs: dict[Any, Callable[[], object]] = {
        context: functools.partial(session, *tokens_at(context, 1))
        for context, session in sessions.items()
    }
    seconds = take_turns({**jobs, "together": functools.partial(model.call_many, others)}, 60)
    short, long = (seconds[context] for context in CONTEXTS)
    print(f"a token at {CONTEXTS[0]}: {short * 1e3:.2f} ms")
    print(f"a token at {CONTEXTS[1]}: {long * 1e3:.2f} ms, which is {short / long:.0%} of the rate")
    print(f"{CALLERS} tokens together: {seconds['together'] * 1e3:.2f} ms")

    report = bench(path, config)
    products = [step for step in report["steps"] if step["kernel"].endswith("matmul")]
    read = sum(step["bytes"] for step in products)
    ceiling = report["ceilings"]["bytes_per_second"]
    in_products = read / sum(step["seconds"] for step in products) / ceiling
    print(
        f"it reads {read / 1e6:.0f} MB of weights at {in_products:.0%} of {ceiling / 1e9:.1f} GB/s "
        f"in its products, and {read / short / ceiling:.0%} over the whole token"
    )

    prompts = [functools.partial(model, *tokens_at(0, count)) for count in range(2, 26)]
    waits = [seconds_of(prompt) - seconds_of(prompt) for prompt in prompts]
    print("a new length waits, in ms:", " ".join(f"{wait * 1e3:.0f}" for wait in waits))


def measure_encoder(path: Path) -> None:
    model = geartrain.load(path, device="cpu")
    sentences = [
        (tokens_at(0, length)[0], numpy.ones((1, length), numpy.int64))
        for length in SENTENCE_LENGTHS
    ]

    def send(caller: int) -> None:
        for i in range(4 * len(sentences)):
            model(*sentences[(caller + i) % len(sentences)])

    with ThreadPoolExecutor(CALLERS) as pool:
        jobs = {
            1: lambda: list(map(send, range(CALLERS))),
            CALLERS: lambda: list(pool.map(send, range(CALLERS))),
        }
        seconds = take_turns(jobs, 5)
    for threads, taken in seconds.items():
        print(f"{threads} threads: {CALLERS * 4 * len(sentences) / taken:.0f} sentences a second")
    print(f"{seconds[1] / seconds[CALLERS]:.2f} times the throughput")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("kind", choices=["decoder", "encoder"])
    parser.add_argument("model", type=Path)
    parser.add_argument("--weights", choices=["int8", "int4"], help="quantize a decoder")
    options = parser.parse_args()
    if options.kind == "decoder":
        measure_decoder(options.model, options.weights)
    else:
        measure_encoder(options.model)


if __name__ == "__main__":
    main()
