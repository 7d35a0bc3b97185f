"""Chooses the next token from its logits, in a few passes over them and with no sort."""

import dataclasses
import math
import random
from collections.abc import Sequence

import numpy
from numpy.typing import NDArray

from geartrain._error import Error
from geartrain.text._checks import real_number, whole_number

Floats = NDArray[numpy.float32]

# A running sum is slow, so a draw takes one over the blocks' sums, and one within a block.
_BLOCK = 512
# Lower exponents give denormal numbers, which are slow. No draw is fine enough to notice.
_LEAST_EXPONENT = -80.0
# Beyond these, float32 would overflow, and the choice no longer changes.
_COLDEST, _HOTTEST = 1e-30, 1e30


@dataclasses.dataclass(frozen=True)
class Sampling:
    """A stream's settings, or a model's defaults. None leaves one open."""

    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    repetition_penalty: float | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        if self.temperature is not None:
            real_number(self.temperature, "temperature", 0)
        if self.top_p is not None:
            real_number(self.top_p, "top_p", 0, 1)
        if self.top_k is not None:
            whole_number(self.top_k, "top_k", 0)
        if self.repetition_penalty is not None:
            real_number(self.repetition_penalty, "repetition_penalty", 0.001, 1000)
        if self.seed is not None:
            whole_number(self.seed, "seed", 0)

    def over(self, defaults: "Sampling") -> "Sampling":
        given = {name: value for name, value in vars(self).items() if value is not None}
        # These would mean nothing to a greedy choice.
        if defaults.temperature is None and given.keys() & {"top_p", "top_k", "seed"}:
            given.setdefault("temperature", 1.0)
        return dataclasses.replace(defaults, **given)


class Sampler:
    """One stream's choices. The settings apply in the order that transformers applies them."""

    def __init__(self, settings: Sampling, prompt: Sequence[int]) -> None:
        self._temperature = float(settings.temperature or 0)
        self._top_p = 1.0 if settings.top_p is None else float(settings.top_p)
        self._top_k = int(settings.top_k or 0)
        self._penalty = float(settings.repetition_penalty or 1)
        self._random = random.Random(None if settings.seed is None else int(settings.seed))
        self._seen = numpy.unique(numpy.array(prompt, numpy.int64))

    def choose(self, logits: Floats) -> int:
        """Writes over `logits`."""
        if self._penalty != 1:
            seen = logits[self._seen]
            logits[self._seen] = numpy.where(seen < 0, seen * self._penalty, seen / self._penalty)
        token = int(logits.argmax())
        best = float(logits[token])
        if not math.isfinite(best):
            raise Error(f"the model gave a logit of {best}, so no token can be chosen")
        if self._temperature > 0:
            token = self._sample(logits, best)
        if self._penalty != 1 and token not in self._seen:
            self._seen = numpy.append(self._seen, token)
        return token

    def _sample(self, logits: Floats, best: float) -> int:
        if not 0 < self._top_k < len(logits):
            return self._draw_from_nucleus(self._weights(logits, best))
        kept = _largest(logits, self._top_k)
        return int(kept[self._draw_from_nucleus(self._weights(logits[kept], best))])

    def _weights(self, logits: Floats, best: float) -> Floats:
        temperature = min(max(self._temperature, _COLDEST), _HOTTEST)
        logits -= best
        numpy.clip(logits, _LEAST_EXPONENT * temperature, 0, out=logits)
        logits *= 1 / temperature
        numpy.exp(logits, out=logits)
        return logits

    def _draw_from_nucleus(self, weights: Floats) -> int:
        """A token is in the nucleus if the likelier ones weigh less than `top_p` of the whole.

        A draw outside it rules out all that are no likelier, which halves the rest on average.
        """
        totals = _block_totals(weights)
        limit = self._top_p * totals[-1]
        while True:
            start = self._draw(totals) * _BLOCK
            token = start + self._draw(weights[start : start + _BLOCK].cumsum(dtype=numpy.float64))
            if self._top_p == 1:
                return token
            weights *= weights > weights[token]
            totals = _block_totals(weights)
            if totals[-1] < limit or totals[-1] == 0:
                return token

    def _draw(self, totals: NDArray[numpy.float64]) -> int:
        # The point is above 0 and at most the total, so it never falls on a weight of 0.
        return int(totals.searchsorted((1 - self._random.random()) * totals[-1]))


def _block_totals(weights: Floats) -> NDArray[numpy.float64]:
    sums = numpy.add.reduceat(weights, numpy.arange(0, len(weights), _BLOCK))
    return numpy.cumsum(sums, dtype=numpy.float64)


def _largest(logits: Floats, count: int) -> NDArray[numpy.intp]:
    """The places of the `count` largest, and of any that tie with the last of them."""
    # A sample's bound is a lower one, and leaves far fewer to search.
    sample = logits[:: max(1, math.isqrt(len(logits) // count))]
    places = numpy.flatnonzero(logits >= numpy.partition(sample, -count)[-count])
    values = logits[places]
    return places[numpy.flatnonzero(values >= numpy.partition(values, -count)[-count])]
