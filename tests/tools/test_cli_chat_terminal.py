"""`lathe chat` at a terminal: keys, history and Ctrl-C."""

import contextlib
import json
import os
import re
import stat
import termios
from pathlib import Path

import pexpect
import pytest

from tests.helpers.cli import HANG_SECONDS
from tests.helpers.server import wait_until

UP, LEFT, HOME, DELETE, BACKSPACE = "\x1b[A", "\x1b[D", "\x01", "\x1b[3~", "\x7f"
CONTROL_C, CONTROL_D, CONTROL_R = "\x03", "\x04", "\x12"
PROMPT = r"\x1b\[\?2004h[>.] "

# pexpect's child does nothing but start the program, so torch's threads cannot lock it up.
pytestmark = pytest.mark.filterwarnings("ignore:.*use of forkpty:DeprecationWarning")


@pytest.fixture
def terminal(lathe, tmp_path):
    @contextlib.contextmanager
    def start(model, *flags):
        env = os.environ | {"HOME": str(tmp_path), "TERM": "xterm", "LC_ALL": "C"}
        env.pop("XDG_STATE_HOME", None)
        arguments = [str(argument) for argument in ("chat", model, "-t", 1, *flags)]
        with pexpect.spawn(
            str(lathe.program), arguments, env=env, encoding="utf-8", timeout=HANG_SECONDS
        ) as child:
            child.delaybeforesend = None
            child.expect(PROMPT)
            yield child

    return start


def press(child, keys):
    """Returns what the terminal gets up to the next prompt."""
    child.send(keys)
    child.expect(PROMPT)
    return child.before


def leave(child):
    """Returns the messages, if the chat has --json."""
    child.send(CONTROL_D)
    child.expect(pexpect.EOF)
    usual = termios.ECHO | termios.ICANON | termios.ISIG
    settings = termios.tcgetattr(child.child_fd)
    assert (settings[3] & usual, settings[6][termios.VINTR]) == (usual, CONTROL_C.encode())
    assert child.wait() == 0
    found = re.search(r'\{"replies".*', child.before)
    return found and [reply["message"] for reply in json.loads(found[0])["replies"]]


def counts(output):
    """The cached tokens, and the context that is used, after a reply."""
    return [int(n) for n in re.search(r"(\d+) tokens cached.*context (\d+) of", output).groups()]


def test_editing(terminal, chat_model):
    with terminal(chat_model, "-n", 1, "--json") as child:
        press(child, f"xcafé 日本🙂{BACKSPACE}{LEFT}{BACKSPACE}ñ{HOME}{DELETE}\r")
        press(child, f"discarded{CONTROL_C}")
        press(child, CONTROL_C)
        press(child, "also\\\r")
        press(child, f"discarded{CONTROL_C}")
        press(child, "two\\\r")
        press(child, "lines\r")
        press(child, "alt\x1b\renter\r")
        press(child, "see \x1b[200~if x:\r\tpass\r\x1b[201~there\r")
        assert "/retry" in press(child, "/help\r")
        assert "is not a command" in press(child, "/what\r")
        assert leave(child) == ["café ñ本", "two\nlines", "alt\nenter", "see if x:\n\tpass\nthere"]


def test_history_is_kept_across_runs_and_between_chats(terminal, chat_model, tmp_path):
    flags = ["-n", 1, "--json"]
    with terminal(chat_model, *flags) as one, terminal(chat_model, *flags) as other:
        press(one, "first é\x1b\rsecond \\n 日\r")
        press(other, "meanwhile\r")
        press(one, "last\r")
        press(one, f"{UP}\r")
        assert leave(one)[1:] == ["last", "last"]
    with terminal(chat_model, *flags) as child:
        press(child, f"{UP * 3}\r")
        press(child, f"{CONTROL_R}mean\r")
        assert leave(child) == ["first é\nsecond \\n 日", "meanwhile"]
    assert stat.S_IMODE((tmp_path / ".local/state/lathe/history").stat().st_mode) == 0o600


def test_history_goes_only_where_it_should(terminal, chat_model, tmp_path):
    notes = tmp_path / "notes"
    notes.write_text("mine\n")
    for place in "off", notes, notes / "below":
        with terminal(chat_model, "-n", 1, "--json", "--history", place) as child:
            assert ("cannot keep the history" in press(child, "Hi\r")) == (place != "off")
            assert "cannot keep" not in press(child, f"{UP}\r")
            assert leave(child) == ["Hi", "Hi"]
    assert (list(tmp_path.iterdir()), notes.read_text()) == ([notes], "mine\n")


def test_control_c_stops_only_the_reply(terminal, long_model):
    with terminal(long_model, "--ignore-eos", "--temp", 1, "--seed", 1) as child:
        used = 1
        for _ in range(2):
            child.send("Hi\r")
            child.expect(r"\x1b\[\?2004l(?s:.{50})")
            output = press(child, CONTROL_C)
            assert "cancelled: " in output
            assert counts(output)[0] == used - 1
            used = counts(output)[1]
        leave(child)


def test_control_c_stops_the_prefill(terminal, long_model):
    def processor_ticks():
        return int(Path(f"/proc/{child.pid}/stat").read_text().rpartition(")")[2].split()[11])

    with terminal(long_model, "-n", 2, "--ignore-eos", "--history", "off") as child:
        _, used = counts(press(child, "Hi\r"))
        press(child, '"""\r')
        for _ in range(200):
            press(child, "\x1b[200~" + "1" * 2000 + "\x1b[201~\r")
        child.send('"""\r')
        child.expect(r"\x1b\[\?2004l")
        before = processor_ticks()
        wait_until(lambda: processor_ticks() > before + 100)
        assert "cancelled before the reply" in press(child, CONTROL_C)
        cached, now = counts(press(child, "Ho\r"))
        assert used <= cached < now < used + 50
        leave(child)
