"""The page of `lathe inspect --html`, as Chromium shows it."""

import json
import re
from dataclasses import replace

import pytest

from tests.helpers import browser
from tools.benchmarks import make_model, shapes

MARKUP = "</script><img src=x onerror=alert(1)><!--<script>@DATA@&amp;"
TARGET = "--target", "x86-64-v4-vnni"


def shown(path, state=""):
    document, console = browser.load(path, state)
    assert console == []
    for element in document.walk():
        assert "src" not in element.attributes
        assert element.attributes.get("href", "#").startswith("#")
    assert len(document.all("script")) == 2
    assert not re.search(r"NaN|undefined|\[object", str(document.all("main")))
    return document


@pytest.fixture
def page(lathe, tmp_path):
    def show(model, *options, state=""):
        lathe("inspect", model, "--html", tmp_path / "page.html", *options)
        return shown(tmp_path / "page.html", state)

    return show


@pytest.fixture
def config(bare_model, tmp_path):
    """The tiny model with five layers, and with no weights."""
    path = tmp_path / "config.json"
    settings = json.loads((bare_model / "config.json").read_text())
    path.write_text(json.dumps(settings | {"num_hidden_layers": 5, "dtype": "bfloat16"}))
    return path


def test_every_view_of_a_config_alone(lathe, page, config):
    options = *TARGET, "--quantize", "q8_0"
    document = page(config, *options, state="pass=fuse-attention&phase=decode")
    summary = lathe.json("inspect", config, *options)
    assert "no weights" in document.texts(".notice")[0]

    assert document.texts("#graph h2") == ["input", "5×layers 0–4", "output"]
    assert document.texts("#graph .repeated .name").count("matmul") == 7
    assert {"attn_q", "keys", "bf16"} <= set(document.texts("#graph .repeated text"))

    passes = document.texts("#passes .entry b")
    assert (passes[0], *passes[-3:]) == ("import", "plan-memory", "emit loops", "machine code")
    assert all(re.search(r"\d [µm]?s", entry) for entry in document.texts("#passes .entry"))
    removed, added = (" ".join(document.texts(f"#passes .{m}")) for m in ("removed", "added"))
    assert (removed.count("graph.softmax"), added.count("kernel.attention")) == (1, 1)
    assert "graph.silu" not in removed + added

    assert len(document.all("#kernels .entry")) == summary["kernels"]
    facts = document.texts("#kernels dl")[0]
    assert "layers 0–4" in facts and "ffn_gateq8_0" in facts
    ir, code = document.texts("#kernels .listing")
    assert "kernel.matmul" in ir and "vpdpbusd" in code
    assert document.texts("#kernels .tabs")[0] == "kernelllvmasm"

    assert f"{summary['decode_launches']} launches on cpu" in document.texts("#placement h3")[1]
    assert "fused in 5 of 5 layers" in document.texts("#placement td")
    assert "Add --profile" in document.texts("#profile")[0]

    # The picture's buffers are the plan's, and none hides another.
    view = "--stage", "plan", "--phase", "decode"
    plan = lathe("inspect", config, *view, *options).stdout
    drawn = re.findall(r"a row at ([\d,]+)", " ".join(document.texts("#memory .node title")))
    planned = re.findall(r"plan.buffer at (\d+)", plan)
    assert len(drawn) > 12
    assert [at.replace(",", "") for at in drawn[:12]] == planned[:12]
    boxes = [
        [float(rect.attributes[key]) for key in ("x", "y", "width", "height")]
        for rect in document.all("#memory rect")
    ]
    for i, (x, y, w, h) in enumerate(boxes):
        for u, v, width, height in boxes[:i]:
            assert min(x + w, u + width) <= max(x, u) or min(y + h, v + height) < max(y, v) + 0.01
    assert {"token_embd", "keys", "every position"} <= set(document.texts("#memory td"))


def test_a_gpu_that_is_not_here_shares_the_layers(page, config):
    document = page(config, "--target", "cuda:sm_90", "--device-memory", "256KiB", "-c", 8)
    decode = document.texts("#placement h3")[1]
    assert "on cpu" in decode and "on cuda:sm_90" in decode and "between them" in decode
    assert document.all("#placement .track .moved")
    assert "kernelsimtptx" in document.texts("#kernels .tabs")
    assert ".target sm_90" in document.texts("#kernels .listing")[1]


