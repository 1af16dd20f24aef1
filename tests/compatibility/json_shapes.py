"""The keys of a JSON document and their types."""

# Objects whose keys are data: names of tensors, devices and the like.
MAPS = ("formats", "memory_by_device", "operations_s", "outside")
TYPES = {bool: "boolean", int: "number", float: "number", str: "string"}


def shape(value, path=""):
    """Yields "timings.load_s: number" and its like. A null has no type, and gives its key alone."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from shape(item, f"{path}.{'*' if path.endswith(MAPS) else key}".lstrip("."))
    elif isinstance(value, list) and value:
        for item in value:
            yield from shape(item, f"{path}[]")
    else:
        yield path + ("[]" if value == [] else "")
        if type(value) in TYPES:
            yield f"{path}: {TYPES[type(value)]}"
