"""Small configurations of published architectures."""

import timm
import torch
import transformers

SMALL = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 4}
WHISPER = {
    **{f"{side}_layers": 1 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 8 for side in ("encoder", "decoder")},
    **{"d_model": 12, "num_mel_bins": 4, "max_source_positions": 5},
}


class FirstResult(torch.nn.Module):
    def __init__(self, name, inputs, **config):
        super().__init__()
        model_class = getattr(transformers, name)
        self.model, self.inputs = model_class(model_class.config_class(**config)), inputs.split()

    def forward(self, *args):
        return self.model(**dict(zip(self.inputs, args, strict=True)), use_cache=False)[0]


class SentenceEncoder(FirstResult):
    def forward(self, ids, mask):
        states = super().forward(ids, mask)
        weights = mask.unsqueeze(-1).expand(states.size()).float()
        pooled = (states * weights).sum(1) / weights.sum(1).clamp(min=1e-9)
        return torch.nn.functional.normalize(pooled)


def tokens(batch=2, length=7):
    return torch.randint(3, 50, (batch, length))


def padded(batch=2, length=7):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[-1, length // 2 + 1 :] = 0
    return tokens(batch, length), mask


def vision(name, **options):
    return timm.create_model(name, num_classes=5, **options), (torch.randn(2, 3, 32, 32),)


def text(name, inputs="input_ids attention_mask", wrapper=FirstResult, **config):
    return wrapper(name, inputs, intermediate_size=24, **SMALL, **config), padded()


MODELS = {
    "resnet": lambda: vision("resnet18", layers=(1, 1, 1, 1), channels=(8, 8, 16, 16)),
    "mobilenet": lambda: vision("mobilenetv3_small_050"),
    "convnext": lambda: vision("convnext_tiny", depths=(1, 1, 1, 1), dims=(8, 8, 8, 8)),
    "vit": lambda: vision("vit_tiny_patch16_224", img_size=32, depth=1, embed_dim=12),
    "bert": lambda: text("BertModel", wrapper=SentenceEncoder),
    "gpt2": lambda: text("GPT2LMHeadModel"),
    "llama": lambda: text("LlamaForCausalLM", num_key_value_heads=2, tie_word_embeddings=True),
    "t5": lambda: text("T5ForConditionalGeneration", "input_ids decoder_input_ids", d_ff=8),
    "whisper": lambda: (
        FirstResult("WhisperModel", "input_features decoder_input_ids", **WHISPER),
        (torch.randn(2, 4, 10), tokens()),
    ),
}


def build(name):
    """Ones and zeros in norms and biases would hide a dropped term, so they are replaced."""
    torch.manual_seed(0)
    module, args = MODELS[name]()
    for weight in module.state_dict().values():
        if weight.dim() == 1 and weight.is_floating_point():
            weight.uniform_(0.5, 1)
    return module.eval().requires_grad_(False), args
