"""Everything that a program may rely on, as a flat mapping from a name to what is promised of it.

`make record-release` records it.
"""

import dataclasses
import enum
import importlib.util
import inspect
import json
import subprocess
import sys
import tempfile
import typing
import urllib.request
from pathlib import Path

import typer
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from prometheus_client.parser import text_string_to_metric_families

import ilstd
from ilstd_cli import main
from ilstd_proto.v1 import evaluator_pb2

MODULES = "ilstd", "ilstd.gym", "ilstd.simulators", "ilstd.aio", "ilstd.logs"
# Users are handed these, and never construct them.
RETURNED_ONLY = {"Client", "Session", "SessionInfo", "Stats", "Writer"}
# Undocumented methods by which the packages talk to each other.
INTERNAL = {"close_all", "check", "check_within", "stacks"}
PROTOCOLS = {"__enter__", "__exit__", "__aenter__", "__aexit__", "__len__", "__float__"}


def python_names():
    found = {}
    for module in map(importlib.import_module, filter(importlib.util.find_spec, MODULES)):
        for name in getattr(module, "__all__", ()):
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            if not inspect.isclass(thing):
                found[path] = _signature(thing)
            elif issubclass(thing, BaseException):
                bases = (base for base in thing.__mro__ if _is_public(base))
                found |= {f"{path} is a {base.__name__}": {} for base in bases}
            else:
                found[path] = {} if name in RETURNED_ONLY else _signature(thing)
                found |= {f"{path}.{member}": value for member, value in _members(thing)}
    return found


def _is_public(kind):
    return kind.__module__ == "builtins" or kind.__name__ in ilstd.__all__


def _members(kind):
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    for name in sorted({*dir(kind), *(field.name for field in fields)}):
        if not (name.startswith("_") or name in INTERNAL) or name in PROTOCOLS:
            member = getattr(kind, name, None)
            yield name, _signature(member) if name not in PROTOCOLS else {}


def _signature(function):
    if not (
        inspect.isfunction(function) or inspect.ismethod(function) or inspect.isclass(function)
    ):
        return {}
    return {
        "parameters": [
            str(parameter.replace(annotation=parameter.empty))
            + {parameter.KEYWORD_ONLY: " (keyword)"}.get(parameter.kind, "")
            for parameter in inspect.signature(function).parameters.values()
        ]
    }


def flags(command=None, path="ilstd"):
    command = command or typer.main.get_command(main._application(""))
    found, position = {path: {}}, 0
    for parameter in command.params:
        default = parameter.default
        facts = {
            "required": parameter.required,
            "default": str(default.value if isinstance(default, enum.Enum) else default),
            "repeats": parameter.multiple or parameter.nargs == -1,
            "switch": getattr(parameter, "is_flag", False),
        }
        if parameter.envvar:
            facts["variable"] = parameter.envvar
        names = [*parameter.opts, *parameter.secondary_opts]
        if not names[0].startswith("-"):
            names = [f"argument {(position := position + 1)}"]
        for name in names:
            found[f"{path} {name}"] = facts
            hint = typing.get_type_hints(inspect.unwrap(command.callback)).get(parameter.name)
            found |= {f"{path} {name} {choice}": {} for choice in _choices(hint)}
    for name, subcommand in getattr(command, "commands", {}).items():
        found |= flags(subcommand, f"{path} {name}")
    return found


def _choices(hint):
    if isinstance(hint, enum.EnumType):
        return [member.value for member in hint]
    return [choice for inner in typing.get_args(hint) for choice in _choices(inner)]


def protocol():
    found, files = {}, [evaluator_pb2.DESCRIPTOR]

    def add_types(prefix, messages, enums):
        for each in enums:
            found.update({f"{prefix}.{v.name}": {"number": v.number} for v in each.value})
        for message in messages:
            path = f"{prefix}.{message.name}"
            found[path] = {}
            for field in message.field:
                found[f"{path}.{field.name}"] = {
                    "number": field.number,
                    "type": field.type_name or field.Type.Name(field.type),
                    "repeated": field.label == field.LABEL_REPEATED,
                }
            add_types(path, message.nested_type, message.enum_type)

    for file in files:
        files += [each for each in file.dependencies if each.package == file.package]
        described = FileDescriptorProto.FromString(file.serialized_pb)
        add_types(described.package, described.message_type, described.enum_type)
        for service in described.service:
            for call in service.method:
                found[f"{described.package}.{service.name}/{call.name}"] = {
                    "request": "stream " * call.client_streaming + call.input_type,
                    "response": "stream " * call.server_streaming + call.output_type,
                }
    return found


def metrics(address, metrics_address):
    with ilstd.connect(address) as client:
        session = client.create_session("surface-metrics", features=2, gamma=0.5)
        with session.writer() as writer:
            writer.add_batch([[1, 0]] * 200, 1.0, [[0, 1]] * 200, terminated=True)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{metrics_address}/metrics", timeout=60) as response:
        families = list(text_string_to_metric_families(response.read().decode()))
    return {
        sample.name: {"type": family.type, "labels": sorted(sample.labels)}
        for family in families
        for sample in family.samples
        if sample.name.startswith("ilstd_")
    }


def json_keys(address):
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log.csv")
        log.write_text("x,r\n" + "".join(f"{row % 7},{row % 3}\n" for row in range(200)))
        served, name = ["--server", address], "surface-keys"
        commands = [
            ["simulate", "boyan", "--episodes=2", "--agents=1", "--session", name, *served],
            ["sessions", *served],
            ["query", name, "0", *served],
            ["replay", log, "--observe=x", "--reward=r", "--gamma=0.5"],
        ]
        return {
            key: {}
            for words in commands
            for key in _keys(f"ilstd {words[0]} --json", json.loads(_output(*words, "--json")))
        }


def _output(*words):
    return subprocess.check_output([sys.executable, "-m", "ilstd_cli", *words], timeout=240)


def _keys(path, value):
    for each in value if isinstance(value, list) else [value]:
        for key, inner in each.items() if isinstance(each, dict) else ():
            yield f"{path} .{key}"
            yield from _keys(f"{path} .{key}", inner)


def record(path, server):
    parts = {
        "python": python_names(),
        "flags": flags(),
        "protocol": protocol(),
        "metrics": metrics(server.address, server.metrics_address),
        "json": json_keys(server.address),
    }
    blocks = (
        f'"{part}": {{\n'
        + ",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in sorted(facts.items()))
        + "\n}"
        for part, facts in parts.items()
    )
    Path(path).write_text("{\n" + ",\n".join(blocks) + "\n}\n")
