"""The page, in headless Chromium."""

import pytest
from cli_tools import CASES
from inspect_tools import HOSTILE, HOSTILE_COMMENT, HOSTILE_FILE, about, named


@pytest.fixture
def visit(inspect, browser, tmp_path):
    """Opens a model's page. By the test's end it must have written nothing to the console, and fetched nothing."""
    page = tmp_path / "page.html"

    def opened(*arguments, **options):
        inspect(*arguments, "--html", page).succeeded()
        browser.open(page, **options)
        return browser

    yield opened
    assert browser.problems() == []
    assert browser.requests() == [page.as_uri()]


def count(page, selector):
    return len(page.texts(selector))


def test_a_click_on_a_layer_leads_to_its_kernels_source(visit, bamba):
    page, device = visit(bamba.path), bamba.report["devices"][0]
    assert page.texts("#strip button") == ["0", "1", "2", "rest"]
    page.click("#layer-1")
    assert page.text("#layer-title") == "Layer 1: attention"
    names = [launch["kernel"] for launch in device["programs"][0]["launches"] if launch["layer"] == 1]
    assert page.texts("#after text.strong") == names
    assert f" {names[0]}(" in page.text("#source")
    assert [text for text in page.texts("#before .chosen text") if "proj" in text] == ["q_proj", "k_proj", "v_proj"]

    page.click("#launch-1")
    kernel = about(device["kernels"], "attend")[0]
    source = page.text("#source")
    assert page.text("#kernel-name") == kernel["name"]
    assert f" {kernel['name']}(" in source and source in (bamba.kept / kernel["source"]["file"]).read_text()
    assert "attention.yaml:15" in page.text("#kernel dl") and kernel["apart"][0]["reason"] in page.text("#kernel dl")

    page.evaluate(
        "{const s = document.querySelector('#file'); s.selectedIndex = 1; s.dispatchEvent(new Event('change'))}"
    )
    assert page.text("#source") == (bamba.kept / kernel["template"]).read_text()


def test_a_model_with_experts_and_summaries_draws_every_layer(visit):
    page = visit(CASES / "deepseek-v4/model", "--target", "cpu")
    assert page.texts("#strip button") == ["0", "1", "2", "rest"]
    for layer in range(3):
        page.click(f"#layer-{layer}")
        kinds = {name.partition("_")[2] for name in page.texts("#after text.strong")}
        assert {"latent", "gate_up_proj"} <= kinds
        assert {"balance", "route"} <= set(" ".join(page.texts("#after text")).replace(",", " ").split())
        assert ("pool" in kinds, "index" in kinds) == (layer > 0, layer == 2)
    assert not any(word in page.text("#kernels") for word in ("NaN", "undefined"))


def test_every_step_draws_its_table_and_memory(visit, bamba):
    page = visit(bamba.path)
    for device in bamba.report["devices"]:
        page.click(f"#device-{device['name']}")
        for step in device["steps"]:
            page.click(f"#step-{step['name']}")
            assert page.texts("#kernels .mono") == [group["name"] for group in step["kernels"]]
            assert count(page, "#scratch .buffer") == len(named(device["programs"], step["body"])["buffers"])
            assert count(page, "#roofline .point") == sum(group["flops"] > 0 for group in step["kernels"])
            assert "computed" in page.text("#roofline-title") and "Nothing here is measured" in page.text(
                "#roofline-note"
            )
            assert count(page, "#roofline .roof") == (2 if device["name"] == "cuda" else 0)
            page.click(f"#row-{len(step['kernels']) - 1}")
            assert (page.text("#kernel-name"), page.text("#layer-title")) == ("sample", "Outside the layers")
            if device["name"] == "cuda":
                waves = [group["occupancy"]["sm_80"]["waves"] for group in step["kernels"]]
                assert [float(text.split()[2]) for text in page.texts("#kernels .filling")] == pytest.approx(
                    waves, abs=0.0051
                )
                assert "resident" in page.text("#kernel dl")


OVERLAPS = """[...document.querySelectorAll('.drawing')].flatMap((pane) => {
    const boxes = [...pane.querySelectorAll('.box rect')].map((box) => box.getBoundingClientRect());
    return boxes.filter((a, i) => boxes.slice(0, i).some(
        (b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom));
}).length"""


@pytest.mark.parametrize("flags", [[], ["--no-fuse"]])
def test_a_branching_layer_is_legible_in_a_narrow_dark_window(visit, flags):
    page = visit(CASES / "zamba2-two-blocks/model", "--target", "cpu", *flags, scheme="dark", width=700)
    page.click("#layer-1")
    assert count(page, "#before .box") > 60 and count(page, "#after .box") > 10
    assert page.evaluate(OVERLAPS) == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 700
    assert page.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/g).every((c) => c < 50)")


def test_a_model_without_layers(visit, tmp_path):
    spec = tmp_path / "bare.yaml"
    spec.write_text(f"checkpoint: {CASES / 'llama/model'}\nmodel: embedding('tokens', 8, 8)\n")
    page = visit(spec, "--synthetic-weights", "--target", "cpu")
    assert page.texts("#after text.strong") == ["k00_embedding", "k01_output", "sample"]


def test_hostile_names_stay_text(visit, hostile):
    page = visit(hostile.path)
    page.click("#layer-1")
    assert page.text("#name") == f"{HOSTILE_FILE}.json"
    assert page.text("#layer-title") == "Layer 1: __proto__"
    assert all(name in page.text("#kernel dl") for name in (HOSTILE, HOSTILE_COMMENT, HOSTILE_FILE))
    assert count(page, "img") == 0 and page.seen("Page.javascriptDialogOpening") == []


@pytest.mark.parametrize("width", [700, 1210, 1300])
def test_the_bars_of_the_table_keep_their_length(visit, bamba, width):
    page = visit(bamba.path, width=width)
    bars = "[...document.querySelectorAll('.share i')].map(bar => bar.getBoundingClientRect())"
    longest = max(page.evaluate(f"{bars}.map(box => box.toJSON())"), key=lambda box: box["width"])
    pane = page.evaluate("document.querySelector('#kernels').parentElement.getBoundingClientRect().toJSON()")
    assert longest["width"] >= 75 and longest["right"] <= pane["right"]
