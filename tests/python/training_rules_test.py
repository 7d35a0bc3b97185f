"""Every gradient rule against central differences, in float64."""

import re

import geartrain
import numpy
import pytest
from helpers import ir_file, report


def normal(*shape):
    return lambda random: random.standard_normal(shape)


def between(low, high, *shape):
    return lambda random: random.uniform(low, high, shape or (2, 3))


def definite(random):
    a = random.standard_normal((2, 3, 3))
    return a @ a.transpose(0, 2, 1) + numpy.eye(3)


def with_zeros(random):
    return random.uniform(0.5, 2, (3, 4)) * [[1, 1, 1, 1], [1, 0, 1, 1], [0, 1, 0, 1]]


ANY, ROW, POSITIVE = normal(2, 3), normal(3), between(0.5, 2)
INDICES = "%i = constant {data = [2, 0, -1, 2]} : i64[4] "
DISTINCT = "%i = constant {data = [2, 0]} : i64[2] "
PAIRS = "%i = constant {data = [1, 0]} : i64[2, 1] %j = constant {data = [2, 2, 0]} : i64[3] "
SYMMETRIC = "%t = transpose(%a) {permutation = [0, 2, 1]} %s = add(%a, %t) "
WINDOWS = """window = [1, 3, 2], strides = [1, 2, 1], dilations = [1, 1, 2],
    low = [0, 1, 0], high = [0, 0, 1]"""
PLAIN = "strides = [1, 1], dilations = [1, 1], input_dilations = [1, 1]"
HEADS = [normal(2, 4, 3, 2), normal(2, 2, 5, 2), normal(2, 2, 5, 3)]
KEEP = "%m = constant {data = [1, 0, 1, 1, 0, 0, 0, 0, 0, 0, 0, 1, 1, 0, 1]} : bool[1, 1, 3, 5] "
SEEDS = "%s = constant {data = [5, 6, 7, 8, 9, 10]} : i64[2, 1, 3, 1] "
BRANCHES = """{
    if_true = {%u = input : f64[2, 3] %v = input : f64[3] %w = mul(%u, %v) output(%w)},
    if_false = {%u = input : f64[2, 3] %v = input : f64[3] %w = sin(%u) output(%w)}}"""

