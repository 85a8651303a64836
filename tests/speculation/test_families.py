"""With drafts that are right, wrong and partly right, every family answers as it does without them.

INGOT_SEEDS=FIRST-LAST draws other requests than the usual ones.
"""

import json
from random import Random

import pytest
from cli_tools import ROOT
from conformance_cases import DESCRIPTIONS, Case
from executables import cpu
from speculation_tools import PAGE, SEEDS, conversations

pytestmark = pytest.mark.parametrize("seed", SEEDS)

FAMILIES = sorted(path.stem for path in (ROOT / "models").glob("*.yaml"))
# The others have a conformance case of their own name. For a case, the kernels are in the cache of a whole run.
MODEL_OF = {
    "gemma4": "gemma4-per-layer",
    "glm4-moe": "glm4-moe.gguf",
    "granite-hybrid": "granite-hybrid-moe",
    "granite-moe": "granite-moe.gguf",
    "lfm2-moe": "lfm2-moe.gguf",
    "mistral3": "mistral3.gguf",
}
QUANTIZED_OR_ADAPTED = ["gptq-int4-act-order", "compressed-int4-bamba", "modelopt-nvfp4-moe", "fp8-block-moe"]
QUANTIZED_OR_ADAPTED += ["lora-new-tokens", "lora-deepseek-v4", "lora-gpt-oss"]

# A window, a scan with quantized weights, a delta rule, summaries, and experts.
CI_SIMULATED = ["mistral", "compressed-int4-bamba", "qwen3.5", "lora-deepseek-v4", "modelopt-nvfp4-moe"]
SIMULATED = [*CI_SIMULATED, "lora-gpt-oss", "gemma4-per-layer", "glm5-next", "lfm2", "qwen4-exp"]

CI_DIVIDED = [("bamba", "tensor=2"), ("qwen3.5", "pipeline=2"), ("qwen3-moe", "experts=2")]
DIVIDED = [*CI_DIVIDED, ("mistral", "pipeline=2"), ("deepseek-v4", "tensor=2"), ("qwen4-exp", "pipeline=2,experts=2")]


def adapters_of(name):
    return [None, *Case(name).adapters] if name in DESCRIPTIONS else [None]


def draw_bodies(random, adapters, count, most_tokens):
    return [
        dict(
            model=adapters[number % len(adapters)],
            max_tokens=random.randint(most_tokens * 2 // 3, most_tokens),
            ignore_eos=True,
            temperature=random.choice([0, 0.7, 1, 1.5]),
            seed=random.getrandbits(32),
            logprobs=2,
        )
        for number in range(count)
    ]


def check_on_cpu(model, name, seed):
    """There are more requests than the batch holds, and they start all over a page."""
    random = Random(f"{name} {seed}")
    bodies = draw_bodies(random, adapters_of(name), count=12, most_tokens=70)
    context = min(model.info["context"], 8 * PAGE)
    lengths = [1, random.randrange(2, PAGE), PAGE - 8, random.randrange(PAGE, 3 * PAGE), 2 * PAGE - 3]
    lengths = [min(length, context - 105) for length in lengths]  # both turns must fit
    trial = conversations(model, cpu(), random, bodies, lengths, batch=5, context=context)
    right, wrong = trial.right(), trial.wrong()
    assert right["accepted"] > max(2 * right["steps"], 0.9 * right["drafted"])  # some are drafted past a stop
    assert wrong["accepted"] == 0 and wrong["drafted"] > wrong["steps"] / 2
    trial.partly_right()
    trial.automatic()


def check_on_gpu(model, device, name, seed):
    """The answers cross the end of a page, or the place where a window leaves one behind."""
    random = Random(f"{name} {seed}")
    bodies = draw_bodies(random, adapters_of(name)[-1:], count=4, most_tokens=20)
    trial = conversations(model, device, random, bodies, [PAGE - 9, PAGE + 10], step_tokens=64)
    trial.automatic()
    trial.partly_right()


@pytest.mark.exhaustive(when=lambda family: MODEL_OF.get(family, "").endswith(".gguf"))
@pytest.mark.parametrize("family", FAMILIES)
def test_family(driven, family, seed):
    name = MODEL_OF.get(family, family)
    assert driven(name).info["family"] == family
    check_on_cpu(driven(name), name, seed)


@pytest.mark.parametrize("name", QUANTIZED_OR_ADAPTED)
def test_formats_and_adapters(driven, name, seed):
    check_on_cpu(driven(name), name, seed)


@pytest.mark.exhaustive(when=lambda name, degrees: (name, degrees) not in CI_DIVIDED)
@pytest.mark.parametrize(("name", "degrees"), DIVIDED)
def test_on_several_ranks(driven, name, degrees, seed):
    check_on_cpu(driven(name, "--parallel", degrees), name, seed)


@pytest.mark.exhaustive(when=lambda name: name not in CI_SIMULATED)
@pytest.mark.parametrize("name", SIMULATED)
def test_in_the_simulator(driven, card, tmp_path, name, seed):
    device = card(INGOT_SIM_COUNTERS=str(tmp_path / "counters.json"))
    check_on_gpu(driven(name, target="sm_90a"), device, name, seed)
    counters = json.loads((tmp_path / "counters.json").read_text())  # of the last run, which has drafts
    assert counters["graph_launches"] > 0 and counters["overlapped_waits"] > 0


@pytest.mark.exhaustive
@pytest.mark.parametrize(("name", "degrees"), CI_DIVIDED)
def test_on_two_simulated_cards(driven, card, name, degrees, seed):
    device = card(INGOT_SIM_DEVICES="2")
    check_on_gpu(driven(name, "--parallel", degrees, target="sm_90a"), device, name, seed)
