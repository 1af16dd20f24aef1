"""--ir and --disable-pass."""

import functools
import re

import numpy as np
import pytest

from tests.gpu.conftest import cuda  # noqa: F401
from tests.helpers import mutations
from tests.helpers.checkpoints import random_tokens, tiny_checkpoint
from tests.models.oracle import assert_same_bits

TOKENS = random_tokens(40)
PHASES = "--prompt-tokens", 37


class Editor:
    def __init__(self, lathe, model, folder):
        self.lathe, self.model, self.path = lathe, model, folder / "edited.mlir"
        self.dump = functools.cache(
            lambda stage, *options: lathe("inspect", model, "--stage", stage, *options).stdout
        )

    def flags(self, text):
        self.path.write_bytes(text.encode())
        return "--ir", self.path

    def logits(self, text=None, *options):
        flags = self.flags(text) if text else ()
        return self.lathe.logits(self.model, TOKENS, *PHASES, *flags, *options)

    def error(self, text, *options):
        return self.lathe.error("explain", self.model, *self.flags(text), *options)


@pytest.fixture(scope="module")
def editor(lathe, bare_model, tmp_path_factory):
    return Editor(lathe, bare_model, tmp_path_factory.mktemp("edits"))


def edit(text, pattern, replacement, count=1):
    edited = re.sub(pattern, replacement, text, count=count)
    assert edited != text
    return edited


def decisions(lathe, model, *options, **kwargs):
    listed = lathe.json("explain", model, *options, **kwargs)["decisions"]
    return {d["what"]: f"{d['choice']}: {d['why']}" for d in listed}


def test_every_dump_resumes_to_the_same_plan(lathe, bare_model, tmp_path):
    flags = "--quantize", "q8_0"
    lathe("inspect", bare_model, "--dump-dir", tmp_path, *flags)
    *dumps, plan = sorted(tmp_path.iterdir())
    assert len(dumps) > 10
    for dump in dumps:
        resumed = lathe("inspect", bare_model, "--stage", "plan", "--ir", dump, *flags).stdout
        assert resumed == plan.read_text(), dump
    assert "a plan cannot be compiled again" in lathe.error("explain", bare_model, "--ir", plan)
    dumps[0].write_text(edited := "// mine\n" + dumps[0].read_text())
    assert "another name" in lathe.error(
        "inspect", bare_model, "--ir", dumps[0], "--dump-dir", tmp_path
    )
    assert dumps[0].read_text() == edited


@pytest.mark.parametrize("stage", ["import", "graph", "kernel"])
def test_an_unedited_dump_gives_the_same_bits(editor, stage):
    as_on_windows = "\ufeff" + editor.dump(stage).replace("\n", "\r\n")
    assert_same_bits(editor.logits(as_on_windows), editor.logits())


def test_what_lathe_opt_has_run_is_taken_up(editor, lathe, bin_dir):
    passes = "--fuse-attention --merge-matmuls --fuse-epilogues --fuse-prologues --split-phases"
    text = type(lathe)(bin_dir / "lathe-opt")(*passes.split(), stdin=editor.dump("import")).stdout
    assert_same_bits(editor.logits(text), editor.logits())


@pytest.mark.parametrize("stage", ["import", "kernel"])
def test_a_scale_changes_the_logits(editor, stage):
    """One file holds each edit in turn, so the compile cache must go by its text."""
    for factor in 2.0, -0.5:
        scaled = rf"%out = graph.scale \1 by {factor} : \2\n return %out : \2"
        text = edit(editor.dump(stage), r"return (\S+) : (tensor<\S+xf32>)", scaled, count=0)
        assert_same_bits(editor.logits(text), editor.logits() * np.float32(factor))


def test_another_schedule_shows_in_the_code_and_keeps_the_bits(editor, lathe):
    schedule = "task_rows = 15, task_columns = 64, tile_rows = 5, stream_rows = 8>"
    text = edit(editor.dump("kernel"), r"task_rows[^>]*tile_rows[^>]*>", schedule, count=0)
    text = edit(text, r"task_rows = (16|48)\b", "task_rows = 7", count=0)
    assert "tile5_f32" not in editor.dump("asm")
    code = lathe("inspect", editor.model, "--stage", "asm", *editor.flags(text)).stdout
    assert "tile5_f32" in code
    assert_same_bits(editor.logits(text), editor.logits())


