"""The expected values are what kubectl 1.34 prints for the same text."""

import pytest

from moorage.model.errors import InputError
from moorage.model.schema.json_text import json_as_yaml
from moorage.model.schema.limits import Allowance
from moorage.offline.files.parse import parse
from moorage.offline.files.source import Source
from moorage.tekton.documents import load


def read(text):
    documents, errors = parse(Source("f.yaml", json_as_yaml(text.encode())), Allowance())
    if errors:
        raise errors[0]
    return [document.value for document in documents]


@pytest.mark.parametrize(
    ("spellings", "value"),
    [
        ("y Y yes YES on On true", True),
        ("n no off False", False),
        ("~ null NULL", None),
        ("010 08 0o10 0x8 0b1000 +8 8. 8.0 0.8e1 0_10", 8),
        ("1e3 1E3 1_000", 1000),
        (".5 0.50 5e-1 .5_0", 0.5),
    ],
)
def test_unquoted_scalars_have_kubectls_types(spellings, value):
    for spelling in spellings.split():
        (found,) = read(f"v: {spelling}\nquoted: '{spelling}'")
        assert found == {"v": value, "quoted": spelling}
        assert type(found["v"]) is type(value), spelling


@pytest.mark.parametrize("text", ["yEs", "1:30", "2024-01-02", "2024-01-02T03:04:05Z", "=", "<<", "_1", "1e400", "0x"])
def test_what_other_parsers_convert_stays_text(text):
    assert read(f"v: {text}") == [{"v": text}]


def test_a_number_of_any_length_is_read():
    assert read("v: " + "9" * 10_000) == [{"v": "9" * 10_000}]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[!!str 1, !!int '1', !!binary aGk=, !other 1]", ["1", 1, "hi", "1"]),
        ("{y: 1, 010: 2, 1.5: 3}", {"true": 1, "8": 2, "1.5": 3}),
        ("{<<: {a: 2, b: 2}, a: 1}", {"a": 1, "b": 2}),
        ("{a: 1, <<: {a: 2}}", {"a": 2}),
        ("{<<: [{a: 2}, {a: 3, b: 1}]}", {"a": 2, "b": 1}),
        ('{"<<": {a: 2}}', {"<<": {"a": 2}}),
        ("[&a 1, &a 2, *a]", [1, 2, 2]),
        ("{a: 1, a: 1}", {"a": 1}),
    ],
)
def test_tags_keys_merges_and_anchors_are_read_as_kubectl_does(text, value):
    assert read(f"v: {text}") == [{"v": value}]


@pytest.mark.parametrize("text", [".inf", ".nan", "!!int x", "!!binary ?", "{~: 1}", "{<<: 1}", "*a", "&a [*a]"])
def test_what_kubectl_refuses_is_refused(text):
    with pytest.raises(InputError, match=r"f\.yaml:2: "):
        read(f"first: 1\nv: {text}")


def test_json_may_be_a_stream_with_tabs_and_surrogate_pairs():
    text = '{\n\t"a": "\\ud83d\\ude00 \\\\ud83d \\/"\n}\n{"b":1}\n{"c":2}\n'

    assert read(text) == [{"a": "\N{GRINNING FACE} \\ud83d /"}, {"b": 1}, {"c": 2}]


@pytest.mark.parametrize(
    "text",
    [
        *(f"a: {scalar}" for scalar in ("1e3", "0o10", "08", "1:30", "1.0", "y", "2024-01-01", "=", "!!binary aGk=")),
        "1: a\non: b",
        "a: 1\n<<: {a: 2}",
        '{"a": "\\ud83d\\ude00"}',
    ],
)
def test_what_a_resolver_fetched_and_tektons_settings_are_read_as_a_file_is(text):
    assert repr([load(text)]) == repr(read(text))
