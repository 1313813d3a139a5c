"""Reads the comments of the installed `.proto` files, which generated descriptors omit."""

import re
from importlib.resources import files

from google.protobuf.descriptor import FileDescriptor

# These rely on the layout of `buf format`: one declaration on each line.
_BLOCK = re.compile(r"(message|enum|service|oneof) (\w+) \{")
_MEMBER = re.compile(r"rpc (\w+)\(|.*?(\w+) = -?\d+[ ;]")


def read_comments(file: FileDescriptor) -> dict[str, str]:
    """Return each declaration's leading comment by full name, such as `matinee.v1.Movie.title`."""
    comments: dict[str, str] = {}
    scopes, lines = [file.package], []
    source = files(file.package).joinpath(file.name.rpartition("/")[2]).read_text("utf-8")
    for line in map(str.strip, source.splitlines()):
        if line.startswith("//"):
            lines.append(line.removeprefix("//").removeprefix(" "))
            continue
        if block := _BLOCK.match(line):
            name = f"{scopes[-1]}.{block[2]}"
            comments[name] = "\n".join(lines)
            scopes.append(scopes[-1] if block[1] == "oneof" else name)
        elif member := _MEMBER.match(line):
            comments[f"{scopes[-1]}.{member[1] or member[2]}"] = "\n".join(lines)
        if line == "}" or (block and line.endswith("}")):
            scopes.pop()
        lines = []
    return comments
