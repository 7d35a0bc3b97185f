"""Reads the `options` of torch.compile."""

import dataclasses
import tempfile
from collections.abc import Callable, Mapping
from typing import Any

from geartrain._error import Error
from geartrain._load import load

HOOKS = ("trans_pre_fn", "trans_post_fn", "re_pre_fn", "re_post_fn")


@dataclasses.dataclass
class Options:
    config: dict[str, Any]
    loading: dict[str, Any]
    freezing: bool
    rules: list[dict[str, Any]] | None
    hooks: dict[str, Callable[..., Any]]

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> "Options":
        config = dict(given)
        loading: dict[str, Any] = {
            key: config.pop(key) for key in ("device", "threads", "plugin_dirs") if key in config
        }
        freezing = bool(config.pop("freezing", False))
        rules = config.pop("shape_handling", None)
        theirs = config.pop("shape_handling_configs", None)
        hooks = dict(config.pop("shape_handling_dict", None) or {})
        if unknown := sorted(hooks.keys() - set(HOOKS)):
            raise Error(f"shape_handling_dict has no '{unknown[0]}'; it has {', '.join(HOOKS)}")
        if rules is not None and theirs is not None:
            raise Error("give either shape_handling or shape_handling_configs")
        enabled = config.pop("enable_shape_handling", None)
        if enabled is None and rules is None and (theirs is not None or hooks):
            raise Error("shape_handling_configs and shape_handling_dict need enable_shape_handling")
        if enabled is not None:
            rules = (rules or theirs or []) if enabled else None
        if rules is not None:
            rules = [dict(rule) for rule in rules] or [{"type": "BATCHSIZE"}]
        if "optimizer" in config or config.get("enable_mpi"):
            raise Error(
                "torch.compile trains with PyTorch's optimizers; use geartrain.Trainer for ours"
            )
        options = cls(
            config, loading, freezing, rules, {k: f for k, f in hooks.items() if f and rules}
        )
        options.check()
        return options

    def check(self) -> None:
        """A wrong option must be an error, and not a graph that is left to PyTorch."""
        with tempfile.NamedTemporaryFile("w", suffix=".ir") as file:
            file.write("geartrain-ir 1\n%x = input : f32[] output(%x)\n")
            file.flush()
            load(file.name, config=self.config, **{"device": "cpu", **self.loading})

    def graph_rules(self) -> list[dict[str, Any]] | None:
        """In a graph, `indices` have become the choice of which sizes are dynamic."""
        if self.rules is None or self.hooks:
            return None
        return [
            {key: value for key, value in rule.items() if key != "indices"} for rule in self.rules
        ]
