"""Files, paths and locales as people have them: the clean result, or an error with the cause."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.helpers.cli import Lathe
from tests.helpers.server import Server

IR = "ir", "lathe-opt"
TEXT = "One line,\nand a café.\n"
SOUND = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "mark": lambda text: text.encode("utf-8-sig"),
    "two marks": lambda text: ("\ufeff" + text).encode("utf-8-sig"),
    "utf-16 be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "powershell": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode("utf-16-le"),
}
# With the place of the first fault in TEXT.
REFUSED = {"latin-1": ":2:10:", "utf-16-le": ":1:2:", "utf-32": ":1:1:"}


@pytest.mark.parametrize("form", SOUND)
def test_a_text_is_the_same_however_it_was_saved(lathe, artifact, form):
    expected = lathe.json("tokenize", artifact, TEXT)
    assert lathe.json("tokenize", artifact, stdin=SOUND[form](TEXT)) == expected


@pytest.mark.parametrize("encoding", REFUSED)
def test_what_would_be_a_guess_is_refused_with_its_place(lathe, artifact, encoding):
    message = lathe.error("tokenize", artifact, stdin=TEXT.encode(encoding)).decode()
    assert f"stdin{REFUSED[encoding]}" in message and "save it as UTF-8" in message


def test_an_argument_keeps_its_line_ends(lathe, artifact):
    assert lathe.json("tokenize", artifact, "a\r\nb") != lathe.json("tokenize", artifact, "a\nb")


@pytest.mark.parametrize(
    "role", ["prompt", "evaluation", "calibration", "tokens", "template", "chat", "ir", "lathe-opt"]
)
def test_every_file_is_read_that_way(lathe, bin_dir, gguf, tmp_path, role):
    file, output = tmp_path / "ma pièce", tmp_path / "out"
    chat = json.dumps({"messages": [{"role": "user", "content": "é"}]}, indent=1)
    quantize = "quantize", gguf, "--quantize", "q8_0", "-o", output, "-t", 1
    dump = "// é\n" + lathe("inspect", gguf, "--stage", "graph").stdout if role in IR else None
    text, command = {
        "prompt": (TEXT, ["run", gguf, "-n", 4, "--temp", 0, "-f", file]),
        "evaluation": (TEXT, ["eval", gguf, "-f", file]),
        "calibration": (TEXT * 8, [*quantize, "--calibrate", file, "--json"]),
        "tokens": ("1,\n2\n", ["eval", gguf, "--tokens", f"@{file}"]),
        "template": (TEXT, ["tokenize", gguf, chat, "--chat", "--chat-template", file]),
        "chat": (chat, ["tokenize", gguf, "--chat", "-f", file]),
        "ir": (dump, ["inspect", gguf, "--stage", "kernel", "--ir", file]),
        "lathe-opt": (dump, [file]),
    }[role]
    program = Lathe(bin_dir / role) if role == "lathe-opt" else lathe
    file.write_bytes(text.encode())
    expected = program(*command).stdout
    file.write_bytes(SOUND["powershell"](text))
    assert program(*command).stdout == expected
    file.write_bytes((text + "é").encode("latin-1"))
    message = program.error(*command)
    assert str(file) in message and "save it as UTF-8" in message


def test_a_file_of_keys(lathe, artifact, tmp_path):
    keys = tmp_path / "keys"
    keys.write_bytes(SOUND["powershell"]("first\nsecond\n"))
    with Server(lathe, artifact, "--api-key-file", keys) as server:
        for key, status in ("first", 200), ("second", 200), ("third", 401):
            response = server.get("/v1/models", headers={"Authorization": f"Bearer {key}"})
            assert response.status_code == status


def test_a_chat_in_utf16_is_not_sent_as_noise(lathe, artifact):
    lines = SOUND["powershell"]("one\ntwo\n")
    result = lathe("chat", artifact, "-n", 1, "--json", stdin=lines, status=1)
    assert {reply["message"].strip() for reply in json.loads(result.stdout)["replies"]} <= {"one"}
    assert b"UTF-16" in result.stderr


@pytest.fixture(scope="module")
def turkish(tmp_path_factory):
    """A locale with a decimal comma, a capital of i that is not I, and one-byte characters."""
    path = tmp_path_factory.mktemp("locales") / "dotless"
    Lathe(Path("localedef"))("-i", "tr_TR", "-f", "ISO-8859-9", path)
    return {"LOCPATH": path.parent, "LC_ALL": path.name}


def test_no_locale_or_path_changes_a_result(lathe, artifact, turkish, tmp_path):
    options = "İı é", "-n", 8, "--temp", 0.7, "--seed", 1, "--pilot", "off", "--memory", "64.5GIB"
    expected = lathe.json("run", artifact, *options)["tokens"]
    for locale, name in ("dotless", b"a b\xfd"), ("C", "ç 日".encode()), ("absent", b"'\"$x\n"):
        model = shutil.copy(artifact, tmp_path / os.fsdecode(name))
        env = turkish | {"LC_ALL": locale}
        assert lathe.json("run", model, *options, env=env, stdin=b"")["tokens"] == expected


def test_nor_does_the_locale_of_a_host(python, folder, turkish, tmp_path):
    script = r"""
import locale, sys, lathe
locale.setlocale(locale.LC_ALL, "")
template = "{{ 'Ii\u0130' | upper, 'Ii\u0131' | lower, 'IN it' | title, 0.5 }}"
with lathe.load(sys.argv[1], attention="MATRIX", memory="64.5GIB", optimize=False) as model:
    options = {"chat_template": template, "max_tokens": 8, "temperature": 0.7, "seed": 1}
    print(locale.str(0.5), model.chat([{"role": "user", "content": ""}], **options).tokens)
"""
    expected = python("-c", script, folder, env={"LC_ALL": "C"})
    env = turkish | {"LATHE_CACHE_DIR": tmp_path}
    result = python("-c", script, folder, env=env)
    assert result.stdout == expected.stdout.replace("0.5", "0,5")
