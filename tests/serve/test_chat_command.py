"""`FILE chat`, in a pipe and at a terminal, and what `run` says about it."""

import json
import shlex

import psutil
import pytest
from cli_tools import run
from serve_tools import user
from terminal_tools import Terminal


def test_each_line_is_a_turn_of_one_conversation(tales, server):
    messages, answers = [{"role": "system", "content": "Tell tales."}], []
    for question in "Who came?", "And then?":
        messages += user(question)
        answers.append(server.chat(messages, max_tokens=9).choices[0].message.content)
        messages.append({"role": "assistant", "content": answers[-1]})
    flags = ["--system", "Tell tales.", "--temperature", "0", "--max-tokens", "9"]
    result = run(tales.path, "chat", *flags, text="\ufeffWho came?\r\n\r\nAnd then?\n/clear\nWho came?").succeeded()
    assert result.out == "".join(f"{answer}\n" for answer in [*answers, answers[0]])


def test_a_byte_order_mark_is_no_part_of_a_template(tales, tmp_path):
    def answer(encoding):
        (tmp_path / "own.jinja").write_text("{{ messages[-1].content }}", encoding=encoding)
        flags = ["--chat-template", tmp_path / "own.jinja", "--temperature", "0", "--max-tokens", "9"]
        return run(tales.path, "chat", *flags, text="Who came?").succeeded().out

    assert answer("utf-8-sig") == answer("utf-8")


def test_in_a_pipe_reasoning_is_no_result_and_a_failure_ends_it(parrot):
    result = run(parrot.path, "chat", text="[think]\nfail\n[hello]\n").failed("the template objects")
    assert result.out == "Four.\n" and "Let me see." in result.err


# It fails for a message that ends in "?", and so prints the whole conversation as the template got it.
TELLING_TEMPLATE = """{% if messages[-1].content.endswith('?') %}
{{ raise_exception(messages | map(attribute='content') | list | tojson) }}{% endif %}
{{- '[markup]' if messages[1:] and 'and again' in messages[1].content else messages[-1].content }}"""


def told(*contents):
    return json.dumps(contents, ensure_ascii=False)


@pytest.fixture
def chat(parrot, tmp_path):
    (tmp_path / "own.jinja").write_text(TELLING_TEMPLATE)
    return [str(parrot.path), "chat", "--threads", "1", "--chat-template", str(tmp_path / "own.jinja")]


def test_one_question_is_answered_and_the_input_left_alone(chat):
    assert run(*chat, "[hello]", text="[think]\n").succeeded().out == "Hello, world!\n"
    run(*chat, "--system", "Hush.", "/exit\nWhy?").failed(told("Hush.", "/exit\nWhy?"))
    run(*chat, "-", text="\ufeffone\r\n\r\ntwo?\r\n").failed(told("one\n\ntwo?"))
    run(*chat, "-", text="\n").failed("the question is empty")
    run(*chat, b"\xff").failed("not UTF-8")
    run(*chat, "two", "words").failed("the question is one argument", status=2)


def test_a_pipe_takes_the_commands_and_sends_any_other_word(chat):
    result = run(*chat, text="/help\n[hello]\n/think\n/exit\n[hello]\n").succeeded()
    assert result.out == "Hello, world!\n\n" and "Alt-Enter" in result.err


def test_run_points_to_chat_when_it_adds_no_text(parrot):
    assert f'{parrot.path} chat "Why not?"\n' in run(parrot.path, "Why not?").succeeded().err
    assert 'chat "QUESTION"\n' in run(parrot.path, 'Why "$HOME"?').succeeded().err
    for words in ["[hello]"], ["Why?", "--ids"], ["Why?", "--max-tokens", "0"]:
        assert "chat" not in run(parrot.path, *words).succeeded().err


# At a terminal


@pytest.fixture
def terminal(chat, tmp_path):
    """`chat` under a shell that leaves the terminal as it finds it."""
    with Terminal(tmp_path, "PS1=$ ", "dash") as opened:
        opened.wait_for("$")
        opened.enter("stty -g >before; " + shlex.join(chat))
        opened.wait_for("/exit leaves.\n\n>")
        yield opened


def wait_for_conversation(terminal, *contents):
    return terminal.wait_for(f"{told(*contents)}\n/clear starts a new conversation\n>")


def assert_it_has_left(terminal, status):
    terminal.wait_for("$")
    terminal.paste('s=$?; stty -g | cmp - before && echo "restored $s"\n', "-p")  # marks would spoil the line
    terminal.wait_for(f"restored {status}\n$")


