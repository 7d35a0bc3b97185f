"""torchvision's operators."""

import geartrain
import pytest
import torch
from helpers import assert_same, run_command
from import_checks import check, exported, rand, seed  # noqa: F401
from torchvision import ops


def boxes(count):
    corner = torch.rand(count, 2) * 14 - 2
    return torch.cat([corner, corner + torch.rand(count, 2) * 8], 1)


def regions(count):
    return torch.cat([torch.randint(2, (count, 1)), boxes(count)], 1)


def test_a_detector_keeps_its_threshold_and_nms():
    def detect(boxes, scores, image):
        sure = scores > 0.5
        kept = boxes[sure][ops.nms(boxes[sure], scores[sure], 0.3)]
        return kept, ops.roi_align(image, [kept], 2), ops.nms(boxes, scores.round(), 0.1)

    image = rand(1, 3, 12, 12)
    path = exported(detect, boxes(50), torch.rand(50), image)
    model = geartrain.load(path, config={"poison_memory": True})
    one = torch.eye(50)[7]
    for scores in (torch.rand(50), torch.zeros(50), one, torch.rand(50) + 1):
        args = boxes(50), scores, image
        assert_same(model(*args), detect(*args))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_regions(dtype):
    def formula(images, rois):
        aligned = [
            ops.roi_align(images, rois, (3, 2), scale, ratio, aligned)
            for scale, ratio, aligned in [(1, 2, True), (0.5, -1, False), (1, -1, True)]
        ]
        return aligned + [ops.roi_pool(images, rois, (2, 3), scale) for scale in (1, 0.5)]

    check(formula, rand(2, 3, 12, 10, dtype=dtype), regions(20).to(dtype))


@pytest.mark.parametrize("operator", [ops.roi_align, ops.roi_pool])
def test_a_region_of_an_image_that_is_not_there_is_refused(operator):
    images, rois = rand(2, 3, 12, 10), regions(4)
    model = geartrain.load(exported(lambda *args: operator(*args, 2), images, rois))
    rois[2, 0] = 2
    with pytest.raises(geartrain.Error, match="image"):
        model(images, rois)


def test_deform_conv2d():
    def formula(x, offset, weight, bias, mask):
        options = {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2)}
        return [
            ops.deform_conv2d(x, offset, weight, bias, mask=mask, **options),
            ops.deform_conv2d(x, offset, weight, **options),
        ]

    check(
        formula,
        rand(2, 4, 7, 6),
        rand(2, 24, 4, 8) * 2,
        rand(6, 2, 3, 2),
        rand(6),
        rand(2, 12, 4, 8),
    )


def test_check_lists_what_lies_behind_a_refusal():
    def formula(x, rois):
        chosen = rois[torch.linalg.eigvals(x[0, 0]).real > 0]
        return ops.ps_roi_align(x, chosen, 2)

    listed = run_command("check", exported(formula, rand(2, 4, 5, 5), regions(5)), exit_code=1)
    assert "eigvals" in listed.stdout + listed.stderr
    assert "ps_roi_align" in listed.stdout + listed.stderr