# IR that makes %y from the weights %a, %b, ..., and how to draw those.
CASES = [
    *[
        (f"%y = {op}(%a)", [between(-4, 4, 3, 5)])
        for op in "neg abs sign exp expm1 sin cos tanh erf sigmoid floor ceil trunc round".split()
        + "gelu silu hardsigmoid hardswish".split()
    ],
    ("%y = gelu(%a) {tanh = 1}", [ANY]),
    ("%y = tan(%a)", [between(-1, 1)]),
    *[(f"%y = {op}(%a)", [POSITIVE]) for op in ["log", "log1p", "log2", "log10", "sqrt", "rsqrt"]],
    *[
        (f"%y = {op}(%a, %b)", [normal(2, 1, 3), normal(4, 1)])
        for op in ["add", "sub", "mul", "max", "min", "atan2"]
    ],
    ("%y = mul(%a, %a)", [ANY]),
    ("%q, %r = fft(%a, %b) %y = mul(%q, %r)", [ANY, ANY]),
    *[("%q, %r = rfft(%a) %y = mul(%q, %r)", [normal(2, n)]) for n in (5, 6)],
    *[(f"%y = irfft(%a, %b) {{length = {n}}}", [ANY, ANY]) for n in (4, 5)],
    *[
        (
            "%e = constant {data = [1, 1, 4]} : i64[3] "
            f"%y = grouped_matmul(%a, %b, %e) {{transpose_b = {turned}}}",
            [normal(5, 2), normal(6, 2)],
        )
        for turned in (0, 1)
    ],
    (
        """%n = size {value = 2} %q, %r = scan_loop(%n, %a, %b) {
        length = 2, carried = 1, sliced = 1,
        body = {%u = input : f64[3] %v = input : f64[3] %w = mul(%u, %v) output(%w) output(%u)}}
        %y = mul(%q, %r)""",
        [ROW, ANY],
    ),
    *[(f"%y = {op}(%a, %b)", [POSITIVE, between(0.3, 1, 3)]) for op in ["div", "rem", "pow"]],
    ("%c = lt(%a, %b) %y = select(%c, %a, %b)", [ANY, ROW]),
    ("%y = convert(%a) {dtype = f64}", [ANY]),
    ("%e = exp(%a) %y = detach(%e, %e)", [ANY]),
    *[
        (f'%y = special(%a) {{kind = "{kind}"}}', [between(0.1, 0.9)])
        for kind in "lgamma digamma erfc erfcx erfinv ndtri i0 i0e i1 i1e".split()
    ],
    *[
        (
            f'%k = constant {{data = [2.5]}} : f64[] %y = special(%k, %a) {{kind = "{kind}"}}',
            [POSITIVE],
        )
        for kind in ["zeta", "igamma", "igammac"]
    ],
    ('%y = special(%a, %b) {kind = "nextafter"}', [ANY, ROW]),
    ("%y = reshape(%a) {shape = [3, 2]}", [ANY]),
    ("%y = transpose(%a) {permutation = [2, 0, 1]}", [normal(2, 3, 4)]),
    ("%y = broadcast(%a) {shape = [2, 3, 4]}", [normal(3, 1)]),
    ("%y = reverse(%a) {axes = [1]}", [ANY]),
    (
        "%p = slice(%a) {starts = [0, 1], shape = [2, 2], steps = [1, 2]} "
        "%q = slice(%a) {starts = [1, 2], shape = [2, 2], steps = [1, 1]} %y = mul(%p, %q)",
        [normal(3, 5)],
    ),
    (
        "%p = slice(%a) {starts = [0, 2], shape = [3, 2], steps = [1, 1]} "
        "%q = slice(%a) {starts = [0, 0], shape = [3, 2], steps = [1, 1]} %y = atan2(%p, %q)",
        [normal(3, 4)],
    ),
    ("%y = update_slice(%a, %b) {starts = [1, 0], steps = [1, 2]}", [normal(3, 5), ANY]),
    ("%y = concat(%a, %b, %a) {axis = 1}", [ANY, normal(2, 1)]),
    ("%y = pad(%a, %b) {low = [1, 0], high = [0, 2]}", [ANY, normal()]),
    (INDICES + "%y = gather(%a, %i) {axis = 1, wrap = 1}", [normal(2, 3, 2)]),
    (PAIRS + "%y = gather(%a, %i, %j) {axis = 0}", [ANY]),
    (PAIRS + "%y = scatter(%a, %b, %i, %j) {axis = 0}", [normal(2, 3, 2), normal(2, 3, 2)]),
    *[
        (INDICES + f'%y = scatter(%a, %b, %i) {{axis = 1, wrap = 1, kind = "{kind}"}}', makers)
        for kind in ["replace", "sum", "product", "max", "min"]
        for makers in [[ANY, normal(2, 4)]] + [[normal(3, 3), with_zeros]] * (kind == "product")
    ],
    *[
        (f'%y = reduce(%a) {{kind = "{kind}", axes = [0, 2]}}', [normal(2, 3, 4)])
        for kind in ["sum", "mean", "product", "max", "min"]
    ],
    ('%y = reduce(%a) {kind = "product", axes = [1]}', [with_zeros]),
    *[
        (f'%y = scan(%a) {{kind = "{kind}", axis = 1}}', [normal(2, 4, 2)])
        for kind in ["sum", "product", "max", "min"]
    ],
    ('%y = scan(%a) {kind = "product", axis = 1}', [with_zeros]),
    ("%y, %i = sort(%a) {axis = 1, descending = 1}", [normal(2, 4, 2)]),
    *[
        (f'%y = window_reduce(%a) {{kind = "{kind}", {WINDOWS}}}', [normal(2, 7, 4)])
        for kind in ["sum", "max"]
    ],
    *[
        (f"%y = matmul(%a, %b) {{transpose_a = {ta}, transpose_b = {tb}}}", [normal(2, 3, 3), b])
        for ta in (0, 1)
        for tb in (0, 1)
        for b in (normal(3, 3), normal(4, 1, 3, 3))
    ],
    (
        f"%y = conv(%a, %b) {{{PLAIN}, low = [1, 0], high = [-1, 2], groups = 2}}",
        [normal(2, 4, 4, 3), normal(6, 2, 2, 3)],
    ),
    (
        "%y = conv(%a, %b) {strides = [2, 3], dilations = [2, 1], input_dilations = [1, 2], "
        "low = [1, -1], high = [0, 2], channels_last = 1}",
        [normal(1, 7, 4, 2), normal(3, 2, 2, 3)],
    ),
    *[(f"%y = softmax(%a) {{axis = 1, log = {log}}}", [normal(2, 3, 2)]) for log in (0, 1)],
    (PAIRS + "%l = softmax(%a) {axis = 1, log = 1} %y = gather(%l, %i, %j) {axis = 0}", [ANY]),
    (
        PAIRS + "%l = softmax(%a) {axis = 1, log = 1} %g = gather(%l, %i, %j) {axis = 0} "
        "%y = mul(%g, %l)",
        [ANY],
    ),
    (DISTINCT + "%l = softmax(%a) {axis = 0, log = 1} %y = gather(%l, %i) {axis = 1}", [ANY]),
    ("%y = layer_norm(%a, %b, %c) {epsilon = 0.1}", [normal(2, 2, 3), ROW, ROW]),
    ("%y = rms_norm(%a, %b) {epsilon = 0.1}", [ANY, ROW]),
    ("%y = attention(%a, %b, %c) {scale = 0.7, causal = 1}", HEADS),
    (KEEP + "%y = attention(%a, %b, %c, %m) {scale = 0.7}", HEADS),
    ("%y = attention(%a, %b, %c, %d) {scale = 0.7}", [*HEADS, normal(1, 4, 3, 5)]),
    (SEEDS + KEEP + "%y = dropout_attention(%a, %b, %c, %s, %m) {scale = 1, dropout = 0.3}", HEADS),
    (
        SEEDS + "%y = dropout_attention(%a, %b, %c, %s, %d) {scale = 1, dropout = 0.3}",
        [*HEADS, normal(1, 1, 3, 5)],
    ),
    *[
        (f"%y = triangular_solve(%a, %b) {{upper = {u}, unit = {n}}}", [definite, normal(2, 3, 2)])
        for u in (0, 1)
        for n in (0, 1)
    ],
    (SYMMETRIC + "%y = cholesky(%s)", [definite]),
    (SYMMETRIC + "%y, %v = eigh(%s)", [definite]),
    (SYMMETRIC + "%w, %v = eigh(%s) %y = mul(%v, %v)", [definite]),
    ("%u, %y, %v = svd(%a)", [normal(2, 3, 3)]),
    ("%u, %s, %v = svd(%a) %y = mul(%u, %v)", [normal(2, 3, 3)]),
    ("%y = matrix_exp(%a)", [normal(2, 3, 3)]),
    ("%i = constant {data = [2, 2]} : i64[2] %y = swap_rows(%a, %i)", [normal(3, 2)]),
    *[
        (text, [normal(*shape)])
        for shape in [(2, 3, 3), (4, 2), (2, 4)]
        for text in ["%y, %p = lu(%a)", "%y, %s = qr(%a)", "%r, %y = qr(%a)"]
    ],
    *[
        (f"%y = reflect(%a, %b, %c) {{inverse = {i}}}", [normal(4, 3), normal(2), normal(4, 2)])
        for i in (0, 1)
    ],
    *[
        (f"%p = constant {{data = [{p}]}} : bool[] %y = case(%p, %a, %b) {BRANCHES}", [ANY, ROW])
        for p in (0, 1)
    ],
]