def test_a_line_is_edited_by_characters(terminal):
    terminal.type("größe 世界x 🙂 wrong")
    terminal.press("C-w", "BSpace", "Left", "Left", "BSpace", "Left", "DC", "Home")
    terminal.type("é ")
    terminal.press("End", "M-Enter")
    terminal.type("ok?")
    terminal.wait_for("> é größe 世 🙂\nok?")
    terminal.press("Enter")
    wait_for_conversation(terminal, "é größe 世 🙂\nok?")
    terminal.enter("/exit")
    assert_it_has_left(terminal, 0)


def test_the_history_is_recalled_and_searched_but_not_stored(terminal, tmp_path):
    files = set(tmp_path.rglob("*"))
    for message, answer in ("first [hello]", "Hello, world!"), ("[think]", "Let me see.\nFour."):
        terminal.enter(message)
        terminal.wait_for(f"{answer}\n\n>")
    terminal.press("Up", "Up", "Down", "?", "Enter")
    wait_for_conversation(terminal, "first [hello]", "Hello, world!", "[think]", "Four.", "[think]?")
    terminal.enter("/clear")
    terminal.wait_for("> /clear\n>")
    terminal.press("C-r", "f", "i", "C-e", "?", "Enter")
    wait_for_conversation(terminal, "first [hello]?")
    terminal.press("C-d")
    assert_it_has_left(terminal, 0)
    assert set(tmp_path.rglob("*")) == files


def test_a_pasted_block_is_one_message(terminal):
    block = "one\n\tzwölf\n\n/exit\nlast?"
    for text, flags in (block, ["-p"]), (block.replace("\n", "\r\n"), ["-p", "-r"]), (block, []):
        terminal.paste(f"{len(flags)} {text}", *flags)
        terminal.wait_for("/exit\nlast?")
        terminal.press("Enter")
        wait_for_conversation(terminal, f"{len(flags)} {block}")
    terminal.paste(f"{block}\n", "-r")  # without marks, the end of the last line is the same as Enter
    wait_for_conversation(terminal, block)

    terminal.paste("".join(f"é {number}\n" for number in range(700)) + "[hello]\n", "-p")
    terminal.wait_for("é 699\n[hello]")
    terminal.press("Enter")
    assert terminal.wait_for("Hello, world!\n\n>").count("Hello") == 1


def test_ctrl_c_stops_an_answer_then_drops_a_line_then_leaves(terminal):
    terminal.enter("[ever]")
    terminal.wait_for("again and again", anywhere=True)
    terminal.press("C-c")
    assert "context" not in terminal.wait_for("\n\n>")
    terminal.type("dropped?")
    terminal.wait_for("> dropped?")
    terminal.press("C-c")
    terminal.wait_for("> dropped?\n>")
    terminal.enter("anything")  # only a conversation that has kept the interrupted answer gets this
    terminal.wait_for("> anything\n<img src=x onerror=alert(1)><b>bold</b> &amp;\n\n>")
    terminal.press("C-c")
    assert_it_has_left(terminal, 0)


def test_help_and_a_mistyped_command_are_not_sent(terminal):
    terminal.enter("/help")
    assert "/exit      leaves" in terminal.wait_for("what you have typed\n\n>")
    terminal.enter("/quit")
    terminal.wait_for("put a space before it.\n\n>")
    terminal.enter("So?")
    wait_for_conversation(terminal, "So?")


def test_a_stop_and_a_kill_restore_the_terminal(terminal):
    terminal.type("kept")
    terminal.wait_for("> kept")
    terminal.press("C-z")
    assert_it_has_left(terminal, 148)
    terminal.enter("fg")
    terminal.wait_for("> kept")
    terminal.enter("?")
    wait_for_conversation(terminal, "kept?")
    shell = psutil.Process(int(terminal.tmux("display", "-p", "#{pane_pid}")))
    shell.children(recursive=True)[-1].terminate()
    assert_it_has_left(terminal, 143)


def test_a_model_cannot_steer_the_terminal(terminal, parrot):
    terminal.enter("[escape]")
    terminal.wait_for("\ufffd]0;title\ufffd\n\n>")
    terminal.press("C-d")
    terminal.wait_for("$")
    for command in "chat", "run":
        terminal.enter(f"{shlex.quote(str(parrot.path))} {command} '[escape]'; echo {command}")
        terminal.wait_for(f"\ufffd]0;title\ufffd\n{command}\n$")
    assert terminal.tmux("display", "-p", "#{pane_title}") != "title\n"
    assert run(parrot.path, "[escape]").out == "\x1b]0;title\x07\n"  # a pipe gets the text as it is
