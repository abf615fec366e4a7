"""What a process did to the files under a folder, read from strace's log."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from tests.support.programs import need

# A change made by any other call is caught when the model is compared with the real files.
_CALLS = "openat,write,pwrite64,lseek,ftruncate,fsync,fdatasync,?mkdir,mkdirat"
_CALLS += ",?rename,?renameat,renameat2,?unlink,unlinkat,?rmdir"
_LINE = re.compile(r"(\d+) +(?:<\.\.\. \w+ resumed>)?(.*?)( <unfinished \.\.\.>)?\n")
_CALL = re.compile(r"(\w+)\((.*)\) += (\d+)(?:<([^>]*)>)?")
_ARGUMENT = re.compile(r'(?:(\w+)<([^>]*)>(?:\(deleted\))?|"([^"]*)"|([^,]+))(?:, |$)')


class Event(NamedTuple):
    position: int
    """How long the log was once this had happened."""
    kind: str
    path: Path
    """Relative to the folder."""
    details: tuple = ()


def strace(log):
    """A command prefix. Slow syncs give an answer that does not wait for one time to be seen."""
    options = f"-f --seccomp-bpf -qq -y -xx -s {2**28} -e signal=none -e trace={_CALLS}"
    slow = "-e", "inject=fsync,fdatasync:delay_enter=5000"
    return [need("strace"), *options.split(), *slow, "-o", str(log)]


def read_events(log, root, start):
    """The events under `root` from a position in the log, in the order in which they ended."""
    events, unfinished, offsets, position = [], {}, {}, start
    marker = "".join(f"\\x{byte:02x}" for byte in os.fsencode(root))
    with log.open() as lines:
        lines.seek(start)
        for line in lines:
            position += len(line)
            if not (parts := _LINE.fullmatch(line)):
                break
            thread, text, goes_on = parts.groups()
            resumed = thread in unfinished
            text = unfinished.pop(thread, "") + text
            if goes_on:
                unfinished[thread] = text
            if f"<{marker}" not in text and f'"{marker}' not in text:
                continue
            found = []
            if not resumed and (sync := re.match(r"f(?:data)?sync\(\d+<([^>]*)>", text)):
                found.append(("sync begins", _path(sync[1]), thread))
            if not goes_on and (call := _CALL.match(text)):
                found += _effects(thread, *call.groups(), offsets)
            events += [
                Event(position, kind, path.relative_to(root), tuple(details))
                for kind, path, *details in found
                if path.is_relative_to(root)
            ]
    return events


def _effects(thread, name, text, result, opened, offsets):
    arguments = _ARGUMENT.findall(text)
    descriptor, held, result = arguments[0][0], _path(arguments[0][1]), int(result)
    if name == "openat":
        flags = arguments[2][3]
        offsets[str(result)] = None if "O_APPEND" in flags else 0
        made = [("create", _path(opened))] if "O_CREAT" in flags else []
        return made + ([("truncate", _path(opened), 0)] if "O_TRUNC" in flags else [])
    if name == "lseek":
        offsets[descriptor] = None if offsets.get(descriptor, 0) is None else result
        return []
    if "(deleted)" in text or held.name.endswith(" (deleted)"):
        return []
    if name in ("write", "pwrite64"):
        offset = offsets[descriptor] if name == "write" else int(arguments[3][3])
        if name == "write" and offset is not None:
            offsets[descriptor] += result
        return [("write", held, offset, _bytes(arguments[1][2])[:result])]
    if name == "ftruncate":
        return [("truncate", held, int(arguments[1][3]))]
    if "sync" in name:
        return [("sync ends", held, thread)]
    paths = [
        _path(before[1]) / _path(each[2])
        for before, each in zip([("", ""), *arguments], arguments, strict=False)
        if each[2]
    ]
    if name.startswith("rename"):
        assert paths[0].parent == paths[1].parent, "only a rename within a folder is modelled"
        return [("rename", paths[0], paths[1].name)]
    return [("mkdir" if name.startswith("mkdir") else "remove", paths[0])]


def _bytes(text):
    return bytes.fromhex(text.replace("\\x", ""))


def _path(text):
    return Path(os.fsdecode(_bytes(text)))
