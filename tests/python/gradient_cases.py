"""Compares the gradients of many calls with eager PyTorch's and with differences, in one export."""

import geartrain
import torch
from torch import nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

STEP, TOLERANCE = 1e-6, 2e-3


def weight(values):
    return torch.as_tensor(values, dtype=torch.float32).clone().requires_grad_()


def on_halves(x):
    """Rounds to multiples of a half, which makes the zeros, ones and ties where formulas break."""
    return weight((2 * x.detach()).round() / 2 + 0)


def mixture(results):
    """A sum of the finite elements, in which neighbours have different factors."""
    joined = torch.cat(results)
    return (joined.where(joined.isfinite(), 0) * (1 + torch.arange(len(joined)) % 7)).sum()


class Case(nn.Module):
    """One call. Its arguments that require a gradient are its weights."""

    def __init__(self, function, /, *args, **kwargs):
        super().__init__()
        self.function = function
        self.leaves, self.tree = tree_flatten((args, kwargs))
        self.slots = [i for i, x in enumerate(self.leaves) if getattr(x, "requires_grad", False)]
        self.weights = nn.ParameterList(self.leaves[i].detach().clone() for i in self.slots)

    def loss(self, leaves, weights):
        given = dict(enumerate(leaves)) | dict(zip(self.slots, weights, strict=True))
        # The function may write to its arguments.
        copies = [x.clone() if torch.is_tensor(x) else x for x in given.values()]
        args, kwargs = tree_unflatten(copies, self.tree)
        results = tree_leaves(self.function(*args, **kwargs))
        return mixture(
            [y.flatten() for y in results if torch.is_tensor(y) and y.is_floating_point()]
        )

    def forward(self):
        return self.loss(self.leaves, list(self.weights))

    def slope(self, index, place):
        """The central difference, in float64."""
        leaves = [x.double() if getattr(x, "dtype", 0) == torch.float32 else x for x in self.leaves]
        losses = []
        for step in (STEP, -STEP):
            weights = [x.detach().double().clone() for x in self.weights]
            weights[index][place] += step
            try:
                losses.append(float(self.loss(leaves, weights)))
            except RuntimeError:  # The step left the operator's domain.
                return float("nan")
        return (losses[0] - losses[1]) / (2 * STEP)


class Cases(nn.ModuleList):
    def forward(self):
        return sum(case() for case in self)


def faults(cases, judges, program=None):
    """A line for each weight whose gradient satisfies none of the judges: eager and slope.

    Elements at which eager's gradient is not finite are left out.
    """
    module = Cases(cases)
    program = program or torch.export.export(module, ())
    gradients = geartrain.Trainer(program, threads=1).gradients()[1]
    module.zero_grad()
    module().backward()
    lines = []
    for number, case in enumerate(cases):
        for index, x in enumerate(case.weights):
            got = gradients.get(f"{number}.weights.{index}")
            # An optimizer decays a weight with a gradient of zero, and not one with none.
            if judges == {"eager"} and (got is None) != (x.grad is None):
                fault = f"gets {got}, where eager has {x.grad}"
            else:
                fault = _first_fault(case, index, got, judges)
            if fault:
                lines.append(f"case {number}, weight {index} {fault}")
    return lines


def _first_fault(case, index, got, judges):
    x = case.weights[index]
    got, want = (torch.zeros_like(x) if g is None else g for g in (got, x.grad))
    got, want = got.double(), want.double()
    scale = max(1.0, float(want.nan_to_num(0, 0, 0).abs().median())) if want.numel() else 1
    open_places = want.isfinite()
    if "eager" in judges:
        open_places &= ~got.isclose(want, TOLERANCE, TOLERANCE * scale)
    for place in map(tuple, open_places.nonzero()[:20].tolist()):
        slope = case.slope(index, place)
        if "slope" not in judges or not abs(got[place] - slope) <= TOLERANCE * (scale + abs(slope)):
            return (
                f"at {list(place)}, which is {float(x.detach()[place])}, gets {got[place]:.4g}, "
                f"where eager has {want[place]:.4g} and the slope is {slope:.4g}"
            )
    return None
