"""The built-in page, in Chromium."""

import json

from serve_tools import wait_until


def send(browser, text):
    browser.evaluate(f"document.querySelector('#message').value = {json.dumps(text)}")
    browser.click("#send")


def converse(browser, text):
    send(browser, text)
    wait_until(lambda: browser.text("#status") and browser.text("#send") == "Send")


def test_the_page_shows_answers_as_text(browser, parrot_server):
    browser.open(parrot_server.url)
    wait_until(lambda: browser.texts("option") == [parrot_server.name])
    converse(browser, "<i>[markup]")
    converse(browser, "[think]")
    assert browser.texts(".user") == ["<i>[markup]", "[think]"]
    assert browser.texts(".assistant") == ["<img src=x onerror=alert(1)><b>bold</b> &amp;", "Four."]
    assert browser.texts(".reasoning") == ["", "Let me see."]
    assert not browser.texts("main p *") and not browser.problems()
    assert all(url.startswith(parrot_server.url) for url in browser.requests())

    converse(browser, "fail")
    assert "the template objects" in browser.text("#status") and len(browser.texts(".user")) == 2
    assert browser.evaluate("document.querySelector('#message').value") == "fail"


def test_the_page_asks_for_the_key_and_can_stop_an_answer(browser, serve, parrot):
    server = serve(parrot, key="sesame", variables={"INGOT_API_KEY": "sesame"})
    browser.open(server.url)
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


def test_a_burst_of_tokens_is_laid_out_at_once(browser, parrot_server):
    """A layout for each token would freeze the page, and its Stop button, for as long as a fast answer lasts."""
    browser.open(parrot_server.url)
    wait_until(lambda: browser.texts("option"))
    piece, end = {"choices": [{"delta": {"content": "a "}}]}, {"choices": [], "usage": {"completion_tokens": 1000}}
    burst = "".join(f"data: {json.dumps(event)}\n\n" for event in [piece] * 1000 + [end])
    browser.evaluate(f"fetch = async () => new Response({json.dumps(burst)}); 0")
    browser.call("Performance.enable")
    converse(browser, "go")
    metrics = {metric["name"]: metric["value"] for metric in browser.call("Performance.getMetrics")["metrics"]}
    assert browser.text(".assistant") == "a " * 1000 and metrics["LayoutCount"] < 100
