"""Wrong arguments and wrong use raise exceptions, and leave the model as it was."""

import copy
import ctypes
import gc
import shutil
from pathlib import Path

import lathe
import numpy as np
import pytest
from lathe._calls import call as call_library
from lathe._options import PromptOptions

from tests.helpers.checkpoints import tiny_checkpoint

GREEDY = {"temperature": 0, "max_tokens": 20, "ignore_eos": True}
HELLO = [{"role": "user", "content": "Hello"}]
Input = lathe.InputError

WRONG_CALLS = [
    ("generate('')", Input, "the prompt is empty"),
    ("generate([])", Input, "the prompt is empty"),
    ("generate([1] * 1025)", Input, "1025 tokens but the context holds 1024"),
    ("stream([1] * 1025)", Input, "1025 tokens but the context holds 1024"),
    ("generate([1, 320])", Input, "320"),
    ("generate([-1])", Input, "-1"),
    ("generate([2**32 + 5])", Input, "4294967301 is outside"),
    ("generate([1.5])", TypeError, "list of integers"),
    ("generate([[1, 2]])", TypeError, "list of integers"),
    ("generate(b'bytes')", TypeError, "list of integers"),
    ("generate(None)", TypeError, "list of integers"),
    ("generate('\\ud800')", Input, "not valid Unicode"),
    ("generate('a', max_token=1)", TypeError, "did you mean 'max_tokens'"),
    ("generate('a', thinking=True)", TypeError, "unexpected keyword argument 'thinking'"),
    ("generate('a', max_tokens=-1)", Input, 'max_tokens: "-1" is not a whole number from 0'),
    ("generate('a', max_tokens=1.5)", TypeError, r"max_tokens is 1.5, but must be int \| None"),
    ("generate('a', temperature='hot')", TypeError, "must be float"),
    ("generate('a', temperature=-1)", Input, "temperature"),
    ("generate('a', temperature=float('nan'))", Input, "temperature"),
    ("generate('a', top_p=2)", Input, "top.p"),
    ("generate('a', seed=-1)", Input, "seed"),
    ("generate('a', stop=[1])", TypeError, r"str \| Sequence\[str\]"),
    ("generate('a', stop='a\\0b')", Input, "zero byte"),
    ("generate('a', stop='\\ud800')", Input, "not valid Unicode"),
    ("generate('a', logit_bias={320: 1})", Input, "token id 320"),
    ("generate('a', logit_bias={'a': 1})", TypeError, r"Mapping\[int, float\]"),
    ("generate('a', cache=True)", TypeError, "give a lathe.Cache"),
    ("chat('Hello')", TypeError, "list of messages"),
    ("chat([{'content': 'Hello'}])", Input, "role"),
    ("chat([{'role': 'user', 'content': object()}])", TypeError, "not JSON"),
    (f"chat({HELLO}, chat_template='{{% if')", Input, "template"),
    (f"chat({HELLO}, thinking=True)", Input, "thinking"),
    ("logits([])", Input, "no tokens"),
    ("logits([1, 320])", Input, "320"),
    ("logits([1, 2], last=3)", Input, "from 0 to the 2 tokens"),
    ("logits([1] * 1025)", Input, "1025 tokens but the context holds 1024"),
    ("tokenize(b'bytes')", TypeError, "give a str"),
    ("detokenize([320])", Input, "no token id 320"),
    ("detokenize([-1])", Input, "no token id -1"),
]


@pytest.mark.parametrize("call, error, message", WRONG_CALLS, ids=[row[0] for row in WRONG_CALLS])
def test_a_wrong_call_names_its_cause_and_harms_nothing(model, call, error, message):
    before = model.generate("Hello", **GREEDY).tokens
    with pytest.raises(error, match=message):
        eval(f"model.{call}")
    assert model.generate("Hello", **GREEDY).tokens == before


@pytest.mark.parametrize(
    "options, error, message",
    [
        ({"contxt": 5}, TypeError, "did you mean 'context'"),
        ({"context": 0}, Input, "context"),
        ({"threads": 10**6}, Input, "1000000 threads"),
        ({"memory": "much"}, Input, "not a size"),
        ({"memory": 1000}, lathe.Error, "memory"),
        ({"kv": "f8"}, Input, "f8"),
        ({"cpu": "z80"}, Input, "z80"),
        ({"device": "abacus"}, Input, "abacus"),
        ({"device": "cuda"}, lathe.Error, "cuda"),
        ({"quantize": "q9"}, Input, "q9"),
        ({"precision": ["bf16"]}, TypeError, "precision"),
        ({"disable_pass": "polish"}, Input, "polish"),
        ({"ir": "not IR"}, Input, "IR"),
        ({"ir": Path("dump.mlir")}, TypeError, "must be str"),
    ],
    ids=str,
)
def test_wrong_options_of_load(folder, options, error, message):
    with pytest.raises(error, match=message):
        lathe.load(folder, **options)


def test_wrong_files(folder, artifact, tmp_path):
    with pytest.raises(Input, match="absent.gguf"):
        lathe.load(tmp_path / "absent.gguf")
    (tmp_path / "cut.lathe").write_bytes(artifact.read_bytes()[:5000])
    with pytest.raises(Input, match="cut.lathe"):
        lathe.load(tmp_path / "cut.lathe")
    with pytest.raises(TypeError, match="a str or a path"):
        lathe.load(None)
    with pytest.raises(Input, match="already compiled"):
        lathe.ir(artifact)
    with pytest.raises(Input, match="no stage 'binary'"):
        lathe.ir(folder, stage="binary")
    with pytest.raises(lathe.Error, match="absent/out.lathe"):
        lathe.compile(folder, output=tmp_path / "absent/out.lathe")