# Those that give no float or take none, those that only a backward pass has, and the two that are
# refused.
WITHOUT_RULE = """quantized_matmul quantized_conv top_k blend plain_attention
    eq ne lt le not and or xor shift_left shift_right random arg_reduce iota size
    assert filter_gradient window_scatter attention_gradient loop fusion
    gcd within_room grouped_quantized_matmul grouped_outer"""


def weights_text(weights):
    return "".join(
        f'%{name} = constant {{name = "{name}", trainable = 1, data = {value.ravel().tolist()}}} '
        f": f64{list(value.shape)}\n"
        for name, value in weights.items()
    )


def trainer_for(text, weights, random, **options):
    """Its loss is a random mixture of the elements of %y."""
    body = weights_text(weights) + text
    shape = geartrain.load(ir_file(body + " output(%y)"), device="reference")().shape
    mixture = random.standard_normal(shape)
    loss = f"""
        %mixture = constant {{data = {mixture.ravel().tolist()}}} : f64{list(shape)}
        %terms = mul(%y, %mixture)
        %loss = reduce(%terms) {{kind = "sum", axes = {list(range(len(shape)))}}}
        output(%loss)"""
    return geartrain.Trainer(ir_file(body + loss), **options)


@pytest.mark.parametrize(("text", "makers"), CASES, ids=[text for text, _ in CASES])
def test_a_rule_agrees_with_differences(text, makers):
    random = numpy.random.default_rng(0)
    weights = {
        name: numpy.asarray(make(random)) for name, make in zip("abcd", makers, strict=False)
    }
    # Unsimplified, the rule sees the node as it is written.
    trainer = trainer_for(
        text, weights, random, device="reference", config={"disabled_passes": ["simplify"]}
    )
    gradients = trainer.gradients()[1]
    assert gradients.keys() == weights.keys()
    step = 1e-6
    for name, value in weights.items():
        differences = numpy.zeros_like(value)
        for index in numpy.ndindex(value.shape):
            for sign in (1, -1):
                moved = value.copy()
                moved[index] += sign * step
                trainer.load_state_dict({**weights, name: moved})
                differences[index] += sign * trainer.gradients()[0] / (2 * step)
        numpy.testing.assert_allclose(gradients[name], differences, 1e-6, 1e-6, err_msg=name)


