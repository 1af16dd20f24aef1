"""The C API, from programs in strict C99."""

import signal
import subprocess
from pathlib import Path

from tests.conftest import ROOT
from tests.helpers.cli import HANG_SECONDS

HERE = Path(__file__).parent


def test_the_contract_holds(build_c, artifact):
    assert build_c(HERE / "contract.c")(artifact).stderr == ""


def test_both_examples_chat_as_the_package_does(build_c, python, artifact, model):
    lines = ['Say "hé"\tand \\', "And again"]
    messages = []
    for line in lines:
        messages.append({"role": "user", "content": line})
        reply = model.chat(messages, temperature=0, max_tokens=256)
        messages.append({"role": "assistant", "content": reply.text})
    expected = "".join(message["content"] + "\n" for message in messages[1::2]).encode()

    stdin = "\n".join(lines).encode()
    chat = build_c(ROOT / "examples/c/chat.c")
    assert chat(artifact, "temperature=0", "max_tokens=256", stdin=stdin).stdout == expected
    assert python(ROOT / "examples/chat.py", artifact, stdin=stdin).stdout == expected


def test_a_signal_handler_cancels_a_reply(build_c, artifact):
    command = build_c(ROOT / "examples/c/chat.c").program, artifact, "temperature=1", "ignore_eos=1"
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as chat:
        try:
            chat.stdin.write(b"Go on for ever\n")
            chat.stdin.flush()
            assert chat.stdout.read(1)
            chat.send_signal(signal.SIGINT)
            chat.communicate(timeout=HANG_SECONDS)
        finally:
            chat.kill()
    assert chat.returncode == 0
