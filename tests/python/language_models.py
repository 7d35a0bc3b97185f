"""Small random language models with tokenizers, and transformers as their reference."""

import tokenizers
import torch
import transformers
from tokenizers import decoders, models, pre_tokenizers, processors

SPECIAL = ["<pad>", "<s>", "</s>", "<turn>"]
TEMPLATE = """{{ bos_token }}
{%- for message in messages %}
    {% if message.role not in ("system", "user", "assistant") %}
        {{ raise_exception("no such role: " + message.role) }}
    {% endif %}
<turn>{{ message.role }}: {{ message.content }}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}<turn>assistant:{% endif %}"""
SIZES = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 256,
    "initializer_range": 0.3,
    "tie_word_embeddings": False,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": None,
}


def user(text):
    return {"role": "user", "content": text}


def numbered(words):
    return {word: number for number, word in enumerate([*SPECIAL, *words])}


def wrapped(backend, template=TEMPLATE):
    backend.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    backend.add_special_tokens(SPECIAL)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=template
    )


def byte_level_tokenizer(template=TEMPLATE):
    """Some of its tokens end one character and start another."""
    merges = [("Ã", "©"), ("©", "Ã"), ("Ġ", "ð"), ("Ł", "ĺ"), ("e", "a")]
    words = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    backend = tokenizers.Tokenizer(models.BPE(numbered(words), merges))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    return wrapped(backend, template)


def byte_fallback_tokenizer():
    """As those that come from SentencePiece."""
    words = [*(f"<0x{byte:02X}>" for byte in range(256)), *"▁abcdefghijklmnopqrstuvwxyz", "▁a"]
    backend = tokenizers.Tokenizer(models.BPE(numbered(words), [("▁", "a")], byte_fallback=True))
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    backend.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    return wrapped(backend)


def save_model(folder, kind, tokenizer, seed=0, **config):
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(kind, vocab_size=len(tokenizer), **SIZES | config)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


class Reference:
    def __init__(self, name):
        self.model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)

    def encode(self, prompt):
        if isinstance(prompt, str):
            return self.tokenizer(prompt)["input_ids"]
        return self.tokenizer.apply_chat_template(prompt, add_generation_prompt=True)["input_ids"]

    def greedy(self, prompt, count, **options):
        ids = torch.tensor([self.encode(prompt)])
        options |= {"attention_mask": torch.ones_like(ids), "max_new_tokens": count}
        return self.model.generate(ids, do_sample=False, **options)[0, ids.shape[1] :].tolist()

    def check(self, stream, prompt, count, **options):
        """Reads a greedy stream to its end, and gives its text."""
        text, want = "".join(stream), self.greedy(prompt, count, **options)
        assert stream.prompt_tokens == self.encode(prompt)
        assert stream.tokens == want
        alone = self.tokenizer.decode(want, skip_special_tokens=True)
        assert text == alone or (isinstance(prompt, str) and text == " " + alone)
        return text