def test_every_op_has_a_case():
    ops = {entry["op"] for entry in report("selftest", "--device", "reference")["ops"]}
    covered = {op for text, _ in CASES for op in re.findall(r"%[yq](?:, %\w)* = (\w+)", text)}
    assert ops - covered == set(WITHOUT_RULE.split())


LOOP = """%go = constant {data = [1]} : bool[]
    %y = loop(%go, %a) {body = {
      %x = input : f64[2, 3] %stop = constant {data = [0]} : bool[] %z = neg(%x)
      output(%stop) output(%z)}} @{module = "solver"}"""


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LOOP, r"loop \(module solver\) cannot be differentiated"),
        ('%y = special(%a) {kind = "airy_ai"}', "airy_ai has no gradient"),
        ('%y = special(%a, %a) {kind = "igamma"}', "igamma has no gradient for this argument"),
        ("%y = detach(%a)", "depends on no weight"),
    ],
)
def test_what_has_no_gradient_is_refused_by_name(text, message):
    random = numpy.random.default_rng(0)
    with pytest.raises(geartrain.Error, match=message):
        trainer_for(text, {"a": POSITIVE(random)}, random)


def test_a_side_that_is_dropped_gives_no_nan():
    text = "%z = sub(%a, %a) %c = lt(%z, %a) %r = sqrt(%a) %y = select(%c, %r, %a)"
    trainer = trainer_for(text, {"a": numpy.array([-1.0, 0.0, 4.0])}, numpy.random.default_rng(0))
    mixture = numpy.random.default_rng(0).standard_normal(3)
    numpy.testing.assert_allclose(trainer.gradients()[1]["a"], mixture * [1, 1, 0.25])
