"""Prints what a script can rely on in the Python package, as pairs of a name and a fact."""

import dataclasses
import inspect
import json
import re
import typing

import lathe

PROTOCOLS = ("__enter__", "__exit__", "__iter__", "__next__")


def function_facts(name, function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    yield name, f"needs {sum(p.default is p.empty for p in named)} arguments"
    for index, p in enumerate(parameters):
        default = "" if p.default is p.empty else f" = {p.default!r}"
        if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD):
            yield name, f"argument {index}{default}"
        if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD):
            yield name, f"keyword {p.name}{default}"
        if p.kind is p.VAR_KEYWORD:
            yield name, "keywords of " + re.findall(r"\w+", str(p.annotation))[-1]


def class_facts(name, kind):
    if typing.is_typeddict(kind):
        for key, annotation in kind.__annotations__.items():
            for accepted in typing.get_args(annotation):
                yield f"{name}.{key}", accepted.__name__
        return
    yield from ((name, f"derives from {base.__name__}") for base in kind.__mro__[1:])
    if dataclasses.is_dataclass(kind):
        yield from ((name, f"field {field.name}") for field in dataclasses.fields(kind))
    for member, value in vars(kind).items():
        if not member.startswith("_") or member in PROTOCOLS:
            yield name, f"has {member}"
            if inspect.isfunction(value):
                yield from function_facts(f"{name}.{member}", value)


def facts():
    for name in lathe.__all__:
        value = getattr(lathe, name)
        yield from (class_facts if inspect.isclass(value) else function_facts)(name, value)


if __name__ == "__main__":
    print(json.dumps(list(facts())))
