"""Scores a small task with lm-evaluation-harness through a server and through transformers, and runs guidellm on it.

Exits with 1 if a log-likelihood differs by more than the limit, or a request fails. The Python that runs it needs
`lm-eval[api,hf]` and `guidellm`.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from serving import serving

LIMIT = 1e-2
NO_TRAFFIC = dict(HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", NO_PROXY="127.0.0.1")

# The first choice is the right one. A model wrote them.
QUESTIONS = [
    ("What is the capital of France?", ["Paris", "Madrid", "a kind of cheese"]),
    ("What do bees make?", ["honey", "milk", "steel and glass"]),
    ("How many legs does a spider have?", ["eight", "two", "one hundred and ten"]),
    ("Which planet is closest to the Sun?", ["Mercury", "Neptune", "the Moon"]),
    ("What does water become when it freezes?", ["ice", "steam", "sand"]),
    ("Who wrote Romeo and Juliet?", ["William Shakespeare", "Isaac Newton", "Marie Curie"]),
    ("Which is the largest ocean?", ["the Pacific Ocean", "the Arctic Ocean", "Lake Zürich"]),
    ("What is 2 + 3?", ["5", "23", "6"]),
    ("Which gas do plants take from the air?", ["carbon dioxide", "helium", "natural gas"]),
    ("In which language is 'こんにちは' a greeting?", ["Japanese", "Finnish", "Python"]),
    ("What is the opposite of hot?", ["cold.", "warm.", "loud."]),
    ("Which animal barks?", ["A dog barks.", "A fish barks.", "A carrot barks."]),
]


def write_task(folder: Path) -> None:
    rows = [json.dumps(dict(question=question, choices=choices)) for question, choices in QUESTIONS]
    (folder / "questions.jsonl").write_text("\n".join(rows))
    task = dict(
        task="questions",
        dataset_path="json",
        dataset_kwargs=dict(data_files=dict(test=str(folder / "questions.jsonl")), cache_dir=str(folder / "cache")),
        test_split="test",
        output_type="multiple_choice",
        doc_to_text="Question: {{question}}\nAnswer:",
        doc_to_choice="choices",
        doc_to_target=0,
        metric_list=[dict(metric="acc")],
    )
    (folder / "questions.yaml").write_text(json.dumps(task))


def run(program: str, *arguments: object) -> None:
    command = [str(Path(sys.executable).with_name(program)), *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | NO_TRAFFIC, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout[-4000:] + done.stderr[-4000:])


def score(folder: Path, back_end: str, arguments: str) -> tuple[float, list[float]]:
    """Returns the accuracy, and the log-likelihood of every choice."""
    flags = ["--model", back_end, "--model_args", arguments, "--device", "cpu", "--batch_size", 4]
    flags += ["--include_path", folder, "--tasks", "questions", "--log_samples", "--output_path", folder / back_end]
    run("lm_eval", *flags)
    (path,) = (folder / back_end).rglob("samples_*.jsonl")
    samples = sorted(map(json.loads, path.read_text().splitlines()), key=lambda sample: sample["doc_id"])
    accuracy = sum(sample["acc"] for sample in samples) / len(samples)
    return accuracy, [float(value) for sample in samples for value, _ in sample["filtered_resps"]]


def load(folder: Path, url: str, checkpoint: Path, route: str) -> Any:
    """Returns guidellm's metrics."""
    flags = ["--backend", f"kind=openai_http,target={url},request_format={route}"]
    flags += ["--tokenizer", f"kind=huggingface_auto,model={checkpoint}"]
    flags += ["--profile", "kind=concurrent,streams=4", "--constraint", "kind=max_requests,count=12"]
    flags += ["--data", "kind=synthetic_text,prompt_tokens=64,output_tokens=16"]
    run("guidellm", "run", *flags, "--output", f"kind=json,path={folder / 'load.json'}")
    return json.loads((folder / "load.json").read_text())["benchmarks"][0]["metrics"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="an executable")
    parser.add_argument("checkpoint", type=Path, help="the folder that it was built from")
    parser.add_argument("--only", choices=["lm-eval", "guidellm"])
    options, passes = parser.parse_args(), True
    with tempfile.TemporaryDirectory() as scratch, serving(options.model, "--served-model-name", "model") as server:
        folder, url = Path(scratch), f"http://127.0.0.1:{server.port}"
        if options.only != "guidellm":
            write_task(folder)
            served = f"model=model,base_url={url}/v1/completions,tokenizer={options.checkpoint}"
            accuracy, values = score(folder, "local-completions", served)
            wanted_accuracy, wanted = score(folder, "hf", f"pretrained={options.checkpoint},dtype=float32")
            worst = max(abs(value - other) for value, other in zip(values, wanted, strict=True))
            print(f"lm-eval: accuracy {accuracy:.4f}, and {wanted_accuracy:.4f} through transformers")
            print(f"lm-eval: {len(values)} log-likelihoods differ by at most {worst:.2g}; the limit is {LIMIT}")
            passes = worst <= LIMIT and abs(accuracy - wanted_accuracy) <= LIMIT
        for route in ["/v1/chat/completions", "/v1/completions", "/v1/responses"] * (options.only != "lm-eval"):
            metrics = load(folder, url, options.checkpoint, route)
            totals, tokens = metrics["request_totals"], metrics["output_token_count"]["successful"]["mean"]
            print(f"guidellm, {route}: {totals['successful']} of {totals['total']} requests, of {tokens:g} tokens each")
            passes = passes and totals["successful"] == totals["total"] == 12 and tokens == 16
    return not passes


if __name__ == "__main__":
    sys.exit(main())