def test_an_artifact_shows_each_target(lathe, bare_model, tmp_path):
    artifact, path = tmp_path / "tiny.lathe", tmp_path / "page.html"
    code = {
        "x86-64-v3": "vfmadd",
        "aarch64": "fmla",
        "vulkan": "OpEntryPoint",
        "metal": "kernel void",
    }
    lathe("compile", bare_model, "-o", artifact, *(f"--target={target}" for target in code))
    targets = lathe.json("inspect", artifact, "--html", path)["targets"]
    for target, instruction in zip(targets, code.values(), strict=True):
        document = shown(path, f"target={target}")
        assert instruction in document.texts("#kernels .listing")[0]
    assert "attention" in document.texts("#graph .name")
    assert "holds no IR" in document.texts("#passes")[0]
    assert document.all("#memory rect")


def test_the_profile_has_a_roofline_for_each_phase(page, bare_model):
    document = page(bare_model, "--profile")
    kernels = set(document.texts("#kernels .entry b"))
    for card, phase in zip(document.all("#profile .card"), ["prefill", "decode"], strict=True):
        assert card.texts("h2")[0].startswith(phase)
        assert len(card.all(".roof")) >= 2 and len(card.all("circle")) >= 5
        assert "attention" in " ".join(card.texts("td code"))
        assert set(card.texts("td code")) <= kernels


def test_markup_stays_text(lathe, page, bare_model, tmp_path):
    folder = tmp_path / MARKUP
    folder.parent.mkdir()
    folder.symlink_to(bare_model)
    dump = lathe("inspect", folder, "--stage", "graph").stdout
    for name in '.keys"', '.attn_output"', 'layers"':  # Tensors, labels and a decision.
        assert name in dump
        dump = dump.replace(name, f'{name[:-1]}{MARKUP}"')
    (tmp_path / "edited.mlir").write_text(dump)
    document = page(folder, "--ir", tmp_path / "edited.mlir", state="show=result")
    assert not document.all("img")
    for part in "h1", "#graph", "#passes", "#placement", "#memory":
        assert MARKUP in document.texts(part)[0]


def test_the_policy_stops_requests_and_other_scripts(lathe, chat_artifact, tmp_path):
    path = tmp_path / "page.html"
    lathe("inspect", chat_artifact, "--html", path)
    planted = '<img src="missing.png"><script>document.body.id = "ran"</script><header>'
    path.write_text(path.read_text().replace("<header>", planted, 1))
    document, console = browser.load(path)
    assert not document.all("#ran")
    assert ["Content Security Policy" in line for line in console] == [True, True]


def test_glm_fits_in_10_mb(lathe, tmp_path):
    model, path = tmp_path / "glm.gguf", tmp_path / "page.html"
    make_model.write_model(
        model, "q4_k_m", replace(shapes.SHAPES["glm5.2"], layers=78), hollow=True
    )
    assert lathe.json("inspect", model, "--html", path, *TARGET)["html_bytes"] < 10e6
    assert path.stat().st_size < 10e6
    copies = [int(text[:-1]) for text in shown(path).texts("#graph .times")]
    assert sorted(copies) == [3, 18, 57]


def test_a_config_gives_its_quantization(lathe, config):
    scheme = {"quant_method": "gptq", "bits": 4, "group_size": 32}
    config.write_text(json.dumps(json.loads(config.read_text()) | {"quantization_config": scheme}))
    graph = lathe("inspect", config.parent, "--stage", "import").stdout
    formats = dict(re.findall(r'graph.weight "(.+?).weight" : .*?, (\w+)>', graph))
    assert (formats["blk.4.ffn_up"], formats["token_embd"]) == ("gptq4_g32_f16", "bf16")


def test_what_the_page_refuses(lathe, config, tmp_path):
    path, before = tmp_path / "page.html", config.read_text()
    assert "has no weights" in lathe.error("inspect", config, "--html", path, "--profile")
    assert "--html" in lathe.error("inspect", config, "--profile", status=2)
    assert "model's files" in lathe.error("inspect", config, "--html", config)
    assert "nowhere" in lathe.error("inspect", config, "--html", tmp_path / "nowhere/page.html")
    assert "no model.safetensors" in lathe.error("logits", tmp_path, "--tokens", 1, "-o", path)
    assert (list(tmp_path.iterdir()), config.read_text()) == ([config], before)
    config.write_text("{")
    assert "config.json:1" in lathe.error("inspect", config, "--html", path)
