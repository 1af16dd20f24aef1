#!/usr/bin/env python3
"""Stands in for either peer's llama-bench, and notes each call in $PEER_LOG.

As ik_llama.cpp it is the faster, the more so with `-rtr 1`, and does not know Q1_0.
"""

import json
import os
import sys

options = dict(zip(sys.argv[1:], sys.argv[2:], strict=False))
with open(os.environ["PEER_LOG"], "a") as log:  # noqa: PTH123
    print(*sys.argv[1:], file=log)
if "-rtr" in options and "q1_0" in options["-m"]:
    sys.exit("error: failed to load model")
rate = {None: 1, "0": 2, "1": 4}[options.get("-rtr")]
if "-gp" in options:
    depth = int(options["-gp"].split(",")[0])
    print(f"timings: prompt eval time = {1000 * depth / 3:10.2f} ms", file=sys.stderr)
if "-d" in options:
    print("depth run 1/1", "generation run 1/1", sep="\n", file=sys.stderr)
tests = [{"n_gen": 0, "avg_ts": 10 * rate}] * (options["-p"] != "0")
tests += [{"n_gen": 1, "avg_ts": rate}] * (options["-n"] != "0" or "-gp" in options)
print(json.dumps(tests))
