"""Vulkan without a GPU: lavapipe under the validation layer, with faults on request."""

import platform
from dataclasses import dataclass
from pathlib import Path

_CONDA = Path(__file__).resolve().parents[2] / "build/lavapipe"
_MANIFEST = f"share/vulkan/icd.d/lvp_icd.{platform.machine()}.json"

LAVAPIPES = {
    # States vulkan:dot.
    "debian": {"VK_DRIVER_FILES": Path("/usr") / _MANIFEST},
    # States vulkan:dot:8x8x8/8. It needs a newer C++ library than Debian's.
    "conda": {
        "VK_DRIVER_FILES": _CONDA / _MANIFEST,
        "VK_LAYER_PATH": _CONDA / "share/vulkan/explicit_layer.d",
        "LD_PRELOAD": _CONDA / "lib/libstdc++.so.6",
    },
}

NO_LOADER = {"LATHE_VULKAN_LIBRARY": "/nonexistent/libvulkan.so.1"}
NO_DRIVER = {"VK_DRIVER_FILES": "/nonexistent/driver.json"}

# tests/vulkan/stand_in.cc describes these, and more.
HARDWARE = "hardware"
OLD_DRIVER = "old"
OUT_OF_MEMORY = "fail:vkAllocateMemory:2+:-2"  # The first is the staging buffer.
DEVICE_LOST = "fail:vkQueueSubmit:2+:-4"
WRONG_DOT = "wrong-dot"


@dataclass(frozen=True)
class Lavapipe:
    """`with Lavapipe(bin_dir, tmp_path) as vulkan: lathe(..., env=vulkan.env())`.

    The block fails at its end unless the validation layer was active and silent.
    """

    bin_dir: Path
    folder: Path
    build: str = "debian"

    @property
    def log(self):
        return self.folder / f"vulkan-{self.build}.log"

    def env(self, *faults):
        return LAVAPIPES[self.build] | {
            "LATHE_VULKAN_LIBRARY": self.bin_dir.parent / "stand-ins/libvulkan-stand-in.so",
            "STAND_IN_VULKAN_LOG": self.log,
            "STAND_IN_VULKAN_FAULT": ";".join(faults),
            "LP_NATIVE_VECTOR_WIDTH": 256,
        }

    def calls(self, function):
        """How often the programs so far have called one of the functions that are logged."""
        return self.log.read_text().splitlines().count(function)

    def check_validation(self):
        assert self.calls("validating"), "the validation layer was never active"
        _, found, messages = self.log.read_text().partition("validation: ")
        assert not found, messages[:4000]

    def __enter__(self):
        self.log.write_text("")
        return self

    def __exit__(self, error, *_):
        if error is None:
            self.check_validation()
