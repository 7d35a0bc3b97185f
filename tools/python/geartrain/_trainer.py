"""Trains a model whose first result is its loss."""

import json
import math
import numbers
import os
import sys
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from geartrain import _native, _tensors
from geartrain._arguments import encode, encode_config
from geartrain._caller import Caller, describe
from geartrain._error import Error
from geartrain._hooks import refuse_weight_hooks
from geartrain._load import as_file, open_native
from geartrain._model import Model
from geartrain._weights import Weights

if TYPE_CHECKING:
    from torch.export import ExportedProgram


class Step(NamedTuple):
    """What became of one batch.

    Attributes:
        gradient_norm: before clipping.
        learning_rate: with its schedule, of the weights that are in no group.
        updates: how many there have been, this one included.
        updated: false while gradients accumulate, and when the update was skipped.
        skipped: an update was due, but a loss or gradient was not finite.
    """

    loss: float
    gradient_norm: float
    learning_rate: float
    updates: int
    updated: bool
    skipped: bool


def _refuse_gradient_hooks(source: Any) -> None:
    """A program still holds the module's own weights, whose hooks its file would lack."""
    export = sys.modules.get("torch.export")
    if export is not None and isinstance(source, export.ExportedProgram):
        refuse_weight_hooks(source)


class Trainer:
    """Forward, backward, clipping and the optimizer as one compiled step.

    It takes the arguments of `geartrain.load`, but `program` only as a key of `config`, which also
    names the optimizer. Every failure is a `geartrain.Error`, after which nothing has changed. With
    several ranks, all make the same calls, each `step` with its own batch.

    Attributes:
        inputs: the tensors that a step takes, flattened.
        last_step: the report on the latest call of `step`.
        data_ranks: into how many parts the ranks divide a batch.
        data_rank: which of them is this rank's. Ranks with the same one must get the same inputs.
    """

    def __init__(
        self,
        path_or_exported_program: "str | os.PathLike[str] | ExportedProgram",
        device: str = "auto",
        threads: int | None = None,
        config: Mapping[str, Any] | str | None = None,
        plugin_dirs: Iterable[str | os.PathLike[str]] = (),
        progress: Callable[[int, int], object] | None = None,
        *,
        weights: Weights | None = None,
    ) -> None:
        _refuse_gradient_hooks(path_or_exported_program)
        self._native = open_native(
            _native.Trainer,
            path_or_exported_program,
            device,
            threads,
            config,
            plugin_dirs,
            progress,
            weights=weights,
        )
        signature = json.loads(self._native.signature())
        description = json.loads(self._native.describe())
        self._weights = {weight["name"]: weight for weight in description["weights"]}
        self._trained = description["gradients"]
        self._step = Caller(self._native.step, signature)
        self._gradients = Caller(self._native.gradients, signature)
        self.inputs = self._step.inputs
        self.data_rank: int = description["batch_index"]
        self.data_ranks: int = description["batch_count"]
        self.last_step: Step | None = None
        self._at_end: object = None

    def step(self, *args: Any, **kwargs: Any) -> float:
        """Trains on one batch, which is given as the module takes it, and gives its loss."""
        step = self.last_step = Step(*self._step.call(args, kwargs, nest=False))
        return step.loss

    def gradients(self, *args: Any, **kwargs: Any) -> tuple[float, dict[str, Any]]:
        """For a trainer without an optimizer: the loss, and the gradients by their weights' names.

        A weight that is frozen, or that the loss does not depend on, has none. Tied weights have
        the same one under each name.
        """
        loss, *gradients = self._gradients.call(args, kwargs, nest=False)
        found = dict(zip(self._trained, gradients, strict=True))
        stored_as = {name: weight["stored_as"] for name, weight in self._weights.items()}
        return float(loss), {name: found[key] for name, key in stored_as.items() if key in found}

    @property
    def updates(self) -> int:
        """How often the optimizer has changed the weights."""
        return int(json.loads(self._native.describe())["updates"])

    def set_learning_rate(self, rate: float | None, group: int | None = None) -> None:
        """Takes the place of the `lr` of the optimizer, or of the group with this index.

        A schedule still scales it. None goes back to the configuration's.
        """
        if rate is not None and (not isinstance(rate, numbers.Real) or math.isnan(rate)):
            raise Error(f"a learning rate must be a number or None, not {rate!r}")
        if group is not None and not (isinstance(group, int) and 0 <= group < 2**31):
            raise Error(f"the optimizer has no group {group!r}")
        self._native.set_learning_rate(
            -1 if group is None else group, math.nan if rate is None else float(rate)
        )

    def evaluator(
        self,
        path_or_exported_program: "str | os.PathLike[str] | ExportedProgram",
        prefix: str = "",
        config: Mapping[str, Any] | str | None = None,
    ) -> Model:
        """A model that reads this trainer's weights, by name, as they are at each call.

        Args:
            path_or_exported_program: an export of the module after `eval()`.
            prefix: what the names of the trainer's weights have ahead of this program's.
            config: its own, since the trainer's does not apply.
        """
        settings = encode(prefix, "the prefix"), encode_config(config)
        with as_file(path_or_exported_program) as path:
            return Model(self._native.evaluator(encode(path, "the path"), *settings))

    def state_dict(self, trained_only: bool = False) -> dict[str, Any]:
        """Copies of the weights and buffers, for the module's `load_state_dict`.

        They are torch tensors if torch is imported, and otherwise NumPy arrays, with float32 in
        the place of bfloat16. `trained_only` leaves out those that no step changes.
        """
        as_torch = bool(sys.modules.get("torch"))
        copies: dict[str, Any] = {}
        wanted = {k: v for k, v in self._weights.items() if v["trained"] or not trained_only}
        for name, weight in wanted.items():
            if weight["stored_as"] not in copies:
                copies[weight["stored_as"]] = self._native.get_weight(name.encode(), as_torch)
        return {name: copies[weight["stored_as"]] for name, weight in wanted.items()}

    def load_state_dict(self, weights: Mapping[str, Any]) -> None:
        """Replaces these weights and buffers, and leaves the others and the optimizer's state."""
        if not isinstance(weights, Mapping):
            raise Error(f"the weights must be a dict, not a {type(weights).__name__}")
        checked = {}
        for name, value in weights.items():
            if name not in self._weights:
                raise Error(f"the model has no weight {name!r}")
            wanted = self._weights[name]["dtype"], self._weights[name]["shape"]
            tensor = checked[name] = _tensors.borrowable(value, name, wanted[0])
            given = str(tensor.dtype).removeprefix("torch."), list(tensor.shape)
            if given != wanted:
                raise Error(f"weight '{name}' is {wanted[0]}{wanted[1]}, not {given[0]}{given[1]}")
        for name, tensor in checked.items():
            self._native.set_weight(name.encode(), tensor)

    def claim(self, folder: str | os.PathLike[str]) -> bool:
        """Makes sure that `save` will work there, and gives whether a checkpoint is there already.

        Call it before the first step. While the trainer lives, no other can save to that folder.
        """
        return self._native.claim(encode(folder, "the folder"))

    def save(
        self,
        folder: str | os.PathLike[str],
        position: object = None,
        trained_only: bool = False,
        background: bool = False,
    ) -> None:
        """Writes a checkpoint, whole or not at all, in place of the folder's last one.

        Args:
            folder: the weights go to `latest/model.safetensors` in it.
            position: where you are in your data, as anything that JSON can hold.
            trained_only: leave out the weights that no step changes. A trainer whose frozen
                weights are others then refuses the checkpoint.
            background: do not wait for the disk. A failure there fails a later call.
        """
        try:
            text = json.dumps(position, allow_nan=False)
        except (TypeError, ValueError, RecursionError) as error:
            raise Error(f"the position cannot be written as JSON: {error}") from error
        path = encode(folder, "the folder")
        self._native.save(path, text.encode(), bool(trained_only), bool(background))
        if background and self._at_end is None:
            self._at_end = weakref.finalize(self, self._native.finish_save)

    def finish_save(self) -> None:
        """Waits for a save in the background. The end of the trainer or the program does so too."""
        self._native.finish_save()

    def load(self, folder: str | os.PathLike[str]) -> Any:
        """Resumes from a checkpoint, and gives the position that was saved with it."""
        return json.loads(self._native.load(encode(folder, "the folder")))

    def memory(self) -> dict[str, Any]:
        """As `Model.memory`, with `training_state_bytes`: what is kept beside the weights."""
        return dict(json.loads(self._native.memory()))

    def stats(self) -> dict[str, Any]:
        """As `Model.stats`."""
        return dict(json.loads(self._native.stats()))

    def __reduce__(self) -> NoReturn:
        raise Error("a trainer cannot be copied or pickled; save a checkpoint, and load that")

    def __repr__(self) -> str:
        return f"<geartrain.Trainer ({describe(self.inputs)})>"
