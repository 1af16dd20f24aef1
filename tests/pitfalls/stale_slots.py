"""Run as `stale_slots.py MODEL POISON OPTIONS`, where the embedding of the token POISON is NaN.

Leaves NaN in slots of the cache that no later row may see, and compares those rows' logits with
those from a new cache.
"""

import json
import sys

import lathe
import numpy as np

path, poison, options = sys.argv[1], int(sys.argv[2]), json.loads(sys.argv[3])
model = lathe.load(path, threads=1, draft="off", strict=True, **options)
tokens = list(range(10, 50))


def continuation(cache):
    """Several rows, a single one, and generated ones: each has kernels of its own."""
    rows = [model.logits(tokens[:n], last=last, cache=cache) for n, last in ((30, 21), (31, 1))]
    reply = model.generate(tokens[:32], cache=cache, max_tokens=4, temperature=0, ignore_eos=True)
    return np.concatenate(rows).tobytes(), reply.tokens


clean, stale = lathe.Cache(model), lathe.Cache(model)
for cache in clean, stale:
    model.logits(tokens[:9], last=0, cache=cache)
# With no logits to give, the step succeeds, and NaN fills the rest of the page and enters the next.
model.logits(tokens[:9] + [poison] * 60, last=0, cache=stale)
assert continuation(stale) == continuation(clean)
