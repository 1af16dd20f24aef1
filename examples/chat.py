"""A conversation in the terminal: python chat.py MODEL. Ctrl-C stops a reply."""

import contextlib
import sys

import lathe

with lathe.load(sys.argv[1]) as model:
    messages = []
    for line in sys.stdin:
        messages.append({"role": "user", "content": line.rstrip("\n")})
        pieces = []
        with contextlib.suppress(KeyboardInterrupt):
            for piece in model.stream_chat(messages, temperature=0, max_tokens=256):
                pieces.append(piece)
                print(piece, end="", flush=True)
        print(flush=True)
        messages.append({"role": "assistant", "content": "".join(pieces)})