def test_an_artifact_holds_the_edit(editor, lathe, tmp_path):
    text = edit(editor.dump("graph"), r"scale = \S+", "scale = 0.0", count=0)
    lathe("compile", editor.model, "-o", artifact := tmp_path / "a.lathe", *editor.flags(text))
    edited = lathe.logits(artifact, TOKENS, *PHASES)
    assert_same_bits(edited, editor.logits(text))
    # The first row has one position to attend to, whatever the scale.
    assert_same_bits(edited[:1], editor.logits()[:1])
    assert (edited[1:] != editor.logits()[1:]).any(-1).all()
    for flags in editor.flags(text), ("--disable-pass", "fuse-rows"):
        assert f"already compiled, so {flags[0]}" in lathe.error("explain", artifact, *flags)


def test_a_gpu_takes_its_own_dumps_and_forms(cuda, bare_model, tmp_path):  # noqa: F811
    editor = Editor(cuda, bare_model, tmp_path)
    text = editor.dump("kernel", *cuda.options)
    smaller = edit(text, "task_rows = 128", "task_rows = 64", count=0)
    ptx = cuda("inspect", bare_model, "--stage", "ptx", *cuda.options, *editor.flags(smaller))
    assert ptx.stdout != editor.dump("ptx", *cuda.options)
    assert_same_bits(editor.logits(smaller, *cuda.options), editor.logits(None, *cuda.options))
    odd = edit(text, "task_rows = 128", "task_rows = 100")
    assert "must be one of: f16 128 by 64, f16 64 by 64" in editor.error(odd, *cuda.options)
    assert "--device" in editor.error(text, "--device", "cpu")
    assert "targets=cuda:sm_90" in editor.error(
        editor.dump("kernel", "--target", "cuda:sm_90"), *cuda.options
    )
    on_cpu = editor.dump("graph")
    assert "--device" in editor.error(on_cpu, *cuda.options)
    assert cuda.json("explain", bare_model, *editor.flags(on_cpu))["device"] == "cpu"


@pytest.mark.parametrize(
    "flags",
    [
        "-O0",
        "--kv f32",
        "--quantize q8_0",
        "--head logits",
        "--prefill-mode cpu-f32",
        "--disable-pass fuse-rows",
        "--cpu x86-64",
    ],
)
def test_flags_that_come_too_late_are_refused(editor, flags):
    message = editor.error(editor.dump("kernel"), *flags.split())
    assert f"so this {flags.split()[0]} " in message


def test_a_dump_keeps_the_options_that_made_it(editor, lathe):
    flags = "--kv", "f32", "--quantize", "q8_0", "--disable-pass", "fuse-head"
    text = editor.dump("graph", *flags)
    assert_same_bits(editor.logits(text), editor.logits(None, *flags))
    editor.flags(text)
    said = decisions(lathe, editor.model, env={"LATHE_IR": editor.path})
    assert said["IR"].endswith("resumes after pack-weights, and was made without fuse-head")
    assert said["KV cache"].startswith("f32") and said["head"].startswith("logits")


def test_other_refusals(editor, lathe, tmp_path):
    text = editor.dump("kernel")
    assert "filtered or folded" in editor.error(editor.dump("graph", "--layer", "0"))
    assert "--ir: " in lathe.error("explain", editor.model, "--ir", tmp_path / "absent")
    flags = editor.flags(text)
    assert "already past" in lathe.error("inspect", editor.model, "--stage", "graph", *flags)
    targets = "--target", "host", "--target", "vulkan", "-o", tmp_path / "a.lathe"
    assert "one --target" in lathe.error("compile", editor.model, *flags, *targets)
    wider = tiny_checkpoint(tmp_path / "wider", intermediate_size=128)
    assert "ffn_gate.weight as 128x64 in f32" in lathe.error("explain", wider, *flags)


