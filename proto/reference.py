"""Turns the API's descriptors, as JSON on stdin, into its reference in Markdown."""

import json
import sys
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

Descriptor = dict[str, Any]
# A declaration's place in its file, in the field numbers of descriptor.proto.
Place = tuple[int, ...]

HEAD = """# API reference

The package `tianwen.v1`. `proto/reference` writes this page from the .proto files, and [the guide](api.md) says how to
connect. Role is the least [role](access.md#roles) that may make a call.
"""


def link(name: str) -> str:
    name = name.removeprefix(".tianwen.v1.")
    return f"[{name}](#{name})"


def table(header: str, rows: list[list[str]]) -> str:
    lines = [header, " | ".join("---" for _ in header.split("|"))]
    lines += [" | ".join(cell.replace("|", "\\|") for cell in row) for row in rows]
    return "\n".join(f"| {line} |" for line in lines) if rows else ""


class File:
    def __init__(self, descriptor: Descriptor) -> None:
        self.descriptor, self.name = descriptor, PurePath(descriptor["name"]).stem
        places = descriptor["sourceCodeInfo"]["location"]
        self.comments = {tuple(one["path"]): one["leadingComments"] for one in places if "leadingComments" in one}

    def about(self, *place: int) -> str:
        return " ".join(self.comments.get(place, "").split())

    def blocks(self) -> Iterator[str]:
        yield f"## {self.name}.proto"
        yield self.about(12)
        for at, service in enumerate(self.descriptor.get("service", [])):
            yield from (f"### Service {service['name']}", self.about(6, at))
            calls = [self.call(method, (6, at, 2, row)) for row, method in enumerate(service["method"])]
            yield table("Call | Takes | Gives | Role | About", calls)
        for at, message in enumerate(self.descriptor.get("messageType", [])):
            yield from self.message(message, "", (4, at))
        for at, enum in enumerate(self.descriptor.get("enumType", [])):
            yield from self.enum(enum, "", (5, at))

    def call(self, method: Descriptor, place: Place) -> list[str]:
        options = method.get("options", {})
        roles = options.get("[tianwen.v1.least]", ["admin"]) + ["agent"] * options.get("[tianwen.v1.for_agents]", False)
        role = ", ".join(roles).lower() + ", of every scope" * options.get("[tianwen.v1.every_scope]", False)
        gives = "stream of " * method.get("serverStreaming", False) + link(method["outputType"])
        return [f"`{method['name']}`", link(method["inputType"]), gives, role, self.about(*place)]

    def heading(self, name: str, place: Place) -> tuple[str, str]:
        return f'### <a id="{name}"></a>{name}', self.about(*place)

    def message(self, message: Descriptor, within: str, place: Place) -> Iterator[str]:
        name = within + message["name"]
        yield from self.heading(name, place)
        fields = enumerate(message.get("field", []))
        rows = [[f"`{field['name']}`", kind(field, message), self.about(*place, 2, at)] for at, field in fields]
        yield table("Field | Type | About", rows)
        for at, inner in enumerate(message.get("nestedType", [])):
            if not is_map(inner):
                yield from self.message(inner, f"{name}.", (*place, 3, at))
        for at, enum in enumerate(message.get("enumType", [])):
            yield from self.enum(enum, f"{name}.", (*place, 4, at))

    def enum(self, enum: Descriptor, within: str, place: Place) -> Iterator[str]:
        yield from self.heading(within + enum["name"], place)
        rows = [[f"`{value['name']}`", self.about(*place, 2, at)] for at, value in enumerate(enum["value"])]
        yield table("Value | About", rows)


def is_map(message: Descriptor) -> bool:
    return bool(message.get("options", {}).get("mapEntry"))


def kind(field: Descriptor, message: Descriptor) -> str:
    named = field.get("typeName", "")
    for entry in filter(is_map, message.get("nestedType", [])):
        if named.endswith(f".{entry['name']}"):
            return "map of " + " to ".join(kind(side, entry) for side in entry["field"])
    plain: str = link(named) if named else field["type"].removeprefix("TYPE_").lower()
    if field.get("proto3Optional"):
        return f"optional {plain}"
    if "oneofIndex" in field:
        return f"{plain}, one of `{message['oneofDecl'][field['oneofIndex']]['name']}`"
    return f"list of {plain}" if field["label"] == "LABEL_REPEATED" else plain


files = sorted((File(descriptor) for descriptor in json.load(sys.stdin)["file"]), key=lambda file: file.name)
contents = " · ".join(f"[{file.name}](#{file.name}proto)" for file in files)
print(HEAD, contents, sep="\n")
print("", "\n\n".join(block for file in files for block in file.blocks() if block), sep="\n")
