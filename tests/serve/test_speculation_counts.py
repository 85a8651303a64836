"""--speculate, and what `bench --prompt`, the log and /metrics say of its drafts."""

import json

import pytest
from cli_tools import run
from serve_tools import COMPLETE, user, wait_until

# The parrot goes on with "and again and again ...", which its prompt has shown. So every draft is right, and after the
# first token each step gives a whole draft and one more.
REPEATING = "and again and again and again and again and again "


def bench(model, folder, questions, *flags):
    for number, question in enumerate(questions):
        (folder / f"{number}.txt").write_bytes(question if isinstance(question, bytes) else question.encode())
    prompts = [f"--prompt={folder / f'{number}.txt'}" for number in range(len(questions))]
    return run(model.path, "bench", "--threads", "1", *prompts, *flags)


@pytest.mark.parametrize("length, steps", [("off", 25), ("1", 13), ("3", 7), ("7", 4)])
def test_bench_counts_the_steps(parrot, tmp_path, length, steps):
    flags = ["--speculate", length, "--new-tokens", "25"]
    report = json.loads(bench(parrot, tmp_path, [REPEATING] * 2, *flags, "--json").succeeded().out)
    for answer in report["answers"]:
        assert answer["text"] == "and again " * 12 + "and " and answer["new_tokens"] == 25
        assert (answer["steps"], answer["drafted_tokens"], answer["accepted_tokens"]) == (steps, 25 - steps, 25 - steps)
    assert report["steps"] == 2 * steps and report["decoded_tokens"] == 2 * 24
    assert report["decode_tokens_per_s"] == pytest.approx(48 / report["decode_seconds"], rel=1e-4)
    lines = [" ".join(line.split()) for line in bench(parrot, tmp_path, [REPEATING], *flags).out.splitlines()]
    share = 0 if length == "off" else 100
    assert lines[2:] == [f"step {25 / steps:.2f} tokens", f"accepted {share}.0 % of {25 - steps} drafted tokens"]


@pytest.mark.parametrize("batch", ["1", "2", "8"])
def test_bench_answers_as_the_server_does(tales, server, tmp_path, batch):
    questions = ["Who came?", "And then,\nwhat?", "Where was the king?"]
    flags = ["--temperature", "0.7", "--seed", "5", "--new-tokens", "20", "--batch", batch, "--json"]
    report = json.loads(bench(tales, tmp_path, [f"{question}\n" for question in questions], *flags).succeeded().out)
    wanted = [server.chat(user(question), temperature=0.7, seed=5, max_tokens=20) for question in questions]
    assert [(answer["text"], answer["prompt_tokens"], answer["new_tokens"]) for answer in report["answers"]] == [
        (one.choices[0].message.content, one.usage.prompt_tokens, one.usage.completion_tokens) for one in wanted
    ]


def test_bench_refuses_bad_prompts_and_flags_of_its_other_mode(parrot, tmp_path):
    for question, message in ("\n", "the question is empty"), (b"\xff", "the message is not UTF-8"), ("fail", ""):
        bench(parrot, tmp_path, ["[hello]", question]).failed(f"1.txt: {message}")
    run(parrot.path, "bench", "--prompt", tmp_path / "missing").failed("missing")
    for flags in "--depth 4", "--prompt-tokens 4", "--new-tokens 0", "--profile":
        bench(parrot, tmp_path, ["[hello]"], *flags.split()).failed("only without --prompt", status=2)
    run(parrot.path, "bench", "--speculate", "3").failed("--speculate only with --prompt", status=2)


@pytest.mark.parametrize("value", ["0", "8", "-1", "2.5", "on"])
def test_speculate_takes_only_its_values(parrot, value):
    run(parrot.path, "[hello]", "--speculate", value).failed("auto, off or a number from 1 to 7", status=2)


def test_the_log_and_the_metrics_count_drafts_and_the_usage_does_not(serve, parrot):
    server = serve(parrot, "--speculate", 3)
    usage = server.complete(REPEATING, max_tokens=25, n=2).usage
    assert (usage.prompt_tokens, usage.completion_tokens) == (10, 50)
    wait_until(lambda: any(COMPLETE in line for line in server.log))
    assert server.log[-1].endswith(f" new_tokens=50 tokens_per_step={25 / 7:.2f}\n")
    names = "new_tokens_total", "answer_steps_total", "drafted_tokens_total", "accepted_tokens_total"
    assert [server.metric(name) for name in names] == [50, 14, 36, 36]
