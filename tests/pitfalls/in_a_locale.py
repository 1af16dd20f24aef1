"""Run as `in_a_locale.py MODEL ARTIFACT`. Takes on the environment's locale, in C and in C++, as a
desktop application does, and then prints what the library makes of numbers."""

import ctypes
import hashlib
import json
import locale
import sys
from pathlib import Path

import lathe

cpp, chosen = ctypes.CDLL("libstdc++.so.6"), ctypes.create_string_buffer(64)
cpp._ZNSt6localeC1EPKc(chosen, b"")  # std::locale chosen("");
cpp._ZNSt6locale6globalERKS_(ctypes.create_string_buffer(64), chosen)  # std::locale::global(chosen)

TEMPLATE = "{{ 1234.5, '2.25' | float, '%.2f' % 0.5, 1234567, messages[0].weight | tojson }}"
model, artifact = sys.argv[1], Path(sys.argv[2])
results = {"example": locale.format_string("%.1f", 1234.5, grouping=True)}
results["dump"] = lathe.ir(model, stage="kernel", ir=lathe.ir(model, stage="import"))
lathe.compile(
    model, output=artifact, optimize=False, target=["host", "cuda:sm_80", "vulkan", "metal"]
)
results["artifact"] = hashlib.sha256(artifact.read_bytes()).hexdigest()
with lathe.load(artifact, memory="1.5GiB", max_kl=0.5) as loaded:
    sampling = {"temperature": 0.75, "top_p": 0.875, "logit_bias": {50: 2.5}, "seed": 1000}
    message = {"role": "user", "content": "", "weight": 1234.125}
    reply = loaded.chat([message], chat_template=TEMPLATE, max_tokens=16, **sampling)
    results["reply"] = reply.tokens
print(json.dumps(results))
