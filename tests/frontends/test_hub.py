"""Hub names: the cache's layout, the choice of files, and downloads that go wrong."""

import filecmp
import json
import os
import shutil
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from huggingface_hub import scan_cache_dir, snapshot_download, try_to_load_from_cache

from tests.frontends.mock_hub import REPO, MockHub
from tests.frontends.model_files import CONFIG
from tests.helpers.hub import SMOLLM2

WEIGHTS = "model.safetensors"
TEXT = {
    "config.json": json.dumps(CONFIG).encode(),
    "generation_config.json": b"{}",
    "tokenizer.json": b"{ }",
    "tokenizer_config.json": b"{  }",
    "additional_chat_templates/tool use #1.jinja": b"",
}
UNNEEDED = {"README.md": b"r", "original/config.json": b"o", "consolidated.safetensors": b"c"}
GGUFS = [
    "m-BF16.gguf",
    "m-F16.gguf",
    "m-Q4_K.gguf",
    "m-Q4_K_M.gguf",
    "mmproj-F16.gguf",
    "Q8_0/m-Q8_0-00001-of-00002.gguf",
    "Q8_0/m-Q8_0-00002-of-00002.gguf",
]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with MockHub().running() as hub:
        hub.files = TEXT | UNNEEDED | {WEIGHTS: bytes(range(256)) * 4}
        hub.cache = tmp_path / "home/hub"
        hub.folder = hub.cache / "models--owner--repo"
        hub.snapshot = hub.folder / "snapshots" / hub.commit
        for name in list(os.environ):
            if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_")):
                monkeypatch.delenv(name)
        monkeypatch.setenv("HF_HOME", str(hub.cache.parent))
        monkeypatch.setenv("HF_ENDPOINT", hub.url + "/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        yield hub


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def resolve(driver, model=REPO, command="resolve", **env):
    return Path(driver.read(command, model, env=env)["path"])


def python_client(hub, **options):
    path = snapshot_download(REPO, cache_dir=hub.cache, endpoint=hub.url, token=False, **options)
    return Path(path)


def test_only_needed_files_are_fetched_and_only_once(driver, hub):
    result = driver.read("resolve", REPO)
    assert Path(result["path"]) == hub.snapshot
    assert result["progress"][WEIGHTS] == [1024, 1024]
    assert contents(hub.snapshot) == TEXT | {WEIGHTS: hub.files[WEIGHTS]}
    hub.requests.clear()
    assert resolve(driver) == hub.snapshot
    assert hub.requests == []


def test_weights_can_wait(driver, hub):
    assert contents(resolve(driver, command="resolve-text")) == TEXT
    driver.refuses("resolve", REPO, "HF_HUB_OFFLINE", env={"HF_HUB_OFFLINE": "yes"})
    hub.downloads.clear()
    resolve(driver)
    assert hub.downloads == [(WEIGHTS, 0)]


def test_shards_come_from_the_index(driver, hub):
    index = {"weight_map": {"x": "a.safetensors", "y": "b.safetensors"}}
    needed = {"a.safetensors": b"a", "b.safetensors": b"b"}
    needed["model.safetensors.index.json"] = json.dumps(index).encode()
    hub.files |= needed
    assert contents(resolve(driver)) == TEXT | needed


def test_an_unsupported_model_is_refused_before_its_weights(driver, hub):
    hub.files["config.json"] = b'{"model_type": "bert"}'
    driver.refuses("resolve", REPO, "'bert'")
    assert (WEIGHTS, 0) not in hub.downloads


@pytest.mark.parametrize(
    ("selector", "chosen"),
    [
        ("", ["m-Q4_K_M.gguf"]),
        (":q4-k-m", ["m-Q4_K_M.gguf"]),
        (":Q4_K", ["m-Q4_K.gguf"]),
        (":f16", ["m-F16.gguf"]),
        (":m-BF16.gguf", ["m-BF16.gguf"]),
        (":Q8_0", GGUFS[-2:]),
        (f":{GGUFS[-1]}", GGUFS[-2:]),
    ],
)
def test_gguf_selection(driver, hub, selector, chosen):
    hub.files = {name: name.encode() for name in GGUFS} | {"config.json": b"{}"}
    assert resolve(driver, REPO + selector, "resolve-text") == hub.snapshot / chosen[0]
    assert list(contents(hub.snapshot)) == chosen[:1]
    assert resolve(driver, REPO + selector) == hub.snapshot / chosen[0]
    assert sorted(contents(hub.snapshot)) == chosen


def test_selections_that_fail(driver, hub):
    hub.files = dict.fromkeys(GGUFS[:2], b"x")
    driver.refuses("resolve", REPO, "several", "m-BF16.gguf, m-F16.gguf")
    driver.refuses("resolve", f"{REPO}:Q2_K", "'Q2_K'", "m-BF16.gguf, m-F16.gguf")
    hub.files = {"pytorch_model.bin": b"x"}
    driver.refuses("resolve", REPO, "neither safetensors")


def test_the_python_client_uses_our_cache(driver, hub):
    resolve(driver)
    cached = try_to_load_from_cache(REPO, WEIGHTS, cache_dir=hub.cache)
    assert Path(cached) == hub.snapshot / WEIGHTS
    assert scan_cache_dir(hub.cache).warnings == []
    hub.downloads.clear()
    assert python_client(hub) == hub.snapshot
    assert {name for name, _ in hub.downloads} == set(UNNEEDED)


@pytest.mark.parametrize("older_client", [False, True])
def test_we_use_the_python_clients_cache(driver, hub, older_client):
    python_client(hub)
    if older_client:
        shutil.rmtree(hub.folder / "trees")
    hub.requests.clear()
    assert resolve(driver) == hub.snapshot
    assert hub.requests == []


@pytest.mark.parametrize("older_client", [False, True])
def test_a_partial_snapshot_is_completed_if_that_is_allowed(driver, hub, older_client):
    python_client(hub, allow_patterns=["config.json", WEIGHTS])
    if older_client:
        shutil.rmtree(hub.folder / "trees")
    hub.requests.clear()
    assert resolve(driver, HF_HUB_OFFLINE=1) == hub.snapshot
    assert hub.requests == []
    assert "tokenizer.json" in contents(resolve(driver))


def test_the_token_stays_with_the_endpoint(driver, hub):
    hub.cache.parent.mkdir()
    (hub.cache.parent / "token").write_text("made-up\r\n")
    resolve(driver)
    sent = {(url.startswith(hub.url + "/"), h["Authorization"]) for url, h in hub.requests}
    assert sent == {(True, "Bearer made-up"), (False, None)}


@pytest.mark.parametrize(
    ("faults", "starts"),
    [
        (["drop", "drop", 503], [0, 100, 200, 200]),
        (["drop", "ignore range"], [0, 100]),
        (["stall"], [0, 0]),
    ],
)
def test_downloads_go_on_after_a_fault(driver, hub, faults, starts):
    hub.faults[WEIGHTS] = faults
    assert contents(resolve(driver, HF_HUB_DOWNLOAD_TIMEOUT=1))[WEIGHTS] == hub.files[WEIGHTS]
    assert [start for name, start in hub.downloads if name == WEIGHTS] == starts


@pytest.mark.parametrize(
    ("name", "faults", "words", "resumes_at"),
    [
        (WEIGHTS, ["corrupt"], "checksum", 0),
        ("config.json", ["corrupt"], "checksum", 0),
        (WEIGHTS, ["overlong"], "more than", 0),
        (WEIGHTS, [403], "HF_TOKEN", 0),
        (WEIGHTS, ["drop", 500, 500, 500], "HTTP 500", 100),
    ],
)
def test_a_failed_download_leaves_nothing_final(driver, hub, name, faults, words, resumes_at):
    hub.faults[name] = faults
    driver.refuses("resolve", REPO, REPO, name, words)
    assert not (hub.snapshot / name).is_symlink()
    assert not (hub.folder / "blobs" / hub.blob_name(name)).exists()
    hub.downloads.clear()
    assert contents(resolve(driver))[name] == hub.files[name]
    assert hub.downloads[0] == (name, resumes_at)


@pytest.mark.parametrize("suffix", ["", ".incomplete"])
def test_a_bad_leftover_is_replaced(driver, hub, suffix):
    resolve(driver)
    blob = hub.folder / "blobs" / hub.blob_name(WEIGHTS)
    blob.unlink()
    blob.with_suffix(suffix).write_bytes(b"junk")
    assert contents(resolve(driver))[WEIGHTS] == hub.files[WEIGHTS]


def test_processes_share_one_download(driver, hub):
    hub.files[WEIGHTS] *= 8192
    with ThreadPoolExecutor() as pool:
        assert set(pool.map(resolve, [driver] * 4)) == {hub.snapshot}
    assert hub.downloads.count((WEIGHTS, 0)) == 1


def test_a_listing_cannot_lead_out_of_the_cache(driver, hub):
    hub.files = {"../m.gguf": b"x"}
    driver.refuses("resolve", REPO, "not the Hub's")
    assert hub.downloads == []


def test_paths_and_mistyped_paths(driver, hub):
    Path("models/here").mkdir(parents=True)
    assert resolve(driver, "models/here") == Path("models/here")
    for path in ["m.gguf", "./models/x", "a/b/c", "models/x.gguf", ""]:
        driver.refuses("resolve", path, path, "no such file or folder")
    assert hub.requests == []
    driver.refuses("resolve", "models/heer", "not a file or folder", hub.url, "HF_TOKEN")
    assert not hub.cache.exists()


def test_an_unusable_cache_or_endpoint(driver, hub):
    Path("file").touch()
    driver.refuses("resolve", REPO, "cannot write", "HF_HOME", env={"HF_HUB_CACHE": "file/hub"})
    no_tls = hub.url.replace("http", "https")
    driver.refuses("resolve", REPO, no_tls, "network", env={"HF_ENDPOINT": no_tls})


@pytest.mark.parametrize("variable", ["CURL_CA_BUNDLE", "SSL_CERT_FILE"])
def test_a_private_certificate_authority(driver, hub, monkeypatch, variable):
    command = "openssl req -x509 -newkey ed25519 -nodes -keyout key.pem -out ca.pem -subj /CN=hub"
    subprocess.run([*command.split(), "-addext", "subjectAltName=IP:127.0.0.1"], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("ca.pem", "key.pem")
    monkeypatch.delenv("CURL_CA_BUNDLE", raising=False)
    with MockHub().running(tls) as secure:
        secure.files = hub.files
        monkeypatch.setenv("HF_ENDPOINT", secure.url)
        driver.refuses("resolve", REPO, "certificate", "CURL_CA_BUNDLE")
        assert resolve(driver, **{variable: "ca.pem"}) == hub.snapshot


def test_the_real_hub(driver, smollm2, tmp_path):
    fetched = resolve(driver, SMOLLM2, "resolve-text", HF_HUB_CACHE=tmp_path)
    assert filecmp.cmp(fetched / "tokenizer.json", smollm2 / "tokenizer.json", shallow=False)
    assert driver.read("text", fetched)["end_tokens"] == [2]
    assert resolve(driver, SMOLLM2) == smollm2
