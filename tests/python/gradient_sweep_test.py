"""Gradients for the samples of PyTorch's operator database, rounded so that they hit corners.

Each seed picks other samples. GEARTRAIN_SEEDS=N takes N seeds and every operator. Without it, one
seed takes every sixteenth.
"""

import os
import random
import sys
import types
import unittest

import geartrain
import pytest
import torch
from gradient_cases import Case, Cases, faults, on_halves
from torch.utils._pytree import tree_map

# The database imports this package only for the base class of PyTorch's own tests.
sys.modules.setdefault("expecttest", types.SimpleNamespace(TestCase=unittest.TestCase))
from torch.testing._internal.common_methods_invocations import op_db  # noqa: E402

SEEDS = int(os.environ.get("GEARTRAIN_SEEDS", "0"))
# Their results are not unique, or rounding makes their matrices singular.
LEFT_OUT = (
    *("topk", "kthvalue", "mode", "sort", "msort"),
    *("linalg.", "svd", "pca", "qr", "lu", "cholesky", "pinverse", "logdet"),
)
OPERATORS = [
    op
    for op in op_db
    if op.supports_autograd
    and op.supports_dtype(torch.float32, "cpu")
    and not op.name.startswith(LEFT_OUT)
]


def rounded(x):
    return on_halves(x) if getattr(x, "requires_grad", False) else x


def cases_of(op, seed):
    torch.manual_seed(seed)
    samples = list(op.sample_inputs("cpu", torch.float32, requires_grad=True))
    chosen = random.Random(seed).sample(samples, min(4, len(samples)))
    calls = tree_map(rounded, [((s.input, *s.args), s.kwargs) for s in chosen])
    return [Case(op.op, *args, **kwargs) for args, kwargs in calls]


def is_comparable(program):
    """Its sizes are fixed, and its tensors dense, real and not random."""
    tags = [tag for node in program.graph.nodes for tag in getattr(node.target, "tags", ())]
    values = [node.meta.get("val") for node in program.graph.nodes]
    return (
        not program.range_constraints
        and torch.Tag.nondeterministic_seeded not in tags
        and all(
            v.layout == torch.strided and not v.is_complex() for v in values if torch.is_tensor(v)
        )
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(SEEDS or 1))
def test_gradients_are_eagers_or_the_slope(seed):
    wrong, refused, compared = [], [], 0
    for op in OPERATORS if SEEDS else OPERATORS[::16]:
        try:
            cases = cases_of(op, seed)
            Cases(cases)().backward()
            program = torch.export.export(Cases(cases), ())
        except Exception:  # PyTorch itself cannot differentiate or export these samples.
            continue
        if not is_comparable(program):
            continue
        try:
            wrong += [
                f"{op.full_name}: {line}" for line in faults(cases, {"eager", "slope"}, program)
            ]
            compared += 1
        except geartrain.Error as error:
            refused.append(f"{op.full_name}: {error}")
    assert not wrong, "\n".join(wrong)
    assert compared >= (380 if SEEDS else 20)
    assert len(refused) <= 0.05 * compared, "\n".join(refused)
