"""Experts that are spread over ranks train as in one process, however the tokens are routed."""

import geartrain
import pytest
import torch
import transformers
from helpers import export_to_file
from layouts import CLIPPED, assert_layouts_train, plan_of, refusal_of
from ranks import as_arrays, on_ranks
from torch import nn
from torch.export import Dim
from training import Classifier, language_model, tokens


class Mixtral(nn.Module):
    def __init__(self, router_scale=1.0):
        super().__init__()
        torch.manual_seed(0)
        config = transformers.MixtralConfig(
            vocab_size=23,
            hidden_size=16,
            intermediate_size=24,
            num_hidden_layers=2,
            num_attention_heads=2,
            num_key_value_heads=2,
            num_local_experts=4,
            initializer_range=0.3,
        )
        self.model = transformers.MixtralForCausalLM(config)
        # With a large common part, all tokens choose the same two experts.
        self.model.model.embed_tokens.weight.data += router_scale - 1

    def forward(self, x):
        return self.model(x, use_cache=False).logits


def test_experts_alone_and_with_the_other_layouts():
    module, batches = Classifier(Mixtral()), [tokens(8, 8) for _ in range(3)]
    configs = [
        {"ep_size": 4},
        {"ep_size": 2},
        {"ep_size": 2, "fsdp_enabled": False, "enable_overlap": False},
        {"ep_size": 2, "fsdp_degree": 2, "recompute": ["*.layers.*"]},
        {"ep_size": 2, "pp_size": 2, "microbatches": 2},
        {"ep_size": 2, "tp_size": 2},
        {"ep_size": 2, "cp_size": 2},
    ]
    assert_layouts_train(4, [(module, batches, config) for config in configs])


def test_no_token_is_dropped_when_all_go_to_the_same_experts():
    job = Classifier(Mixtral(router_scale=30)), [tokens(4, 8) for _ in range(2)], {"ep_size": 4}
    assert_layouts_train(4, [job], open_mpi=True)


def misbehave(rank, path, config, batch):
    trainer = geartrain.Trainer(path, config={"enable_mpi": True, **config})
    errors = []
    for bad in ([x + 100 * rank for x in batch], [x[rank:] for x in batch]):
        try:
            trainer.step(*bad)
        except geartrain.Error as error:
            errors.append(str(error))
    return errors, trainer.step(*batch)


def test_a_bad_part_fails_on_all_ranks():
    module, batch = Classifier(Mixtral()), tokens(4, 8)
    path = export_to_file(module, batch, dynamic_shapes=({0: Dim("b", max=64)},) * 2)
    first, second = on_ranks(2, misbehave, path, {**CLIPPED, "ep_size": 2}, as_arrays([batch])[0])
    assert first == second
    assert "rank 1" in first[0][0] and "out of range" in first[0][0]
    assert "since they share experts" in first[0][1]
    assert first[1] == pytest.approx(module(*batch).item(), rel=1e-5)


def test_a_rank_holds_its_own_experts():
    path = export_to_file(Classifier(Mixtral()), tokens(4, 8))

    def experts(plan):
        return sum(w["bytes"] for w in plan["weights"] if ".experts." in w["name"])

    spread = plan_of(path, 4, ep_size=4, fsdp_enabled=False)
    assert experts(spread) == experts(plan_of(path, 1)) / 4
    assert spread["bytes_sent"]["all_to_all"] > 0
    assert "3 does not divide the 4 experts" in refusal_of(path, 3, ep_size=3)
    dense = export_to_file(language_model(), tokens())
    assert "no grouped product of experts" in refusal_of(dense, 2, ep_size=2)
