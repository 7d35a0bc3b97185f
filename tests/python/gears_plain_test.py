"""Transform and recover, without a model."""

import copy

import geartrain
import numpy
import pytest
import torch
from geartrain import Gears, ResultAxes

TIMES = [{"type": "BATCHSIZE", "min_size": 3, "max_size": 100}]
BATCH = [{"type": "BATCHSIZE", "gears": [4, 8]}]


def both(**sizes):
    return [{"type": "BATCHSIZE", **sizes}, {"type": "SEQLEN", **sizes}]


def numbered(*shape):
    return numpy.arange(numpy.prod(shape), dtype=numpy.float32).reshape(shape) + 1


@pytest.mark.parametrize(
    ("rules", "shape", "shapes"),
    [
        (TIMES, (2,), [(3,)]),
        (TIMES, (0,), [(3,)]),
        (TIMES, (65,), [(100,)]),
        (TIMES, (200,), [(100,), (100,)]),
        (TIMES, (250,), [(100,), (100,), (64,)]),
        (both(min_size=16, max_size=256), (48, 96), [(64, 128)]),
        (both(gears=[64, 128]), (200, 96), [(128, 128), (128, 128)]),
    ],
)
def test_groups_and_their_recovery(rules, shape, shapes):
    x = numbered(*shape)
    groups = Gears(rules).transform(x)
    results = [group.args[0] for group in groups]
    assert [result.shape for result in results] == shapes
    assert groups.recover(results).shape == (shape[0], *shapes[0][1:])
    numpy.testing.assert_array_equal(
        groups.recover(results, [ResultAxes(0, (1,)[: len(shape) - 1])]), x, strict=True
    )


def test_inputs_that_fit_no_rule_are_errors():
    for rules, args, message in [
        ([{"type": "SEQLEN", "gears": [64, 128]}], [numbered(4, 129)], "129, above the top gear"),
        ([{**BATCH[0], "indices": [0, 1]}], [numbered(2), numbered(3)], "unequal"),
        ([{**BATCH[0], "indices": [1]}], [numbered(2)], "beyond the 1 inputs"),
        ([{"type": "SEQLEN", "indices": [0]}], [numbered(2)], "beyond the rank"),
        ([{"type": "BATCHSIZE", "gears": [1]}], [numbered(65537)], "more than 65536 groups"),
    ]:
        with pytest.raises(geartrain.Error, match=message):
            Gears(rules).transform(*args)


def test_nested_arguments_masks_and_tables():
    rules = [*BATCH, {"type": "SEQLEN", "gears": [6], "value": float("-inf")}]
    untouched = copy.deepcopy(rules)
    table = numbered(7, 2)
    (group,) = Gears(rules).transform(
        {"ids": numpy.ones((3, 5), "i1"), "mode": "fast"}, extra=[numbered(3, 1, 5, 5), table]
    )
    assert (group.args[0]["ids"][0].tolist(), group.args[0]["mode"]) == ([1] * 5 + [-128], "fast")
    assert group.kwargs["extra"][0].shape == (4, 1, 6, 6)
    assert group.kwargs["extra"][1] is table
    assert rules == untouched


def test_results_whose_rows_are_elsewhere_or_nowhere():
    x = numbered(11, 2)
    groups = Gears(BATCH).transform(x)
    turned = [(group.args[0].T, numpy.float32(7), "text") for group in groups]
    with pytest.raises(geartrain.Error, match="rows on axis 1"):
        groups.recover(turned)
    back, scalar, text = groups.recover(turned, [ResultAxes(1), ResultAxes(None)])
    assert (back.tolist(), scalar, text) == (x.T.tolist(), 7, "text")
    with pytest.raises(geartrain.Error, match="differs from group to group"):
        groups.recover(group.args[0].sum() for group in groups)


def test_transforms_in_progress_do_not_disturb_each_other():
    gears = Gears(BATCH)
    five, eight = gears.transform(numbered(5)), gears.transform(numbered(8))
    assert [len(groups.recover([groups[0].args[0]])) for groups in (eight, five, five)] == [8, 5, 5]


def test_gradients_and_writes_get_through():
    x, changed = torch.ones(11, requires_grad=True), torch.zeros(11)
    groups = Gears(BATCH).transform(x, changed)
    groups.recover(3 * a + b.add_(1) for (a, b), _, _ in groups).sum().backward()
    assert (x.grad.tolist(), changed.tolist()) == ([3] * 11, [1] * 11)


def test_hooks():
    def add_rows(group):
        return group._replace(kwargs={"rows": group.real_shapes[0][0]})

    groups = Gears(
        BATCH, before=add_rows, after=lambda group, y: y * group.kwargs["rows"]
    ).transform(numpy.ones(9))
    assert groups.recover(group.args[0] for group in groups).tolist() == [8] * 8 + [1]
    with pytest.raises(geartrain.Error, match="a function that rebuilds"):
        Gears(BATCH, flatten=lambda value: list(value[0])).transform(numbered(2))
