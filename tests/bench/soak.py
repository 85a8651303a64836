"""Keeps many clients at a model's server, a tenth of them hanging up, with too few pages for all.

Every finished answer must equal the one given alone, and the server's memory must stay flat over the second half.
"""

from __future__ import annotations

import argparse
import json
import random
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psutil
from lora_cost import output
from serving import Served, serving

REQUESTS, MOST_GROWTH = 48, 1.05


def draw_request(seed: int, facts: Any) -> dict[str, Any]:
    draw = random.Random(seed)
    start = random.Random(seed % 4).choices(range(facts["vocabulary"]), k=draw.choice([0, 40, 130]))
    fields = dict(prompt=start + draw.choices(range(facts["vocabulary"]), k=draw.randint(1, 30)), seed=seed)
    return fields | dict(
        model=draw.choice([facts["name"], *facts["adapters"]]),
        max_tokens=draw.randint(1, 80),
        temperature=1,
        presence_penalty=draw.choice([0, 0.5]),
    )


def streamed_text(server: Served, fields: dict[str, Any]) -> str:
    connection = server.send(stream=True, **fields)
    events = connection.getresponse().read().decode().split("\n\n")
    connection.close()
    assert events[-2:] == ["data: [DONE]", ""], events[-2:]
    return "".join(json.loads(event.removeprefix("data: "))["choices"][0]["text"] for event in events[:-2])


def be_client(server: Served, seed: int, answers: list[tuple[dict[str, Any], str]], until: float) -> Counter[str]:
    draw, counts = random.Random(seed), Counter[str]()
    while time.monotonic() < until:
        (fields, expected), streams = draw.choice(answers), draw.random() < 0.5
        if draw.random() < 0.1:
            connection = server.send(stream=streams, **fields)
            if streams and draw.random() < 0.7:
                connection.getresponse().read(1)
            connection.close()
            counts["hung up"] += 1
            continue
        text = streamed_text(server, fields) if streams else server.ask(**fields)["choices"][0]["text"]
        counts["equal" if text == expected else "different"] += 1
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="a compiled model with a context of at least 256")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=int, default=300)
    options = parser.parse_args()
    facts = json.loads(output(options.program, "info", "--json"))
    requests = [draw_request(seed, facts) for seed in range(REQUESTS)]
    with serving(options.program, "--prefix-memory", 0) as server:
        answers = [(fields, server.ask(**fields)["choices"][0]["text"]) for fields in requests]

    flags = "--cache-tokens", max(facts["context"], 1024), "--prefix-memory", 4
    with serving(options.program, *flags) as server, ThreadPoolExecutor(options.clients) as pool:
        until, sizes = time.monotonic() + options.seconds, []
        clients = [pool.submit(be_client, server, seed, answers, until) for seed in range(options.clients)]
        for _ in range(10):
            time.sleep(options.seconds / 10)
            sizes.append(psutil.Process(server.pid).memory_info().rss / 2**20)
        counts = sum((client.result() for client in clients), Counter[str]())
    print(dict(counts), "\nresident MiB:", *(f"{size:.1f}" for size in sizes))
    return bool(counts["different"] or not counts["equal"] or sizes[-1] > MOST_GROWTH * sizes[4])


if __name__ == "__main__":
    sys.exit(main())