@pytest.mark.parametrize(
    ("stage", "pattern", "replacement", "message"),
    [
        ("import", r"graph\.silu", "graph.sillu", "is unknown"),
        ("import", r"graph\.silu", "[" * 100, "nest too deeply"),
        ("import", r"graph\.silu", "affine_map<() -> (--1)>", "no affine maps"),
        ("import", r'weight "output_norm', 'weight "nothing', "no tensor nothing.weight"),
        ("import", r"<96x64, f32>", "<96x64, f16>", "as 96x64 in f32, not as"),
        ("import", r"\{epsilon", "{grups = 2, epsilon", "cannot have the attribute grups"),
        ("import", r"(graph.mask \S+ )%positions", r"\1%tokens", "needs the positions"),
        ("import", r"(graph.append .*%positions)", r"\1 {wanted}", "must be the second append"),
        ("import", r'cache "blk.1.keys', 'cache "blk.0.keys', "two caches blk.0.keys"),
        ("import", r"keys, 2x16x", "keys, 4294967296x4294967296x", "at most 16777216"),
        ("import", r"graph.max_context = \d+", "graph.max_context = 0", "a positive i64"),
        ("graph", r"@greedy", "@other", "@other is never run"),
        ("graph", r"graph\.silu", "graph.center", "cannot be in an epilogue"),
        ("graph", r"(graph.take_rows \S+ )%wanted", r"\1%positions", "wanted"),
        ("kernel", r"task_rows = 16", "task_rows = 0", "must be positive"),
        ("kernel", r"task_rows = 16", "task_rows = 1000000", "takes at most 1024"),
        ("kernel", r"schedule = ", "device = 1, schedule = ", "device to be from 0 to 0"),
    ],
)
def test_an_error_has_its_line(editor, stage, pattern, replacement, message):
    original = editor.dump(stage)
    line = original.count("\n", 0, re.search(pattern, original).start()) + 1
    error = editor.error(edit(original, pattern, replacement, count=0))
    assert re.search(rf"edited.mlir:{line}:\d+: .*{re.escape(message)}", error), error


def test_errors_of_a_whole_model(editor):
    assert ":1:1: expected one module" in editor.error("")
    assert "no function @forward" in editor.error(edit(editor.dump("import"), "@forward", "@f"))
    aliases = "#a0 = []\n" + "".join(f"#a{i + 1} = [#a{i}]\n" for i in range(50_000))
    assert "nest too deeply" in editor.error(aliases + editor.dump("import"))
    rounded = "!graph.weight<96x64, q8_0>"
    twice = edit(
        editor.dump("graph"),
        r"(%\S+ = graph.convert) (\S+) : (!graph.weight<96x64, f32>)",
        rf"%rounded = graph.convert \2 : \3 to {rounded}\n\1 %rounded : {rounded}",
    )
    assert "format a second time" in editor.error(twice)
    vectors = edit(editor.dump("kernel"), r"panel = 1>", "panel = 16>", count=0)
    assert "needs its weight as !graph.weight<1x64, f32, panel = 1>" in editor.error(vectors)
    chain = "".join(f"%x{i + 1} = graph.add %x{i}, %x{i} : \\2, \\2\n" for i in range(60))
    doubling = rf"%x0 = graph.silu \1 : \2\n{chain} return %x60 : \2"
    text = edit(editor.dump("import"), r"return (\S+) : (\S+)", doubling)
    assert "too long a chain" in editor.error(text)


def test_mutations_run_or_are_refused(lathe, bare_model, tmp_path):
    outcomes = {}
    for stage in "import", "graph", "kernel":
        outcomes |= mutations.search(lathe, bare_model, stage, range(20), tmp_path)
    assert set(outcomes.values()) == {"ran", "refused"}, outcomes


def test_disabled_passes_are_left_out_and_recorded(lathe, bare_model):
    text = lathe("inspect", bare_model, "--stage", "graph", "--disable-pass", "Fuse_Attention")
    assert "graph.softmax" in text.stdout and "kernel.matmul" in text.stdout
    said = decisions(lathe, bare_model, env={"LATHE_DISABLE_PASS": "fuse-rows,fuse-head"})
    assert said["passes left out"].startswith("fuse-head, fuse-rows")
    assert said["head"].startswith("logits")


def test_passes_that_cannot_be_disabled(lathe, bare_model):
    command = "explain", bare_model, "--disable-pass"
    assert "use canonicalize, " in lathe.error(*command, "fuse", status=2)
    assert "cannot be left out, as it gives" in lathe.error(*command, "plan-memory", status=2)
    assert "needs the pass fuse-head" in lathe.error(*command, "fuse-head", "--head", "fused")
