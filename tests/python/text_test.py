"""geartrain.text on small random models: its streams, its cache and its chat in the terminal."""

import os
import pty
import re
import select
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import geartrain
import numpy
import pytest
import safetensors.numpy
import transformers
from geartrain.text import ContextFullError, from_pretrained
from helpers import report, run_python
from language_models import (
    Reference,
    byte_fallback_tokenizer,
    byte_level_tokenizer,
    save_model,
    user,
)

SYSTEM = {"role": "system", "content": "You know all about gears, and say so."}
KINDS = {
    "qwen3": (byte_level_tokenizer, {}),
    "gemma2": (byte_fallback_tokenizer, {"sliding_window": 12, "query_pre_attn_scalar": 8}),
    "gpt2": (lambda: byte_level_tokenizer(template=None), {"num_hidden_layers": 1}),
}


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("cache")
        patch.setenv("GEARTRAIN_CACHE", str(folder))
        patch.setenv("HF_HUB_OFFLINE", "1")
        yield folder / "text"


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    return {
        kind: save_model(root / kind, kind, tokenizer(), **config)
        for kind, (tokenizer, config) in KINDS.items()
    }


@pytest.fixture
def chat(folders):
    return from_pretrained(folders["qwen3"])


def answer(model, prompt, count=12, **options):
    stream = model.stream(prompt, max_new_tokens=count, **options)
    list(stream)
    return stream


@pytest.mark.parametrize("kind", KINDS)
def test_greedy_tokens_are_those_of_transformers(kind, folders, cache):
    model, reference = from_pretrained(folders[kind]), Reference(folders[kind])
    # The last two go back into the conversation before them, far beyond a sliding window.
    for text in ("a", "gear é " * 20, "gear é " * 10 + "ratio", "gear é " * 10 + "ratio"):
        stream = model.stream(text, max_new_tokens=30)
        reference.check(stream, text, 30)
        assert len(set(stream.tokens)) > 5 and stream.finish_reason == "max_new_tokens"
    assert stream.reused_count == len(stream.prompt_tokens) - 1
    penalized = model.stream("gears", max_new_tokens=30, repetition_penalty=1.5)
    reference.check(penalized, "gears", 30, repetition_penalty=1.5)
    assert report("check", next(cache.glob(f"{kind}-*/model.gt")))["fallback"] == []


@pytest.mark.parametrize("kind", ["qwen3", "gemma2"])
def test_earlier_turns_and_a_system_prompt_are_reused(kind, folders):
    model, reference = from_pretrained(folders[kind]), Reference(folders[kind])
    messages, read = [SYSTEM], 0
    for question in ("What is a gear?", "Why?", "And then?"):
        messages.append(user(question))
        stream = model.stream(messages, max_new_tokens=5)
        text = reference.check(stream, messages, 5)
        assert stream.reused_count >= read
        messages.append({"role": "assistant", "content": text})
        read = len(stream.prompt_tokens)
    other = model.stream([SYSTEM, user("Hello")], max_new_tokens=5)
    reference.check(other, [SYSTEM, user("Hello")], 5)
    assert other.reused_count > len(SYSTEM["content"])


def test_idle_conversations_are_bounded(folders):
    model = from_pretrained(folders["qwen3"], idle_conversations=2)
    reused = [answer(model, letter * 20).reused_count > 0 for letter in "xyxzxy"]
    assert reused == [False, False, True, False, True, False]
    assert model.model.memory()["sessions_bytes"] > 0
    model.forget()
    assert model.model.memory()["sessions_bytes"] == 0


def test_threads_get_what_they_would_alone(chat, folders):
    chats = [[SYSTEM, user("gear " * count)] for count in range(1, 25, 3)]
    alone = from_pretrained(folders["qwen3"], idle_conversations=0)
    with ThreadPoolExecutor(4) as pool:
        got = list(pool.map(lambda messages: answer(chat, messages).tokens, chats))
    assert got == [answer(alone, messages).tokens for messages in chats]


