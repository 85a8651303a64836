"""One build of each routed conformance case, which the folder's tests share."""

from conformance_cases import Case
from executables import BEST_SET, INSTRUCTION_SETS

# Between them these have every kind of CUDA kernel. sm_86 has the least shared memory, and takes the PTX of sm_80.
SIMULATED = {
    "lora-experts": "sm_90a",
    "lora-deepseek-v4": "sm_90a",
    "lora-gpt-oss": "sm_90a",
    "modelopt-nvfp4-moe": "sm_90a",
    "deepseek-v3-wide": "sm_86",
}
ON_EVERY_SET = ["lora-deepseek-v4"]


def sets_of(name):
    return INSTRUCTION_SETS if name in ON_EVERY_SET else BEST_SET


def built_in(name):
    case = Case(name)
    return [f"--lora={adapter}={case.folder / adapter}" for adapter in case.adapters]


def plain(build, name):
    return build(Case(name).checkpoint, *built_in(name), gpus=SIMULATED.get(name), sets=sets_of(name))


def runs_of(name):
    """Each value of --adapter, with its reference."""
    base = Case(name)
    return [("none", base), *[(adapter, Case(name, adapter)) for adapter in base.adapters]]
