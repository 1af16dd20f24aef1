"""Cuts an artifact's programs down to a few kilobytes that still pass CheckProgram."""

import io
import re
import struct

# A program is a MessagePack map whose keys are in order.
PROGRAM_START = re.compile(rb"\xde\x00.\xaaarithmetic", re.DOTALL)
CONSTANTS = {0xC0: None, 0xC2: False, 0xC3: True}
NUMBERS = dict(enumerate("fdBHIQbhiq", 0xCA))
SIZED = {0xD9: (bytes, "B"), 0xDA: (bytes, "H"), 0xDB: (bytes, "I")}
SIZED |= {0xDC: (list, "H"), 0xDE: (dict, "H")}


def unpack(stream):
    def number(code):
        return struct.unpack(f">{code}", stream.read(struct.calcsize(f">{code}")))[0]

    tag = number("B")
    if tag < 0x80 or tag >= 0xE0:
        return tag if tag < 0x80 else tag - 256
    if tag in CONSTANTS:
        return CONSTANTS[tag]
    if tag in NUMBERS:
        return number(NUMBERS[tag])
    if tag in SIZED:
        kind, size = SIZED[tag][0], number(SIZED[tag][1])
    else:
        kind, size = (bytes, tag % 32) if tag >= 0xA0 else (list if tag >= 0x90 else dict, tag % 16)
    if kind is dict:
        return {unpack(stream): unpack(stream) for _ in range(size)}
    return [unpack(stream) for _ in range(size)] if kind is list else stream.read(size).decode("l1")


def pack(value):
    def start(short, long, most):
        size = len(value)
        return bytes([short + size]) if size < most else struct.pack(">BH", long, size)

    match value:
        case bool():
            return bytes([0xC2 + value])
        case int():
            return bytes([value]) if 0 <= value < 128 else struct.pack(">Bq", 0xD3, value)
        case str():
            return start(0xA0, 0xDA, 32) + value.encode("l1")
        case list():
            return start(0x90, 0xDC, 16) + b"".join(map(pack, value))
    return start(0x80, 0xDE, 16) + b"".join(pack(x) for item in value.items() for x in item)


def shrink_kernels(program):
    """Keeps one of each kind, without its code. Returns where each one has gone."""
    loaders = {weight["kernel"] for weight in program["weights"]}
    kinds, places = {}, {-1: -1}
    for index, kernel in enumerate(program["kernels"]):
        kind = kernel["device"], index in loaders and kernel["stages"][0]["rows_per_task"]
        kinds.setdefault(kind, kernel)
        places[index] = list(kinds).index(kind)
        for holder in [kernel, *kernel.get("rivals", [])]:
            holder["stages"] = [holder["stages"][0] | {"entry": 0, "code": "c", "name": "s"}]
        kernel |= {"label": "", "twin": kernel["stages"] if kernel["twin"] else []}
    program["kernels"] = list(kinds.values())
    return places


def shrink(program):
    """Keeps the first layer's weights and the launches up to its experts, or only the last one."""
    places = shrink_kernels(program)
    layers = program.get("expert_layers", [])
    needed = [index for layer in layers for index in layer["weights"]]
    needed += program.get("block", {}).get("codebooks", [])
    kept = sorted({0, 1, 2, *needed})
    for holder, key in [
        *((layer, "weights") for layer in layers),
        (program.get("block"), "codebooks"),
    ]:
        if holder:
            holder[key] = [kept.index(index) for index in holder[key]]
    weights = [program["weights"][index] for index in kept]
    program["weights"] = [weight | {"kernel": places[weight["kernel"]]} for weight in weights]
    for name in "prefill", "decode", "greedy":
        phase = program[name]
        if name == "decode" and layers:
            phase["fetches"], phase["guesses"] = phase["fetches"][:1], phase.get("guesses", [])[:1]
            tasks = phase["fetches"] + phase["guesses"]
            del phase["launches"][max(phase["fetches"][0]["end"], tasks[-1]["ids"]["launch"] + 1) :]
        else:
            phase["fetches"] = phase["guesses"] = tasks = []
            phase["launches"] = phase["launches"][-1:]
        routers = {task["ids"]["launch"] for task in tasks}
        for index, launch in enumerate(phase["launches"]):
            launch |= {"kernel": places[launch["kernel"]], "label": ""}
            for binding in launch["bindings"]:
                if binding["kind"] == 2:  # A weight.
                    binding["value"] = (
                        kept.index(binding["value"]) if binding["value"] in kept else 1
                    )
            if index not in routers:
                launch["bindings"] = launch["bindings"][1:2] + launch["bindings"][-1:]
    cut = {key: program[key][:1] for key in ("decisions", "cpu_features")}
    return program | cut | {"code": "c", "functions": {"f": 0}, "caches": program["caches"][:2]}


def small_programs(artifact):
    starts = (match.start() for match in PROGRAM_START.finditer(artifact))
    return [shrink(unpack(io.BytesIO(artifact[start:]))) for start in starts]