def test_the_keywords_are_the_librarys_options(model):
    """The library lists those that it knows when it meets another."""
    unknown, result = (ctypes.c_char_p * 2)(b"unknown=1"), ctypes.byref(ctypes.c_void_p())
    for kind, *request in (
        (lathe.LoadOptions, "model_load", b"m", unknown, None, result),
        (lathe.CompileOptions, "compile", b"m", b"out", unknown, None),
        (lathe.IrOptions, "print_ir", b"m", b"graph", unknown, None, result),
        (lathe.GenerateOptions, "generation_new", model._handle, None, None, 0, unknown, result),
        (PromptOptions, "chat_prompt", model._handle, None, 0, unknown, result),
    ):
        with pytest.raises(Input) as raised:
            call_library(*request)
        known = str(raised.value).split("use one of ")[1].split(", ")
        assert sorted(known) == sorted(kind.__annotations__)


def test_a_model_without_a_tokenizer_works_with_ids(tmp_path):
    with lathe.load(tiny_checkpoint(tmp_path), optimize=False) as model:
        assert not model.info.has_tokenizer
        reply = model.generate([1, 2], **GREEDY)
        assert (reply.text, len(reply.tokens)) == ("", 20)
        for call in (
            lambda: model.generate("a"),
            lambda: model.chat(HELLO),
            lambda: model.detokenize([1]),
        ):
            with pytest.raises(lathe.Error, match="no tokenizer"):
                call()


def test_a_closed_model_refuses_everything(model):
    cache = lathe.Cache(model)
    begun, unbegun = (model.stream("Hello", cache=cache, **GREEDY) for _ in range(2))
    next(begun)
    logits = model.logits("Hello")
    kept = logits.copy()
    model.close()
    model.close()
    for call in (
        lambda: model.generate([1]),
        lambda: model.chat(HELLO),
        lambda: model.logits([1], cache=cache),
        lambda: model.tokenize("a"),
        lambda: model.detokenize([1]),
        lambda: lathe.Cache(model),
        begun.finish,
        unbegun.finish,
    ):
        with pytest.raises(lathe.Error, match="the model is closed"):
            call()
    assert model.info.context == 1024
    np.testing.assert_array_equal(logits, kept)


def test_a_cache_serves_only_its_model(model, artifact):
    with lathe.load(artifact, context=64) as other, pytest.raises(Input, match="another model"):
        model.generate("Hello", cache=lathe.Cache(other))
    with pytest.raises(TypeError, match="lathe.load"):
        lathe.Model("model.gguf")
    with pytest.raises(TypeError, match="lathe.load"):
        lathe.Cache("model.gguf")


def test_streams_may_be_interleaved_and_abandoned(model):
    prompts = "Hello there", "Hello world", "Goodbye"
    expected = [model.generate(prompt, **GREEDY).text for prompt in prompts]
    streams = [model.stream(prompt, **GREEDY) for prompt in prompts]
    starts = [next(stream) for stream in streams]
    assert model.generate(prompts[2], **GREEDY).text == expected[2]
    streams[2].close()
    assert [starts[i] + "".join(streams[i]) for i in (1, 0)] == [expected[1], expected[0]]
    with pytest.raises(lathe.Error, match="closed or interrupted"):
        streams[2].finish()


def test_a_stream_keeps_its_model_alive(artifact, model):
    stream = lathe.load(artifact, context=64).stream("Hello", **GREEDY)
    gc.collect()
    assert stream.finish().text == model.generate("Hello", **GREEDY).text


def test_a_model_is_given_back_with_its_last_reference(artifact, tmp_path):
    def is_mapped():
        return str(path) in Path("/proc/self/maps").read_text()

    path = shutil.copy(artifact, tmp_path)
    model = lathe.load(path, context=64)
    assert is_mapped()
    model.close()
    assert not is_mapped()

    model = lathe.load(path, context=64)
    next(model.stream("Hello", **GREEDY))
    del model
    assert not is_mapped()


def test_a_copy_never_frees_twice(model):
    with pytest.raises(TypeError, match="load"):
        copy.deepcopy(model)
    twin = copy.copy(model)
    del twin
    assert len(model.generate("Hello", **GREEDY).tokens) == 20


def test_a_forked_child_is_told_to_load_its_own(python, artifact):
    script = """if True:
        import os, sys, lathe
        model = lathe.load(sys.argv[1], context=64, threads=2)
        stream = model.stream("a", ignore_eos=True)
        next(stream)
        if os.fork() == 0:
            try:
                model.generate("a")
            except lathe.Error as error:
                print(error)
            print(len(lathe.load(sys.argv[1], context=64).generate([1], max_tokens=1).tokens))
            sys.exit()
        sys.exit(os.wait()[1] or len(stream.finish().tokens) != 63)"""
    lines = python("-c", script, artifact).stdout.splitlines()
    assert lines == ["a model does not survive os.fork; load it in the process that uses it", "1"]


def test_a_missing_library_is_an_import_error(python, tmp_path):
    def message():
        return python("-c", "import lathe", env={"LATHE_LIBRARY_DIR": tmp_path}, status=1).stderr

    assert f"ImportError: lathe's library is not in {tmp_path}" in message()
    (tmp_path / "liblathe.so").write_text("no library")
    assert f"ImportError: cannot use {tmp_path}/liblathe.so" in message()
