"""Names from specs and checkpoints stay text. test_page.py has the same for the browser."""

import json
import re
import unicodedata

from cli_tools import CASES, run
from inspect_tools import HOSTILE, HOSTILE_COMMENT, HOSTILE_FILE


def controls_in(text):
    return {c for c in text if c != "\n" and unicodedata.category(c) in ("Cc", "Cf", "Cs", "Zl", "Zp")}


def test_json_keeps_them_exactly(inspect, hostile):
    assert inspect(hostile.path, "--json").out.isascii()
    report = hostile.report
    assert report["model"]["name"] == f"{HOSTILE_FILE}.json"
    assert {line["file"] for line in report["lines"]} == {f"{HOSTILE_FILE}\ufffd.yaml"}
    assert any(line["text"].endswith(HOSTILE_COMMENT) for line in report["lines"])
    assert [o["weight"] for o in report["graphs"][0] if "weight" in o] == [f"layers.*.{HOSTILE}"]


def test_the_terminal_gets_escapes(inspect, hostile):
    text = inspect(hostile.path).succeeded().out
    assert controls_in(text) == set()
    assert r"%s%n\x0aint injected;\x1b[2J\u009b\u202e\u2028 ??/\)" in text
    assert "\nint injected" not in text


def test_generated_code_has_them_only_as_identifiers_and_literals(hostile):
    """That it compiles without a warning, the fixture has seen."""
    paths = [path for path in hostile.kept.iterdir() if path.suffix in (".c", ".cu")]
    assert len(paths) == 1 + len(hostile.report["devices"])
    for path in paths:
        code = path.read_text()
        assert "_script_" in code and code.isascii() and controls_in(code) == set()
        assert "??" not in code and "\\\n" not in code
        assert not re.search(r"script>|\*/|int injected", re.sub(r'\.name = "[^"\n]*",\n', "", code))
    info = json.loads(run(hostile.path, "info", "--json").succeeded().out)
    assert info["name"] == f"{HOSTILE_FILE}.json"
    assert "?int injected;?[2J" in run(hostile.path, "info").succeeded().out


def test_a_layers_name_is_an_identifier_or_an_error(inspect, tmp_path):
    spec = tmp_path / "\x1b[2J.yaml"
    spec.write_text(f'checkpoint: {CASES / "llama/model"}\nlayers:\n  "a\\e[2J</script>(x)": x\n')
    assert controls_in(inspect(spec, "--target", "cpu").failed("unexpected character").err) == set()
