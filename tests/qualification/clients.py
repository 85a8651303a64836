"""Serves a model on loopback to clients that all stream at once, and prints JSON: clients.py PROGRAM LOAD_AS_JSON

Each client sends its next request when the last has ended. Prompts are random, so no prefix is reused.
"""

import contextlib
import json
import random
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).resolve().parents[1] / "bench"))
from serving import Served, serving


def stream(server: Served, prompt: list[int], new_tokens: int, fields: dict[str, Any]) -> float:
    """Returns the time to the first token. Only the last event is parsed, to keep the client quick."""
    start, usage = time.perf_counter(), {"include_usage": True}
    sent = server.send(
        prompt=prompt, max_tokens=new_tokens, ignore_eos=True, stream=True, stream_options=usage, **fields
    )
    with contextlib.closing(sent):
        response = sent.getresponse()
        if response.status != 200:
            sys.exit(f"error {response.status}: {response.read().decode()}")
        next(line for line in response if line.startswith(b"data:"))
        first = time.perf_counter() - start
        last = json.loads(response.read().rsplit(b"data: ", 2)[-2])
    if (last.get("usage") or {}).get("completion_tokens") != new_tokens:
        sys.exit(f"error: a stream of {new_tokens} tokens ended with {last}")
    return first


def main(program: Path, load: dict[str, Any]) -> dict[str, float]:
    clients, rounds, new_tokens = load["clients"], load["rounds"], load["new_tokens"]
    prompts = [
        random.Random(i).choices(range(load["vocabulary"]), k=load["prompt_tokens"])
        for i in range(clients * rounds + 2)
    ]
    with serving(program, "--device", "cuda", "--batch", clients) as server, ThreadPoolExecutor(clients) as pool:
        _, alone = (stream(server, prompts.pop(), 2, load["fields"]) for _ in range(2))
        start = time.perf_counter()
        firsts = list(pool.map(lambda prompt: stream(server, prompt, new_tokens, load["fields"]), prompts))
        seconds = time.perf_counter() - start
    return {
        "seconds": seconds,
        "tokens_per_s": len(prompts) * new_tokens / seconds,
        "first_token_alone_seconds": alone,
        "first_token_median_seconds": statistics.median(firsts),
        "first_token_worst_seconds": max(firsts),
    }


if __name__ == "__main__":
    print(json.dumps(main(Path(sys.argv[1]), json.loads(sys.argv[2]))))