def test_abandoned_and_failed_streams_spoil_nothing(chat, monkeypatch):
    prompt = [SYSTEM, user("Go on")]
    want = answer(chat, prompt, 40).tokens
    chat.forget()
    paused, closed, failed = (chat.stream(prompt, 40, t, seed=1) for t in (0, 2, 3))
    next(paused), next(closed), next(failed)
    closed.close()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(geartrain.Session, "__call__", lambda *_: signal.raise_signal(signal.SIGINT))
        list(failed)
    assert list(closed) == list(failed) == [] and closed.reused_count > 0
    assert answer(chat, prompt, 40).tokens == want
    assert list(paused) and paused.tokens == want


def test_idle_conversations_give_way_when_memory_is_short(chat, monkeypatch):
    want, make_session = answer(chat, "x" * 20).tokens, geartrain.Model.session

    def only_alone(model):
        if model.memory()["sessions_bytes"] > 0:
            raise geartrain.Error("out of memory")
        return make_session(model)

    monkeypatch.setattr(geartrain.Model, "session", only_alone)
    monkeypatch.setattr(geartrain.Session, "copy", lambda _: only_alone(chat.model))
    stream = answer(chat, "x" * 20)
    assert (stream.tokens, stream.reused_count) == (want, 0)
    busy = chat.stream("y" * 20)
    next(busy)
    with pytest.raises(geartrain.Error, match="out of memory"):
        answer(chat, "z")


def test_another_failure_leaves_the_idle_conversations(chat, monkeypatch):
    def refuse(*_):
        raise geartrain.Error("index 100 is out of range")

    answer(chat, "x" * 20)
    with monkeypatch.context() as patch, pytest.raises(geartrain.Error, match="out of range"):
        patch.setattr(geartrain.Session, "__call__", refuse)
        answer(chat, "y")
    assert answer(chat, "x" * 20).reused_count > 0


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_streams_while_its_parent_holds_the_lock(chat):
    want = answer(chat, "x" * 20).tokens
    with chat._conversations._lock:
        if (child := os.fork()) == 0:
            signal.alarm(20)
            os._exit(answer(chat, "x" * 20).tokens != want)
    assert os.waitpid(child, 0)[1] == 0


def test_a_seed_repeats_the_draws(chat):
    first, again, other = (answer(chat, "a", 20, top_p=0.95, seed=s).tokens for s in (1, 1, 2))
    assert first == again != other
    assert answer(chat, "a", temperature=5, top_k=1).tokens == answer(chat, "a").tokens


def test_a_full_context_is_said_plainly(chat, folders):
    with pytest.raises(ContextFullError, match="holds 256 tokens, and the prompt has 257"):
        chat.stream("x" * 256)
    stream, pieces = chat.stream("x" * 250), []
    with pytest.raises(ContextFullError, match="the prompt has 251 and the answer 6"):
        pieces.extend(stream)
    assert "".join(pieces) == Reference(folders["qwen3"]).check(
        chat.stream("x" * 250, 6), "x" * 250, 6
    )
    assert answer(chat, "x" * 255, 1).finish_reason == "max_new_tokens"
    assert answer(chat, "x", 0).tokens == []


@pytest.mark.parametrize(
    "prompt, options, message",
    [
        ([], {}, "must be text or a list"),
        (user("a"), {}, "must be text or a list"),
        ([user("a"), {"role": "user"}], {}, "message 1 must have a role and a content"),
        ([{"role": "gear", "content": "a"}], {}, "no such role: gear"),
        ("\ud800", {}, "cannot be turned into tokens"),
        ("a", {"template_variables": {}}, "need messages"),
        ("a", {"max_new_tokens": -1}, "max_new_tokens must be"),
        ("a", {"temperature": float("nan")}, "temperature must be"),
        ("a", {"top_p": 1.5}, "top_p must be"),
        ("a", {"top_k": 2.5}, "top_k must be"),
        ("a", {"seed": "1"}, "seed must be"),
    ],
)
def test_wrong_calls_fail_before_the_stream_starts(chat, prompt, options, message):
    with pytest.raises(geartrain.Error, match=message):
        chat.stream(prompt, **options)


