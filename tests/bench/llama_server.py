"""Times llama.cpp's server on chat prompts, and finds its fastest settings for speculation."""

from __future__ import annotations

import contextlib
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from serving import Served

# Each list starts with llama.cpp's default. An n-gram mode drafts first, and the draft model where that has no match.
LENGTHS = [
    f"--spec-draft-n-max {length} --spec-draft-p-min {chance}"
    for length, chance in [(3, 0), (2, 0), (7, 0), (3, 0.4), (7, 0.4), (7, 0.7), (15, 0.6)]
]
NGRAMS = [
    "",
    "--spec-default",
    "--spec-type ngram-simple --spec-ngram-simple-size-n 4 --spec-ngram-simple-size-m 7",
    "--spec-type ngram-mod --spec-ngram-mod-n-match 8 --spec-ngram-mod-n-min 3 --spec-ngram-mod-n-max 15",
]
ATTENTION = ["", "-fa off"]


@dataclass(frozen=True)
class LlamaServer:
    program: Path
    model: Path
    threads: int

    @contextlib.contextmanager
    def serving(self, flags: str) -> Iterator[Served]:
        flags += " --host 127.0.0.1 --port 0 --offline --fit off -c 1024 -np 1 --cache-ram 0"
        command = [self.program, "-m", self.model, "-t", self.threads, *shlex.split(flags)]
        with tempfile.NamedTemporaryFile() as log:
            process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log)
            try:
                while not (found := re.search(rb"listening on .*:(\d+)\n", Path(log.name).read_bytes())):
                    if process.poll() is not None:
                        sys.exit(Path(log.name).read_text(errors="replace")[-2000:])
                    time.sleep(0.05)
                yield Served(int(found[1]), process.pid)
            finally:
                process.terminate()
                process.wait()

    def bench(self, flags: str, prompts: Sequence[Path], tokens: int) -> dict[str, Any]:
        """Greedy answers from a fresh server, one at a time, with the sums that `FILE bench --prompt` gives."""
        with self.serving(flags) as server:
            questions = ([dict(role="user", content=prompt.read_text().rstrip("\n"))] for prompt in prompts)
            timings = [server.ask(messages=one, max_tokens=tokens, temperature=0)["timings"] for one in questions]
        new, drafted, accepted, milliseconds = (
            sum(timing.get(key, 0) for timing in timings)
            for key in ("predicted_n", "draft_n", "draft_n_accepted", "predicted_ms")
        )
        return dict(
            decoded_tokens=new - len(prompts),  # its clock too starts at the first token
            decode_seconds=milliseconds / 1000,
            steps=new - accepted,
            drafted_tokens=drafted,
            accepted_tokens=accepted,
        )


def fastest_flags(drafts: Sequence[Path], speed_of: Callable[[str], float]) -> str:
    """Varies one kind of setting at a time. The best so far is timed again with each kind, since machines drift."""
    models = [f"--spec-type draft-simple -md {shlex.quote(str(draft))}" for draft in drafts]
    kinds = [models, LENGTHS, NGRAMS, ATTENTION]
    best = [values[0] for values in kinds]
    for index, values in enumerate(kinds):
        if len(values) > 1:
            tried = [[*best[:index], value, *best[index + 1 :]] for value in values]
            best = max(tried, key=lambda settings: speed_of(" ".join(filter(None, settings))))
    return " ".join(filter(None, best))
