"""Geared equals exact, on random graphs and sizes. GEARTRAIN_SEEDS=N tries more graphs."""

import os

import geartrain
import numpy
from helpers import ir_file
from random_graph import RandomGraph

NAN = float("nan")


def test_geared_equals_exact():
    split = 0
    for seed in range(int(os.environ.get("GEARTRAIN_SEEDS", 400))):
        graph = RandomGraph(seed)
        path = ir_file(graph.ir)
        axis = graph.input_shape.index("b")
        rules = [
            {
                "type": "BATCHSIZE",
                "dimensions": axis,
                "indices": [0],
                "gears": [2, 5],
                "value": NAN,
            },
            {"type": "SYMBOL", "symbol": "s", "gears": [4, 9], "value": [NAN, 1e30, 0][seed % 3]},
        ]
        geared = geartrain.load(path, config={"shape_handling": rules, "poison_memory": True})
        exact = geartrain.load(path, device="reference", config={"disabled_passes": ["simplify"]})
        random = numpy.random.default_rng(seed)
        for b, s in [
            *zip(random.integers(1, 6, 3), random.integers(1, 10, 3), strict=True),
            (12, 3),
        ]:
            assert geared.stats()["exact_calls"] == 0, f"seed {seed}\n{graph.ir}"
            shape = [{"b": b, "s": s}.get(size) or int(size) for size in graph.input_shape]
            x = random.standard_normal(shape, numpy.float32)
            for got, want in zip(geared(x), exact(x), strict=True):
                context = f"seed {seed}, b = {b}, s = {s}\n{graph.ir}"
                numpy.testing.assert_allclose(got, want, 1e-3, 1e-4, err_msg=context, strict=True)
        split += geared.stats()["exact_calls"] == 0
    assert split > seed / 4