def test_later_loads_need_neither_torch_nor_transformers(chat, folders):
    printed = run_python(
        "import sys; sys.modules.update(torch=None, transformers=None, huggingface_hub=None)",
        "import geartrain",
        f"load, folder = geartrain.text.from_pretrained, '{folders['qwen3']}'",
        f"print(ascii(''.join(load(folder).stream([{user('Hi')}], 12))))",
        "try: load(folder, context_size=99)\nexcept geartrain.Error as error: print(error)",
        "sys.modules['tokenizers'] = None",
        "try: load(folder)\nexcept geartrain.Error as error: print(error)",
    ).splitlines()
    assert printed[0] == ascii("".join(chat.stream([user("Hi")], 12)))
    assert "must be exported" in printed[1] and 'pip install torch "transformers' in printed[1]
    assert 'pip install "geartrain[text]"' in printed[2]


class Exports:
    """Counts them through `progress`."""

    def __init__(self, folder):
        self.folder, self.count = folder, 0

    def __call__(self, stage, done, total):
        self.count += stage == "packing"

    def load(self, **options):
        return from_pretrained(self.folder, progress=self, **options)


def test_the_cache_never_gives_a_stale_model(folders, tmp_path, cache, monkeypatch):
    exports = Exports(shutil.copytree(folders["gpt2"], tmp_path / "stale"))
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: answer(exports.load(), "gear").tokens, range(2))
    assert first == second and exports.count == 1
    # Other weights, and an end token that they come to.
    save_model(exports.folder, "gpt2", byte_level_tokenizer(), seed=1, num_hidden_layers=1)
    want = Reference(exports.folder).greedy("gear", 12)
    transformers.GenerationConfig(eos_token_id=[2, want[4]]).save_pretrained(exports.folder)
    stream = answer(exports.load(), "gear")
    assert (stream.tokens, stream.finish_reason) == (want[: want.index(want[4]) + 1], "end_token")
    assert exports.count == 2 and len(list(cache.glob("stale-*/*"))) == 2

    monkeypatch.setitem(sys.modules, "transformers", None)
    for options in ({"context_size": 16}, {"config": {"quantize": {"weights": "int8"}}}):
        with pytest.raises(geartrain.Error, match="must be exported"):
            exports.load(**options)
    monkeypatch.setattr(geartrain._native, "version", "99.0")
    with pytest.raises(geartrain.Error, match="must be exported"):
        exports.load()


def test_options_and_the_files_that_they_name_reach_the_export(folders, tmp_path, monkeypatch):
    samples = tmp_path / "samples é.safetensors"
    samples.touch()
    exports = Exports(folders["gpt2"])
    with pytest.raises(geartrain.Error, match="samples é.safetensors"):
        exports.load(config={"weights": str(samples)})
    ids = numpy.arange(20, 28)[None]
    safetensors.numpy.save_file({"input_ids": ids, "position": numpy.array([0])}, samples)
    quantize = {"weights": "int8", "activations": "int8", "calibration": str(samples)}
    options = {"config": {"quantize": quantize, "max_plans": 2}, "context_size": 16}
    model = exports.load(**options)
    assert model.context_size == 16
    with pytest.raises(ContextFullError):
        answer(model, "gear", 99)
    monkeypatch.setitem(sys.modules, "transformers", None)
    exports.load(config={"max_plans": 2, "quantize": quantize}, context_size=16)
    safetensors.numpy.save_file({"input_ids": ids + 1, "position": numpy.array([0])}, samples)
    with pytest.raises(geartrain.Error, match="files have changed"):
        exports.load(**options)


