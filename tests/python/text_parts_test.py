"""The parts of geartrain.text that need no model: sampling, pieces of text and templates."""

import random

import geartrain
import numpy
import pytest
import tokenizers
import torch
import transformers
from geartrain.text._export import describe_tokenizer
from geartrain.text._sampling import Sampler, Sampling
from geartrain.text._tokenizer import Tokenizer
from language_models import (
    byte_fallback_tokenizer,
    byte_level_tokenizer,
    numbered,
    user,
    wrapped,
)


@pytest.mark.parametrize(
    "temperature, top_k, top_p", [(1, 0, 1), (0.6, 7, 1), (1.5, 0, 0.5), (2, 30, 0.7), (1, 0, 0)]
)
def test_draws_follow_the_distribution_of_transformers(temperature, top_k, top_p):
    torch.manual_seed(0)
    logits, draws = 3 * torch.randn(1, 1300), 4000
    logits[0, ::5] = -torch.inf
    scores = transformers.TemperatureLogitsWarper(float(temperature))(None, logits)
    scores = transformers.TopKLogitsWarper(top_k or 1300)(None, scores)
    want = draws * transformers.TopPLogitsWarper(top_p)(None, scores).softmax(1)[0].numpy()
    sampler = Sampler(Sampling(temperature, top_p, top_k, seed=1), [0])
    chosen = [sampler.choose(logits[0].numpy().copy()) for _ in range(draws)]
    got = numpy.bincount(chosen, minlength=1300)
    assert not got[want == 0].any() and got[want > 15].all()
    assert (abs(got - want) < 4.5 * numpy.sqrt(want) + 2).all()


@pytest.mark.parametrize("temperature, choices", [(1e-300, {1}), (1e300, {0, 1, 3})])
def test_extreme_temperatures(temperature, choices):
    sampler = Sampler(Sampling(temperature, seed=0), [0])
    logits = numpy.array([1, 3, -numpy.inf, 2], "f")
    with numpy.errstate(over="raise", invalid="raise"):
        assert {sampler.choose(logits.copy()) for _ in range(50)} == choices


def test_logits_that_are_not_numbers_are_refused():
    with pytest.raises(geartrain.Error, match="a logit of nan"):
        Sampler(Sampling(), [0]).choose(numpy.array([1, numpy.nan, 2], "f"))


def test_defaults_give_way_to_what_is_asked():
    assert Sampling(top_k=3).over(Sampling(0.7, 0.8, 20)) == Sampling(0.7, 0.8, 3)
    assert Sampling(top_p=0.9).over(Sampling()) == Sampling(1, 0.9)
    assert Sampling(0, seed=1).over(Sampling()) == Sampling(0, seed=1)


def word_piece_tokenizer():
    words = numbered(["a", "##b", ".", "gear", "n't", "é"])
    backend = tokenizers.Tokenizer(tokenizers.models.WordPiece(words, unk_token="<pad>"))
    backend.decoder = tokenizers.decoders.WordPiece()
    return wrapped(backend)


@pytest.mark.parametrize(
    "make", [byte_level_tokenizer, byte_fallback_tokenizer, word_piece_tokenizer]
)
def test_pieces_join_to_what_the_tokenizer_decodes(make):
    theirs, draw = make(), random.Random(0)
    ours = Tokenizer(describe_tokenizer(theirs))
    whole = theirs.encode("  éé a 😀😀 歯車 \N{REPLACEMENT CHARACTER}. a")
    for noise in [0] + [0.1, 0.5, 1] * 200:
        tokens = [draw.randrange(len(theirs) + 3) if draw.random() < noise else t for t in whole]
        pieces = ours.pieces()
        text = "".join([*map(pieces.add, tokens), pieces.rest()])
        assert text == theirs.decode(tokens, skip_special_tokens=True), tokens


@pytest.mark.parametrize("make", [byte_level_tokenizer, byte_fallback_tokenizer])
@pytest.mark.parametrize("text", ["gear ", "😀", "\N{REPLACEMENT CHARACTER}"])
def test_pieces_take_linear_work(make, text, monkeypatch):
    ours, lengths = Tokenizer(describe_tokenizer(make())), []
    decode, tokens, pieces = ours.decode, ours.encode(text * 300), ours.pieces()
    monkeypatch.setattr(
        ours, "decode", lambda window: lengths.append(len(window)) or decode(window)
    )
    assert "".join([*map(pieces.add, tokens), pieces.rest()]) == text * 300
    assert sum(lengths) < 10 * len(tokens)


def test_pieces_that_continue_a_text_keep_their_first_space():
    ours = Tokenizer(describe_tokenizer(byte_fallback_tokenizer()))
    start, rest = ours.encode("gear"), ours.encode("a b")
    assert "".join(map(ours.pieces(start).add, rest)) == " a b"
    assert "".join(map(ours.pieces().add, rest)) == "a b"


def test_a_character_comes_as_soon_as_it_is_whole():
    ours = Tokenizer(describe_tokenizer(byte_level_tokenizer()))
    assert list(map(ours.pieces().add, ours.encode("a歯b"))) == ["", "a", "", "", "歯", "b"]


EVERY_FEATURE = """{{ bos_token }}{{ strftime_now("%Y")|length }} {{ tools|tojson(indent=1) }}
  {% for message in messages %}
    {% if message.role == "system" %}{% continue %}{% endif %}
    {% generation %}{{ message|tojson }}{% endgeneration %} {{ message.content }}{{ eos_token }}
    {% if loop.index == 3 %}{% break %}{% endif %}
  {% endfor %}
{{ documents is none }} {{ pad_token is defined }} {{ thinking }} {{ add_generation_prompt }}
"""


@pytest.mark.parametrize("variables", [{}, {"thinking": False, "tools": [{"z": "<é>", "a": 1}]}])
def test_templates_render_as_in_transformers(variables):
    theirs = byte_level_tokenizer(EVERY_FEATURE)
    messages = [{"role": "system", "content": "s"}, user("{{ 6 * 7 }} {% if %}"), *[user("é'")] * 2]
    got = Tokenizer(describe_tokenizer(theirs)).encode(messages, variables)
    want = theirs.apply_chat_template(messages, add_generation_prompt=True, **variables)
    assert got == want["input_ids"] and got.count(theirs.bos_token_id) == 1
    assert "{{ 6 * 7 }}" in theirs.decode(got) and "42" not in theirs.decode(got)


@pytest.mark.parametrize(
    "template, message",
    [
        (None, "has no chat template"),
        ("{% for %}", "cannot be read"),
        ("{{ raise_exception('roles must alternate') }}", "refuses these messages: roles must"),
        ("{{ messages.clear() }}", "SecurityError"),
    ],
)
def test_faults_of_a_template_are_named(template, message):
    tokenizer, messages = Tokenizer(describe_tokenizer(byte_level_tokenizer(template))), [user("a")]
    with pytest.raises(geartrain.Error, match=message):
        tokenizer.encode(messages)
    assert messages and len(tokenizer.encode("a")) == 2
