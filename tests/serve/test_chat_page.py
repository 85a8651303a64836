"""The built-in page, in Chromium."""

import json

import pytest
from serve_tools import wait_until

MARKDOWN = """# Plan
Some **bold**, `a < b` &amp; a [link](https://example.invalid/?a=1&b=2).

3. three
   - [x] nested

| name | size |
|---|--:|
| tin | 29 |

```c
if (a < b && *p) puts("<b>");
```
"""
HOSTILE = """<script>alert(1)</script>

<img src=/health onerror=alert(2)> <svg onload=alert(3)><iframe src=/health></iframe> <style>* {display: none}</style>

<a href="javascript:alert(4)">tag</a> [one](javascript:alert(5)) [two](JaVa&#x53;cript:alert(6)) <javascript:alert(7)>
[three](data:text/html,x) [four](/metrics) ![picture](/health) [five](https://example.invalid "\\" onclick=\\"alert(8)")

```"><img src=x onerror=alert(9)>
</code></pre><script>alert(10)</script>
```
"""


@pytest.fixture
def page(browser, parrot_server):
    open_anew(browser, parrot_server)
    wait_until(lambda: browser.texts("option") == [parrot_server.name])
    return browser


def open_anew(browser, server):
    browser.open(server.url)
    browser.evaluate("removeEventListener('pagehide', save); sessionStorage.clear()")
    browser.open(server.url)


def fill(browser, selector, text):
    browser.evaluate(f"document.querySelector({json.dumps(selector)}).value = {json.dumps(text)}")


def each(browser, selector, expression):
    return browser.evaluate(f"[...document.querySelectorAll({json.dumps(selector)})].map(e => {expression})")


def send(browser, text):
    fill(browser, "#message", text)
    browser.click("#send")


def converse(browser, text):
    send(browser, text)
    wait_until(lambda: browser.text("#send") == "Send")


def answer_with(browser, pieces, pause=None):
    """The next answer is these pieces, in place of the model's. With a pause in milliseconds, each comes by itself."""
    events = [{"choices": [{"delta": {"content": piece}}]} for piece in pieces]
    events.append({"choices": [], "usage": {"completion_tokens": len(pieces)}})
    chunks = json.dumps([f"data: {json.dumps(event)}\n\n" for event in events])
    wait = f"await new Promise(done => setTimeout(done, {pause}));" if pause else ""
    source = f"{{async start(c) {{for (const s of {chunks}) {{c.enqueue(s); {wait}}} c.close()}}}}"
    browser.evaluate(
        f"fetch = async () => new Response(new ReadableStream({source}).pipeThrough(new TextEncoderStream())); 0"
    )
    converse(browser, "go")


def last_request(browser):
    browser.evaluate("0")
    sent = [event["request"] for event in browser.seen("Network.requestWillBeSent")]
    return json.loads([request for request in sent if request["method"] == "POST"][-1]["postData"])


def test_html_from_the_model_is_text_and_reasoning_is_folded(page, parrot_server):
    converse(page, "<i>[markup]")
    converse(page, "[think]")
    assert page.texts(".user") == ["<i>[markup]", "[think]"]
    assert page.texts(".assistant") == ["<img src=x onerror=alert(1)><b>bold</b> &", "Four."]
    assert page.texts(".reasoning") == ["", "Let me see."]
    assert each(page, ".reasoning", "e.checkVisibility()") == [False, False]
    page.click("article:last-child summary")
    assert each(page, ".reasoning", "e.checkVisibility()") == [False, True]
    assert not page.texts(".user *, .assistant p *") and not page.problems()
    assert all(url.startswith(parrot_server.url) for url in page.requests())

    converse(page, "fail")
    assert "the template objects" in page.text("#status") and len(page.texts(".user")) == 2
    assert each(page, "#message", "e.value") == ["fail"]
    assert parrot_server.fetch("/page/other.js")[0] == 404


