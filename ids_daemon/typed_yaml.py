"""Reading a YAML file into msgspec structs, with errors that name the key and its line.

The declared type decides what a value means, not YAML's guess, so `off` and `0123` stay text where text is wanted.
Messages never quote a value, which may be a secret.
"""

import difflib
import re
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import msgspec
import yaml

from ids_daemon.errors import UserError

MAX_BYTES = 1 << 20
MAX_DEPTH = 16
MAX_VALUES = 100_000
_WORDS = {"int": "a whole number", "float": "a number", "bool": "true or false", "str": "text", "array": "a list"}

Result = TypeVar("Result")


class _MistakeError(Exception):
    def __init__(self, place: yaml.Node | yaml.Event, key: str, problem: str) -> None:
        line = place.start_mark.line + 1 if place.start_mark else 1
        super().__init__(f"line {line}: {key[:100] + ': ' if key else ''}{problem}")


def read_yaml(path: Path, kind: type[Result]) -> Result:
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"cannot read the config {path}: {error.strerror}; check the path and its owner") from error
    if len(content) > MAX_BYTES:
        raise UserError(f"{path} is larger than {MAX_BYTES >> 20} MiB, the limit for a config; check the path")
    try:
        _limit_nesting(content)
        root = yaml.compose(content, yaml.SafeLoader)
        return _Reader().value(root, kind, "") if root else kind()
    except _MistakeError as error:
        raise UserError(f"{path}, {error}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        advice = "indent with spaces, and put quotes around unusual text"
        raise UserError(f"{path}, line {line}: not valid YAML: {str(error.problem)[:200]}; {advice}") from None
    except (yaml.YAMLError, ValueError, OverflowError):  # The last two come from escapes that name no character.
        raise UserError(f"{path} is not plain Unicode text; save it as UTF-8") from None


def _limit_nesting(content: bytes) -> None:
    depth = 0
    for event in yaml.parse(content, yaml.SafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise _MistakeError(event, "", f"nested more than {MAX_DEPTH} deep; no setting needs that")


class _Reader:
    def __init__(self) -> None:
        self._values = 0

    def value(self, node: yaml.Node, kind: Any, key: str) -> Any:
        self._values += 1
        if self._values > MAX_VALUES:  # Aliases let a small file stand for a huge one.
            raise _MistakeError(node, key, f"the file expands to more than {MAX_VALUES:,} values; shorten it")
        if node.tag.startswith("!") or ":python/" in node.tag:
            raise _MistakeError(node, key, "YAML tags are not supported; put quotes around text that starts with !")
        core, optional = _core(kind)
        if _is_empty(node) and optional:
            return None
        try:
            if isinstance(core, type) and issubclass(core, msgspec.Struct):
                return self._struct(node, core, key)
            return msgspec.convert(self._plain(node, core, key), kind, strict=False, dec_hook=_from_text)
        except (msgspec.ValidationError, ValueError) as error:
            raise _MistakeError(node, key, _in_plain_words(error, core)) from None

    def _plain(self, node: yaml.Node, core: Any, key: str) -> Any:
        if get_origin(core) is dict:
            entries = _entries(node, key).items()
            return {name: self.value(entry, get_args(core)[1], _join(key, name)) for name, (_, entry) in entries}
        if get_origin(core) is list:
            items = node.value if isinstance(node, yaml.SequenceNode) else [] if _is_empty(node) else [node]
            return [self.value(item, get_args(core)[0], key) for item in items]
        if not isinstance(node, yaml.ScalarNode):
            raise _MistakeError(node, key, "expected a single value, not a list or more keys")
        if _is_empty(node):
            raise _MistakeError(node, key, "the value is missing; give one or remove the line")
        node.value.encode()  # An escape can spell half a character.
        if core is bool:
            return yaml.SafeLoader.bool_values.get(node.value.lower(), node.value)
        return node.value.replace("_", "") if core in (int, float) else node.value

    def _struct(self, node: yaml.Node, kind: type[msgspec.Struct], key: str) -> msgspec.Struct:
        fields = {field.encode_name: field for field in msgspec.structs.fields(kind)}
        values = {}
        for name, (name_node, entry) in _entries(node, key).items():
            if name not in fields:
                nearest = difflib.get_close_matches(name[:100].lower(), fields, 1)
                advice = f"did you mean {nearest[0]}?" if nearest else f"the keys here are {', '.join(fields)}"
                raise _MistakeError(name_node, _join(key, name), f"unknown key; {advice}")
            values[fields[name].name] = self.value(entry, fields[name].type, _join(key, name))
        for name, field in fields.items():
            if field.required and field.name not in values:
                raise _MistakeError(node, _join(key, name), "this key is required; add it")
        try:
            return kind(**values)
        except ValueError as error:  # The struct's own check. Its message names the key at fault.
            named = (place for name, (place, _) in _entries(node, key).items() if name in str(error).split())
            raise _MistakeError(next(named, node), key, str(error)) from None


def _entries(node: yaml.Node, key: str) -> dict[str, tuple[yaml.Node, yaml.Node]]:
    if _is_empty(node):
        return {}
    if not isinstance(node, yaml.MappingNode) or not all(isinstance(name, yaml.ScalarNode) for name, _ in node.value):
        raise _MistakeError(node, key, "expected lines of `key: value`, with a space after the colon")
    entries: dict[str, tuple[yaml.Node, yaml.Node]] = {}
    for name, entry in node.value:
        if name.value in entries:
            first = entries[name.value][0].start_mark.line + 1
            raise _MistakeError(name, _join(key, name.value), f"already set on line {first}; keep one of the two")
        entries[name.value] = name, entry
    return entries


def _core(kind: Any) -> tuple[Any, bool]:
    """A type without its limits and its `| None`, and whether it had the latter."""
    optional = get_origin(kind) in (Union, UnionType) and NoneType in get_args(kind)
    if optional and len(get_args(kind)) == 2:
        (kind,) = (member for member in get_args(kind) if member is not NoneType)
    return get_args(kind)[0] if get_origin(kind) is Annotated else kind, optional


def _from_text(kind: type, value: Any) -> Any:
    return value if isinstance(value, kind) else kind(value)


def _in_plain_words(error: Exception, core: Any) -> str:
    if get_origin(core) is Literal:
        return f"expected one of {', '.join(map(str, get_args(core)))}"
    expectation = re.sub(r", got `\w+`", "", str(error)[:200]).replace("Expected", "expected")
    return re.sub(r"`(\w+)( \| null)?`", lambda name: _WORDS.get(name[1], name[0]), expectation)


def _is_empty(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and node.tag.endswith(":null")


def _join(key: str, name: str) -> str:
    return f"{key}.{name}" if key else name
