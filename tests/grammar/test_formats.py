"""Formats, alone and beside the patterns that generators put with them, judged by those who read such strings."""

import datetime
import ipaddress
import json
import re
import uuid
from urllib.parse import urlsplit

import pytest

FORMATS = {
    "date": (datetime.date.fromisoformat, ["2024-02-29", "2000-02-29"], ["1900-02-29", "2023-04-31", "0000-01-01"]),
    "time": (datetime.time.fromisoformat, ["23:59:59.5Z", "00:00:00+05:30"], ["24:00:00Z", "12:00:00"]),
    "date-time": (datetime.datetime.fromisoformat, ["1999-12-31T23:59:59-08:00"], ["1999-12-31"]),
    "duration": (lambda text: text.startswith("P"), ["P1Y2M3DT4H5M6S", "PT1M", "P2W"], ["P", "PT", "P1S"]),
    "uuid": (uuid.UUID, [str(uuid.UUID(int=3**80))], ["0" * 32]),
    "ipv4": (ipaddress.IPv4Address, ["192.0.2.255"], ["192.0.2.256", "192.0.02.1"]),
    "ipv6": (ipaddress.IPv6Address, ["::", "2001:db8::1", "::ffff:192.0.2.1", "1:2:3:4:5:6:7::"], ["1::2::3", "1:2"]),
    "email": (lambda text: text.index("@"), ["a.b+c@mail.example.org"], ["a@", "a..b@example.org"]),
    "hostname": (lambda text: text.encode("idna"), ["a", "mail-1.example.org"], ["", "-a", "a..b", "a_b"]),
    "uri": (
        lambda text: urlsplit(text).scheme != "",
        ["https://u@example.org:80/a%20b?c=d#e", "urn:isbn:1", "http://[2001:db8::1]/", "file:///a"],
        ["example.org", "/a", "http://a/b c", "http://a/%2", "http://a:b/", "http://a/é", "a:#b#c"],
    ),
    "uri-reference": (urlsplit, ["", "../a?b:c", "//example.org", "a:b"], ["1:b", "a b"]),
    "iri": (lambda text: ":" in text, ["http://example.org/é"], ["é", "http://a/ "]),
    "uri-template": (lambda text: text.count("{") == text.count("}"), ["/a/{b}{?c,d*}"], ["{a", "{}"]),
    "json-pointer": (lambda text: not re.search("^[^/]|~(?![01])", text), ["", "/a~1b/0"], ["a", "/~2"]),
    "relative-json-pointer": (lambda text: text[0].isdigit(), ["0#", "1/a"], ["01", "/a"]),
    "regex": (re.compile, [r"^(a|[b0-9a-z_-]{1,3})+\.\d*?$"], ["(a", "a**", "[z-a]", "a{3,1}"]),
}


def written(driver, schema, values):
    texts = [json.dumps(value, ensure_ascii=False) for value in values]
    return [json.loads(text) for text in driver.accepted(schema, texts)]


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", FORMATS)
def test_formats(driver, name):
    parse, good, bad = FORMATS[name]
    schema = {"type": "string", "format": name, "maxLength": 40}
    assert written(driver, schema, good + bad) == good
    for text in driver.ask(schema, walks=20)["walks"]:
        assert parse(json.loads(text)) is not False


def test_a_hostname_has_limits_on_its_labels_and_its_length(driver):
    longest = ".".join(["a" * 63] * 4)[:253]
    assert written(driver, {"format": "hostname"}, [longest, longest + "a", "a" * 64]) == [longest]


# Patterns of the kinds that zod and pydantic write.
@pytest.mark.parametrize(
    ("name", "pattern", "good", "bad"),
    [
        ("path", "", ["any thing"], []),
        ("email", r"^(?!.*\+)(?!.*\.\.)\S+\.org$", ["a.b@c.org"], ["a+b@c.org", "a@c.com", "a.org"]),
        ("duration", r"^P(?!.*W)(?=\d|T\d)", ["P1D", "PT1S"], ["P1W", "P1"]),
        ("time", r"^\d\d:\d\d(:\d\d)?$", ["12:30", "12:30:00"], ["12:30:00Z"]),
        ("hostname", r"^(?=.{1,253}$)\w([\w-]{0,61}\w)?(\.\w([\w-]{0,61}\w)?)*$", ["a-b.c"], ["a_b.c"]),
        ("emoji", r"^[\p{Emoji_Component}\p{Extended_Pictographic}]+$", ["😀", "👍🏽"], ["a", "😀 "]),
        ("name", r"^\p{Lu}\p{L}*\P{L}$", ["Éλ日1"], ["é1", "Éa"]),
        ("decimal", r"^(?=[\d.]{1,5}$)\d+(\.\d{1,2})?$", ["12.34", "12345"], ["123.45", "1.234"]),
    ],
)
def test_a_format_beside_a_pattern(driver, name, pattern, good, bad):
    assert written(driver, {"type": "string", "format": name, "pattern": pattern}, good + bad) == good
