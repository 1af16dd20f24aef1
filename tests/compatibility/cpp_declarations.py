"""What source code can rely on in the public C++ headers, from clang's syntax tree."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from tests.helpers.cli import Lathe

FUNCTIONS = ("FunctionDecl", "CXXMethodDecl", "CXXConstructorDecl", "CXXDestructorDecl")


@dataclass
class Declarations:
    facts: set = field(default_factory=set)  # Pairs of a name and a fact about it.
    symbols: set = field(default_factory=set)  # Pairs of a header and what a library must define.

    @classmethod
    def read(cls, include):
        source = "".join(f"#include <lathe/{path.name}>\n" for path in include.glob("lathe/*.h"))
        dump = "-Xclang", "-ast-dump=json", "-Xclang", "-ast-dump-filter=lathe"
        flags = "-std=c++20", "-fsyntax-only", "-Werror", f"-I{include}", *dump, "-xc++", "-"
        text = Lathe(Path("clang++-22"))(*flags, stdin=source).stdout
        declarations = cls()
        for tree in json.loads("[" + text.replace("\n}\n{", "\n},\n{") + "]"):
            if tree["kind"] == "NamespaceDecl":
                declarations._add(tree, "", Path(tree["loc"]["file"]).name)
        return declarations

    def _add(self, node, scope, header):
        name = f"{scope}::{node.get('name')}".removeprefix("::")
        match node["kind"]:
            case "NamespaceDecl":
                for child in node["inner"]:
                    self._add(child, name, header)
            case "CXXRecordDecl" if node.get("completeDefinition"):
                self._add_class(node, name, header)
            case "EnumDecl":
                values = (value["name"] for value in _children(node, "EnumConstantDecl"))
                self.facts |= {(name, f"value {i}: {value}") for i, value in enumerate(values)}
            case "TypeAliasDecl" | "VarDecl":
                self.facts.add((name, f"in {header}: {_typed(node)}"))
            case kind if kind in FUNCTIONS:
                self._add_function(node, name, header)

    def _add_class(self, node, name, header):
        members = list(_public_members(node))
        traits = node["definitionData"]
        self.facts.add((name, f"in {header}"))
        if traits.get("isAggregate"):
            self.facts.add((name, "an aggregate"))
        if pure := sorted(member["name"] for member in members if member.get("pure")):
            self.facts.add((name, f"a subclass needs only {', '.join(pure)}"))
        fields = (member for member in members if member["kind"] == "FieldDecl")
        self.facts |= {(name, f"field {i}: {f['name']}, {_typed(f)}") for i, f in enumerate(fields)}
        for member in members:
            self._add(member, name, header)

    def _add_function(self, node, name, header):
        """A fact for each number of arguments, so that a new one with a default breaks none."""
        if node.get("explicitlyDeleted"):
            return
        result, _, rest = node["type"]["qualType"].partition("(")
        qualifiers = rest.rpartition(")")[2]
        static = "static " if node.get("storageClass") == "static" else ""
        parameters = _children(node, "ParmVarDecl")
        for count in range(sum("init" not in each for each in parameters), len(parameters) + 1):
            call = f"{result}({', '.join(map(_typed, parameters[:count]))}){qualifiers}"
            self.facts.add((name, f"in {header}: {static}{call}"))
        defined = _children(node, "CompoundStmt") or node.get("explicitlyDefaulted")
        if not defined and not node.get("pure"):
            self.symbols.add((header, node["mangledName"]))


def _children(node, kind):
    return [child for child in node.get("inner", []) if child.get("kind") == kind]


def _public_members(node):
    access = "public" if node["tagUsed"] == "struct" else "private"
    for member in node["inner"]:
        if member["kind"] == "AccessSpecDecl":
            access = member["access"]
        elif access == "public" and not member.get("isImplicit"):
            yield member


def _typed(node):
    """The type, and the constants in any default."""
    default = " ".join(_constants(node))
    return node["type"]["qualType"] + (f" = {default}" if default else "")


def _constants(node):
    if node.get("kind") == "CXXDefaultInitExpr":  # Its field has this fact.
        return
    if "value" in node:
        yield str(node["value"]).strip('"') or "empty"
    elif "referencedDecl" in node:
        yield node["referencedDecl"]["name"]
    elif "opcode" in node:
        yield node["opcode"]
    for child in node.get("inner", []):
        yield from _constants(child)
