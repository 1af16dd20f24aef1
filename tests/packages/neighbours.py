"""Loads and uses libraries in the order given, in one process, and prints what came of each.

neighbours.py SITE_PACKAGES MODEL PROMPT STEP...
"""

import ctypes
import json
import os
import sys
from pathlib import Path

site_packages, folder, prompt, *steps = sys.argv[1:]
sys.path.append(site_packages)


def load_globally(library):
    """The worst case: libraries that come later use whatever it exports in place of their own."""
    ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)


def use_lathe(device, **options):
    import lathe

    load_globally(Path(site_packages, "lathe/lib/liblathe.so"))
    with lathe.load(folder, device=device, strict=True, **options) as model:
        assert model.info.device.startswith(device)
        return model.logits(prompt, last=1)[0].tolist()


def use_torch():
    import torch

    load_globally("libtorch_cpu.so")
    return (torch.ones(256, 256) @ torch.ones(256, 256)).sum().item()


def load_mesa():
    manifest = json.loads(Path(os.environ["VK_DRIVER_FILES"]).read_text())
    load_globally(manifest["ICD"]["library_path"])


STEPS = {
    "cpu": lambda: use_lathe("cpu"),
    "vulkan": lambda: use_lathe("vulkan", optimize=False),  # Mesa is slow to compile the rest.
    "torch": use_torch,
    "mesa": load_mesa,
}
results = {step: STEPS[step]() for step in steps}
print(json.dumps(results | {"maps": Path("/proc/self/maps").read_text()}))