@pytest.mark.parametrize("file", ["model.gt", "record"])
def test_a_damaged_entry_is_named_or_made_anew(file, folders, cache, tmp_path, monkeypatch):
    exports = Exports(folders["gpt2"])
    want = answer(exports.load(), "gear").tokens
    monkeypatch.setenv("GEARTRAIN_CACHE", str(tmp_path))
    exports.count = 0
    for path in shutil.copytree(cache, tmp_path / "text").glob(f"gpt2-*/{file}"):
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= 1
        path.write_bytes(data)
    with monkeypatch.context() as patch, pytest.raises(geartrain.Error, match=f"{file} is damaged"):
        patch.setitem(sys.modules, "transformers", None)
        exports.load()
    assert answer(exports.load(), "gear").tokens == want
    with pytest.raises(geartrain.Error, match="abacus"):
        exports.load(device="abacus")
    assert exports.count == 1


def test_what_cannot_be_exported_is_refused_with_the_cause(folders, tmp_path, cache):
    mixed = {"layer_types": ["conv", "full_attention"]}
    recurrent = save_model(tmp_path / "refused", "lfm2", byte_level_tokenizer(), **mixed)
    bare = shutil.copytree(
        folders["qwen3"],
        tmp_path / "bare",
        ignore=lambda *_: ["tokenizer.json", "tokenizer_config.json"],
    )
    for folder, options, message in [
        (recurrent, {}, "cannot export .* layer 0 is a LinearAttentionLayer"),
        (bare, {}, "tokenizer"),
        (tmp_path, {}, "cannot read"),
        (tmp_path / "absent", {}, "there is no folder"),
        (folders["gpt2"], {"context_size": 257}, "only 256 positions"),
        (tmp_path, {"config": {"quantise": {}}}, "unknown key 'quantise'"),
        (tmp_path, {"device": "abacus"}, "abacus"),
        (folders["gpt2"], {"revision": "main"}, "has no revisions"),
    ]:
        with pytest.raises(geartrain.Error, match=message):
            from_pretrained(folder, **options)
    assert not list(cache.glob("refused-*/")) and not list(cache.glob("*.part"))


def chat_command(*arguments):
    return [sys.executable, "-m", "geartrain.text", *map(str, arguments)]


def test_the_command_answers_each_line(chat, folders):
    def run(text, *arguments):
        done = subprocess.run(chat_command(*arguments), input=text, capture_output=True, timeout=99)
        return done.returncode, done.stdout.decode(), done.stderr.decode()

    first = "".join(chat.stream([SYSTEM, user("One")], 8))
    turns = [SYSTEM, user("One"), {"role": "assistant", "content": first}, user("Two")]
    second = "".join(chat.stream(turns, 8))
    options = ("--max-new-tokens", 8, "--system", SYSTEM["content"])
    got = run(b"One\n\nTwo\n/new\nOne", folders["qwen3"], *options)
    assert got == (0, f"{first}\n{second}\n{first}\n", "")
    plain = "".join(from_pretrained(folders["gpt2"]).stream("One", 8))
    assert run(b"One\n", folders["gpt2"], *options[:2]) == (0, f"{plain}\n", "")
    code, _, error = run(b"x" * 300, folders["qwen3"])
    assert code == 1 and error.startswith("error: the context is full")
    code, _, error = run(b"", folders["qwen3"], "--top-p", 7)
    assert code == 2 and "top_p must be" in error


def test_the_terminal_outlives_ctrl_c_and_errors_and_ends_on_ctrl_d(chat, folders):
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        chat_command(folders["qwen3"]), stdin=theirs, stdout=theirs, stderr=theirs
    )

    def expect(ending):
        shown = b""
        while not re.search(ending + rb".*> \Z", shown, re.DOTALL):
            assert select.select([ours], [], [], 60)[0], shown
            shown += os.read(ours, 4096)

    try:
        expect(b"Ctrl-D leaves")
        os.write(ours, b"Hello\n")
        expect(b"the context is full")
        # readline sees a signal only once it waits for a key.
        while not select.select([ours], [], [], 0.5)[0]:
            process.send_signal(signal.SIGINT)
        expect(b"Ctrl-D leaves")
        os.write(ours, b"\x04")
        assert process.wait(60) == 0
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)
