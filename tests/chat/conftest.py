"""Both sides of the comparisons: lathe through chat-driver, and transformers."""

import json
import subprocess

import pytest
from transformers import AutoTokenizer

HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture(scope="session")
def chat_tokenizer(smollm2):
    return AutoTokenizer.from_pretrained(smollm2)


@pytest.fixture(scope="session")
def theirs(chat_tokenizer):
    """`theirs(source, messages=..., other=...)` is the text that transformers renders."""

    def render(source, messages=HELLO, **variables):
        variables = {"add_generation_prompt": True, **variables}
        return chat_tokenizer.apply_chat_template(
            messages, chat_template=source, tokenize=False, **variables
        )

    return render


@pytest.fixture(scope="session")
def ours(bin_dir, smollm2, chat_tokenizer):
    """The same for lathe, giving the driver's whole answer. `job` adds to or amends the job."""
    special_tokens = {k: v for k, v in chat_tokenizer.special_tokens_map.items() if type(v) is str}
    command = [bin_dir / "chat-driver", smollm2]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as driver:

        def render(source, messages=HELLO, job=None, **variables):
            whole_job = {
                "templates": {"default": source},
                "special_tokens": special_tokens,
                "request": json.dumps({"messages": messages, **variables}),
                **(job or {}),
            }
            driver.stdin.write(json.dumps(whole_job).encode() + b"\n")
            driver.stdin.flush()
            answer = driver.stdout.readline()
            assert answer, f"the driver died with status {driver.wait()}"
            return json.loads(answer)

        yield render
