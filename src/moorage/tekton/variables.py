"""Tekton's `$(...)` substitution."""

import re
from collections.abc import Iterable, Mapping
from typing import TypeVar

import msgspec

from moorage.model.schema.checker import FieldError
from moorage.tekton import cost
from moorage.tekton.schema import Declaration, Param, Value

T = TypeVar("T")

MAX_TEXT = 4 * 2**20
"""Parameters that refer to each other can double at each turn. No object this large fits in etcd."""

_VARIABLE = re.compile(r"\$\(([^()$\s]{1,500})\)")
_BRACKETS = re.compile(r"""params\[(?:"([^"]+)"|'([^']+)')\]""")
_INDEX = re.compile(r"(.+)\[([0-9]{1,9})\]")
# In JSON: a variable that is a whole item of a list or a parameter's whole value, or else one anywhere.
_IN_JSON = re.compile(r'\$\(([^()$"\\]++(?:\\"[^()$"\\]*+)*+)\)')
_WHOLE_IN_JSON = re.compile(r'(?:(?<=[\[,])|(?<="value":))"\$\(((?:[^()$\s"\\]|\\"){1,500})\)"(?=[\],}])')
_RESULT = re.compile(r"\$\(tasks\.([\w-]+)\.results\.([\w-]+)(?:\.[\w-]+)?(?:\[(?:[0-9]+|\*)\])?\)")
_PARAM = re.compile(r"""\$\(params(?:\.([\w.-]+)|\[\\?"([\w.-]+)\\?"\]|\['([\w.-]+)'\])""")
_NOTHING = "\0"

encode = msgspec.json.Encoder().encode


class Scope:
    """Values by variable: `params.tag`, `context.pipelineRun.name`. A variable that it lacks stays as written."""

    __slots__ = ("_in_json", "values")

    def __init__(self, values: dict[str, Value]) -> None:
        self.values = values
        self._in_json: dict[str, str] = {}

    def plus(self, values: Mapping[str, Value]) -> "Scope":
        return Scope({**self.values, **values})

    def find(self, variable: str) -> Value | None:
        values = self.values
        if (value := values.get(variable)) is not None:
            return value
        if variable[-1] == "]" or "[" in variable:
            variable = _BRACKETS.sub(lambda match: f"params.{match[1] or match[2]}", variable).removesuffix("[*]")
            if indexed := _INDEX.fullmatch(variable):
                items, index = values.get(indexed[1]), int(indexed[2])
                return items[index] if isinstance(items, list) and index < len(items) else None
            if (value := values.get(variable)) is not None:
                return value
        if variable.startswith("inputs.params."):
            return self.find(variable.removeprefix("inputs."))
        holder, _, key = variable.rpartition(".")
        fields = values.get(holder)
        return fields.get(key) if isinstance(fields, dict) else None

    def text(self, text: str) -> str:
        if "$(" not in text:
            return text
        room = MAX_TEXT

        def replacement(match: re.Match[str]) -> str:
            nonlocal room
            value = self.find(match[1])
            if not isinstance(value, str):
                return match[0]
            if (room := room - len(value)) < 0:
                raise _too_large()
            return value

        filled = _VARIABLE.sub(replacement, text)
        cost.spend(cost.TEXT, len(filled))
        return filled

    def whole(self, text: str) -> Value | None:
        """The value of a text that is one variable and nothing else."""
        value = self.find(match[1]) if (match := _VARIABLE.fullmatch(text)) else None
        if value:
            # The value is shared here, and copied wherever the task is next encoded.
            cost.spend(cost.TEXT, len(value if isinstance(value, str) else encode(value)))
        return value

    def items(self, texts: list[str]) -> list[str]:
        expanded: list[str] = []
        for text in texts:
            if "$(" not in text:
                expanded.append(text)
            elif isinstance(value := self.whole(text), list):
                expanded += value
            else:
                expanded.append(self.text(text))
            if len(expanded) > MAX_TEXT:
                raise _too_large()
        return expanded

    def value(self, value: Value) -> Value:
        if isinstance(value, str):
            if "$(" not in value:
                return value
            return whole if (whole := self.whole(value)) is not None else self.text(value)
        if isinstance(value, list):
            return self.items(value)
        return {key: self.text(item) for key, item in value.items()}

    def params(self, params: list[Param]) -> list[Param]:
        return [Param(param.name, self.value(param.value)) for param in params]

    def apply(self, part: T) -> T:
        """A part with every string in it substituted. Going through JSON is several times as fast as a walk."""
        before = encode(part).decode()
        if "$(" not in before:
            return part
        pieces, known = _IN_JSON.split(before), self._in_json
        for index in range(1, len(pieces), 2):
            variable = pieces[index]
            pieces[index] = known[variable] if variable in known else self._escaped(variable)
        if sum(map(len, pieces)) > len(before) + MAX_TEXT:
            raise _too_large()
        after = "".join(pieces)
        if '"$(' in after and not all(isinstance(value, str) for value in self.values.values()):
            after = self._with_collections(after)
        cost.spend(cost.TEXT, len(after))
        if after == before:
            return part
        try:
            return msgspec.json.decode(after, type=type(part))
        except msgspec.ValidationError as error:
            raise FieldError((), "an array or object is used where a string belongs. Use one of its items.") from error

    def _escaped(self, variable: str) -> str:
        value = self.find(variable.replace('\\"', '"'))
        if not isinstance(value, str):
            return f"$({variable})"
        escaped = self._in_json[variable] = encode(value).decode()[1:-1]
        return escaped

    def _with_collections(self, text: str) -> str:
        room = MAX_TEXT

        def replacement(match: re.Match[str]) -> str:
            nonlocal room
            value, is_item = self.find(match[1].replace('\\"', '"')), text[match.start() - 1] != ":"
            if not isinstance(value, list if is_item else list | dict):
                return match[0]
            written = encode(value).decode()
            if (room := room - len(written)) < 0:
                raise _too_large()
            return (written[1:-1] or _NOTHING) if is_item else written

        text = _WHOLE_IN_JSON.sub(replacement, text)
        return text.replace(_NOTHING + ",", "").replace("," + _NOTHING, "").replace(_NOTHING, "")


def _too_large() -> FieldError:
    return FieldError((), f"parameters expand to more than {MAX_TEXT >> 20} MiB. Make them smaller.")


def param_values(params: Iterable[Param]) -> dict[str, Value]:
    return {f"params.{param.name}": param.value for param in params}


def task_scope(declared: list[Declaration], given: list[Param]) -> Scope:
    """A Task's defaults may refer to each other but not to what is given, and an object's keys have defaults."""
    values: dict[str, Value] = {f"params.{d.name}": d.default for d in declared if d.default is not None}
    scope = Scope(values)
    for key, value in values.items():
        if isinstance(value, str) and "$(params." in value:
            values[key] = scope.text(value)
    for param in given:
        key = f"params.{param.name}"
        default = values.get(key)
        both = isinstance(default, dict) and isinstance(param.value, dict)
        values[key] = default | param.value if both else param.value
    return scope


def params_in(text: str) -> list[str]:
    """The names of the parameters that it uses. An object's is followed by a key."""
    return ["".join(spellings) for spellings in _PARAM.findall(text)]


def results_in(text: str) -> list[tuple[str, str]]:
    """The task and the result that each reference names."""
    return _RESULT.findall(text)


def waits(text: str) -> bool:
    """Whether it holds a task's result or status, which only the run will tell."""
    return "$(tasks." in text
