"""Published architectures with seeded random weights match eager PyTorch."""

import sys
from pathlib import Path

import geartrain
import pytest
import ranks
import torch
from helpers import assert_same, export_to_file
from torch.utils._pytree import tree_leaves

sys.path.append(str(Path(__file__).parents[2] / "tools/benchmarks"))
import zoo

VISION = """
    beit_base_patch16_224 coatnet_nano_rw_224 convnextv2_atto deit_tiny_patch16_224 densenet121
    efficientnet_b0 eva02_tiny_patch14_224 ghostnet_100 inception_v3 levit_128s mixer_s32_224
    mobilevit_xxs nf_resnet26 poolformer_s12 regnety_002 repvgg_a0 resnest14d resnext26ts
    swin_tiny_patch4_window7_224 tf_efficientnetv2_b0
""".split()

SMALL = dict(vocab_size=1000, hidden_size=128, num_hidden_layers=2, num_attention_heads=4)
ENCODER = dict(SMALL, intermediate_size=256)
DECODER = dict(ENCODER, num_key_value_heads=2, pad_token_id=0)
ENCODERS = {
    "AlbertModel": ENCODER,
    "DebertaV2Model": dict(ENCODER, relative_attention=True, pos_att_type=["p2c", "c2p"]),
    "DistilBertModel": SMALL,
    "ElectraModel": ENCODER,
    "MPNetModel": ENCODER,
    "ModernBertModel": dict(ENCODER, pad_token_id=0),
    "RobertaModel": ENCODER,
}
DECODERS = {
    "BloomForCausalLM": SMALL,
    "FalconForCausalLM": SMALL,
    "GPTNeoXForCausalLM": ENCODER,
    "Gemma2ForCausalLM": dict(DECODER, head_dim=32, sliding_window=8),
    "MistralForCausalLM": dict(DECODER, sliding_window=8),
    "OPTForCausalLM": dict(SMALL, ffn_dim=256),
    "Phi3ForCausalLM": DECODER,
    "Qwen3ForCausalLM": dict(DECODER, head_dim=32),
}
STACKS = dict(d_model=128, encoder_layers=2, decoder_layers=2, vocab_size=1000, pad_token_id=1)


def with_decoder(model_class, source_name, source, **config):
    model = zoo.hf(model_class, **config)
    wrapped = zoo.FirstOutput(model, source_name, "decoder_input_ids", use_cache=False)
    return wrapped.eval(), (source, zoo.tokens(2, 9))


def speech(model_class):
    model = zoo.FirstOutput(zoo.hf(model_class, **ENCODER), "input_values")
    return model.eval(), (torch.randn(1, 8000),)


def clip_vision():
    model = zoo.FirstOutput(zoo.hf("CLIPVisionModel", num_hidden_layers=2), "pixel_values")
    return model.eval(), (torch.randn(1, 3, 224, 224),)


CASES = {
    **zoo.MODELS,
    **{name: lambda name=name: zoo.vision(name) for name in VISION},
    **{name: lambda name=name: zoo.encoder(name, 2, 24, **ENCODERS[name]) for name in ENCODERS},
    **{name: lambda name=name: zoo.decoder(name, 2, 24, **DECODERS[name]) for name in DECODERS},
    **{
        name: lambda name=name: with_decoder(name, "input_ids", zoo.tokens(2, 20), **STACKS)
        for name in ("BartModel", "MarianModel", "PegasusModel")
    },
    "Speech2TextModel": lambda: with_decoder(
        "Speech2TextModel", "input_features", torch.randn(2, 60, 80), **STACKS
    ),
    **{name: lambda name=name: speech(name) for name in ("HubertModel", "Wav2Vec2Model")},
    "CLIPVisionModel": clip_vision,
}


@pytest.mark.parametrize("name", CASES)
def test_matches_eager_on_other_inputs(name):
    module, args = CASES[name]()
    path = export_to_file(module, args)
    model = geartrain.load(path)
    path.unlink()
    other = tuple(arg.flip(-1).contiguous() for arg in args)
    with torch.no_grad():
        assert_same(model(*other), module(*other), 2e-3)


class Mixture(torch.nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, *args):
        y = tree_leaves(self.net(*args))[0].flatten()
        return (y * torch.arange(len(y)).sin()).mean()


# In float32, eager's own gradients of these are over 1% from the float64 ones.
ILL_CONDITIONED = ("inception_v3", "levit_128s", "regnety_002")


@pytest.mark.parametrize("name", [name for name in CASES if name not in zoo.MODELS])
def test_has_the_gradients_of_eager(name):
    # With one image, eager's gradient of LeViT's stem disagrees with finite differences.
    net, args = zoo.vision(name, batch=2) if name == "levit_128s" else CASES[name]()
    if name in ILL_CONDITIONED:
        net, args = net.double(), tuple(arg.double() for arg in args)
    module = Mixture(net).requires_grad_()
    module(*args).backward()
    path = export_to_file(module, args)
    if name.startswith("Bloom"):
        with pytest.raises(geartrain.Error, match="autograd.Function"):
            geartrain.Trainer(path)
        return
    gradients = geartrain.Trainer(path).gradients(*args)[1]
    path.unlink()
    assert_gradients_near(gradients, module)


def assert_gradients_near(gradients, module):
    wanted = {
        key: weight.grad for key, weight in module.named_parameters() if weight.grad is not None
    }
    whole = torch.cat([gradient.flatten() for gradient in wanted.values()]).norm()
    for key, want in wanted.items():
        # By norms, since rounding moves single elements across the corner of a ReLU.
        assert (
            torch.as_tensor(gradients[key]) - want
        ).norm() <= 1e-2 * want.norm() + 1e-5 * whole, key


SPLIT = [*ENCODERS, *DECODERS, "BartModel", "deit_tiny_patch16_224"]


@pytest.mark.parametrize("name", [name for name in SPLIT if not name.startswith("Bloom")])
def test_has_those_gradients_when_split(name):
    net, args = CASES[name]()
    module = Mixture(net).requires_grad_()
    module(*args).backward()
    job = export_to_file(module, args), {"tp_size": 2}, [ranks.parts(args, 2, 2)]
    (found,), _ = ranks.on_ranks(2, ranks.train, [job])
    assert_gradients_near(found["results"][0][1], module)
    whole = sum(weight.nbytes for weight in module.parameters())
    assert found["weights_bytes"] < 0.8 * whole