def test_markdown_that_comes_in_pieces(page):
    answer_with(page, [MARKDOWN[at : at + 9] for at in range(0, len(MARKDOWN), 9)], pause=20)
    assert page.texts("h1, strong, p code") == ["Plan", "bold", "a < b"]
    assert page.text(".assistant p") == "Some bold, a < b & a link."
    assert each(page, "a", "[e.href, e.rel]") == [["https://example.invalid/?a=1&b=2", "noopener noreferrer"]]
    assert each(page, "ol", "e.start") == [3] and page.texts("ol ul li") == ["☑ nested"]
    assert each(page, "td", "[e.textContent, e.align]") == [["tin", ""], ["29", "right"]]
    assert page.texts("figcaption span, pre") == ["c", 'if (a < b && *p) puts("<b>");']
    tokens, _, _, rate, unit = page.text(".note").split()
    assert int(tokens) == -(-len(MARKDOWN) // 9) and 0 < float(rate) < 60 and unit == "tokens/s"


def test_hostile_markdown_runs_and_loads_nothing(page):
    before = page.requests()
    answer_with(page, [HOSTILE])
    tags = sorted(set(each(page, ".assistant *", "e.localName")))
    assert " ".join(tags) == "a br button code div figcaption figure p pre span"
    assert each(page, "a", "[e.href, e.getAttributeNames().length]") == [["https://example.invalid/", 4]]
    assert "<script>alert(1)</script>" in page.text(".assistant")
    assert page.text("pre") == "</code></pre><script>alert(10)</script>"
    assert not page.problems() and not page.seen("Page.javascriptDialogOpening") and page.requests() == before

    page.evaluate("""document.body.insertAdjacentHTML("beforeend", "<img src=data:, onerror=alert(1)>")""")
    wait_until(lambda: "Content Security Policy" in str(page.problems()))  # the second line of defence
    assert not page.seen("Page.javascriptDialogOpening")


def test_text_nested_beyond_the_stack_is_shown_plain(page):
    answer_with(page, [">" * 10000])
    assert page.text(".assistant") == ">" * 10000 and not page.problems()


def test_emphasis_is_not_looked_for_all_through_a_huge_paragraph(page):
    """A model that repeats an unpaired asterisk would otherwise freeze the page."""
    answer_with(page, [f"*first* {'word ' * 1000}*last*"])
    assert page.texts("em") == ["last"] and page.text(".assistant").startswith("*first* word")


def test_the_settings_reach_the_request_and_a_reload_keeps_all(page, parrot_server):
    converse(page, "[think]")
    assert last_request(page).keys() == {"model", "messages", "stream", "stream_options"}
    numbers = dict(temperature=0, top_p=0.5, top_k=3, min_p=0.1, repetition_penalty=1.01, max_tokens=2, seed=7)
    for name, value in {"system": "Be brief.", **numbers}.items():
        fill(page, f"[name={name}]", str(value))
    fill(page, "#message", "a draft")
    shown = page.text("main")

    page.open(parrot_server.url)
    assert page.text("main") == shown and each(page, "#message", "e.value") == ["a draft"]
    converse(page, "[hello]")
    request = last_request(page)
    assert [message["content"] for message in request["messages"]] == ["Be brief.", "[think]", "Four.", "[hello]"]
    assert numbers.items() <= request.items() and page.texts(".assistant")[1] == "Hello, "
    assert "cut off" in page.texts(".note")[1]

    fill(page, "[name=top_p]", "2")
    send(page, "[hello]")
    assert page.evaluate("document.activeElement.name") == "top_p" and len(page.texts(".user")) == 2
    page.click("#clear")
    page.open(parrot_server.url)
    assert not page.texts("article") and each(page, "[name=system]", "e.value") == ["Be brief."]


def test_the_page_asks_for_the_key_and_can_stop_an_answer(browser, serve, parrot):
    server = serve(parrot, key="sesame", variables={"INGOT_API_KEY": "sesame"})
    open_anew(browser, server)
    wait_until(lambda: "API key" in browser.text("#status"))
    browser.click("#key")
    browser.call("Input.insertText", text="sesame")
    browser.click("#message")
    wait_until(lambda: browser.texts("option"))

    send(browser, "[ever]")
    wait_until(lambda: "and again" in browser.text(".assistant"))
    browser.click("#send")
    wait_until(lambda: server.metric('requests_total{status="499"}') == 1)
    assert browser.text("#send") == "Send" and browser.text(".assistant").startswith("and again")

    send(browser, "[ever]")
    wait_until(lambda: "and again" in browser.texts(".assistant")[1])
    browser.open(server.url)  # in the middle of an answer
    assert [text[:9] for text in browser.texts(".assistant")] == ["and again"] * 2
    assert "sesame" not in browser.evaluate("JSON.stringify([sessionStorage, localStorage])")


def test_a_burst_of_tokens_is_laid_out_at_once(page):
    """A layout for each token would freeze the page, and its Stop button, for as long as a fast answer lasts."""
    page.call("Performance.enable")
    answer_with(page, [" a"] * 1000)
    metrics = {metric["name"]: metric["value"] for metric in page.call("Performance.getMetrics")["metrics"]}
    assert page.text(".assistant").split() == ["a"] * 1000 and metrics["LayoutCount"] < 100


def test_nothing_is_wider_than_a_phone(page, parrot_server):
    answer_with(page, [f"{'w' * 200}\n\n```\n{'x' * 200}\n```\n\n{'| cell ' * 30}|\n{'|-' * 30}|\n"])
    page.open(parrot_server.url, width=360)
    page.click("#show-settings")
    assert each(page, "html, main, #settings", "e.scrollWidth") == [360] * 3 and len(page.texts("th")) == 30
