"""The process among the ranks of its job."""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from geartrain import _native
from geartrain._arguments import encode
from geartrain._error import Error


class Placement(NamedTuple):
    """The local rank and count are among the ranks on this host."""

    rank: int
    rank_count: int
    local_rank: int
    local_rank_count: int


def placement() -> Placement:
    """From the communicator once MPI has started, and until then from the launcher's variables."""
    return Placement(*_native.placement())


def set_mpi_config(**settings: Any) -> None:
    """Changes settings of the whole process.

    Args:
        enable_mpi: whether models join the ranks of the MPI job. It cannot change once MPI has
            started, which the first such model does.
        mpi_timeout_seconds: how long a rank waits for the others before it ends the job.
    """
    for key, value in settings.items():
        try:
            text = json.dumps(value)
        except (TypeError, ValueError, RecursionError):
            raise Error(f"{key} cannot be a {type(value).__name__}") from None
        _native.set_mpi(encode(key, "the key"), text.encode())


def get_mpi_config(key: str) -> Any:
    """One of the settings of `set_mpi_config`."""
    return json.loads(_native.get_mpi(encode(key, "the key")))


def sum_over_ranks(numbers: Iterable[float]) -> list[float]:
    """Each number's sum over all ranks, which must all call this. Without MPI it is itself."""
    try:
        floats = [float(number) for number in numbers]
    except (TypeError, ValueError, OverflowError) as error:
        raise Error(f"only a list of numbers can be summed: {error}") from None
    return _native.sum_over_ranks(floats)
