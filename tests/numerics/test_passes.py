"""What the passes and the planner make of a model, as --emit shows it."""

import re
import shutil
from dataclasses import dataclass

import pytest
from conformance_cases import Case
from cuda_shapes import gemvs
from executables import call, compile_model
from layer_reference import SPECS, Reference

NODE = re.compile(r"^ +(?:(prologue)|\w+) +%\d+: \w+\[(\d+)\] = (\w+)(?: %\d+)* ?([\w.]*)", re.MULTILINE)


@dataclass
class Launch:
    kind: str
    stage: str
    layer: int | None
    prologue: list[str]  # operations
    operations: list[str]
    projections: list[tuple[str, int]]  # each one's module within its layer, and width
    apart: str | None
    own_loops: list[str]  # why each is one


def launches(executable, program):
    found = []
    for text in (executable.emitted / f"{program}.plan").read_text().split("\nlaunch ")[1:]:
        kind, stage, layer = re.match(r"\d+: (\w+), (\w+)(?:, layer (\d+))?", text).groups()
        nodes, apart = NODE.findall(text), re.search(r"# not fused.*: (.*)", text)
        found.append(
            Launch(
                kind,
                stage,
                layer and int(layer),
                [op for before, _, op, _ in nodes if before],
                [op for before, _, op, _ in nodes if not before],
                [(re.sub(r".*layers\.\d+\.", "", name), int(width)) for _, width, op, name in nodes if op == "linear"],
                apart and apart[1],
                re.findall(r"# in a loop of its own: (.*)", text),
            )
        )
    return found


def launch_with(found, module):
    return next(launch for launch in found if module in dict(launch.projections))


@pytest.fixture(params=["cpu", "cuda-decode"])
def program(request):
    """The programs whose products take a prologue and a convolution."""
    if request.param != "cpu":
        request.getfixturevalue("simulator")
    return request.param


@pytest.fixture(scope="module")
def bamba(build):
    return build(Case("bamba").checkpoint, gpus="sm_90a", whole=True)


@pytest.fixture(scope="module")
def structure(build, tmp_path_factory):
    spec = Reference(SPECS / "structure.yaml", [0]).write_checkpoint(tmp_path_factory.mktemp("structure"))
    return launches(build(spec, sets=[]), "cpu")


def test_a_layer_is_five_launches(bamba, program):
    found = launches(bamba, program)
    for layer, mixer in enumerate(["scan", "attend", "scan"]):
        assert [launch.kind for launch in found if launch.layer == layer] == ["product", mixer, *["product"] * 3]


def test_projections_of_one_input_are_one_product_with_its_norm_and_epilogues(bamba, program):
    found = launches(bamba, program)
    qkv, mlp, mixer = (launch_with(found, m) for m in ("self_attn.q_proj", "feed_forward.up_proj", "mamba.in_proj"))
    assert qkv.projections == [("self_attn.q_proj", 64), ("self_attn.k_proj", 32), ("self_attn.v_proj", 32)]
    assert qkv.operations.count("rope") == 2 and {"keys", "values"} <= set(qkv.operations)
    assert mlp.operations[:4] == ["linear", "linear", "silu", "multiply"]
    assert sorted(width for _, width in mixer.projections) == [4, 16, 16, 128, 128]
    assert mixer.operations.count("convolve") == 3
    assert [launch.prologue[0] for launch in (qkv, mlp, mixer)] == ["normalize"] * 3


def test_a_gpu_prefill_keeps_the_convolution_out_of_the_product(bamba, simulator):
    convolutions = [launch for launch in launches(bamba, "cuda-prefill") if "convolve" in launch.operations]
    assert {(launch.kind, launch.apart) for launch in convolutions} == {("convolve", "it needs the tokens in order")}


def test_only_what_follows_the_last_state_is_in_the_head_stage(bamba):
    head = [module for launch in launches(bamba, "cpu") if launch.stage == "head" for module, _ in launch.projections]
    assert [name.split(".")[-1] for name in head] == ["out_proj", "gate_proj", "up_proj", "down_proj", "lm_head"]


def test_nothing_merges_or_fuses_under_no_fuse(build):
    found = launches(build(Case("bamba-legacy").checkpoint, "--no-fuse", gpus="sm_90a"), "cpu")
    assert {(len(launch.prologue), len(launch.operations)) for launch in found} == {(0, 1)}


def test_projections_of_different_dtypes_stay_apart(build):
    executable = build(Case("llama-head-256-mixed").checkpoint, "--precise")
    assert launch_with(launches(executable, "cpu"), "self_attn.q_proj").projections == [("self_attn.q_proj", 512)]


def test_a_stored_pair_of_projections_is_split_and_paired(structure):
    launch = launch_with(structure, "gate_up")
    assert launch.projections == [("gate_up", 24), ("gate_up", 24)]
    assert launch.operations[2:4] == ["silu", "multiply"]


@pytest.mark.parametrize(("module", "rows"), [("whole", 32), ("gated", 25)])
def test_no_row_of_a_weight_is_multiplied_twice(structure, module, rows):
    assert sum(width for launch in structure for name, width in launch.projections if name == module) == rows


def test_a_norm_that_two_kernels_read_is_no_prologue(structure):
    assert "normalize" not in launch_with(structure, "residual").prologue
    assert "normalize" in launch_with(structure, "gate_up").prologue


def test_a_fusion_that_cannot_happen_is_explained(structure):
    assert {why for launch in structure for why in (launch.apart, *launch.own_loops)} >= {
        "it reads other rows or columns",
        "its inputs come from parts of the product that are not paired",
        "a head spans several groups of the norm",
    }


def test_equal_layers_share_their_kernels(build, bamba, tmp_path):
    def kernels(executable):
        return re.findall(r"^static void k\d+_(\w+)", (executable.emitted / "cpu_kernels.c").read_text(), re.MULTILINE)

    spec = tmp_path / "deep.yaml"
    spec.write_text(f"checkpoint: {Case('bamba').checkpoint}\nschedule: |\n  [[mamba, attention] * 10, mamba]\n")
    deep = build(spec, "--synthetic-weights", sets=[])
    assert len(launches(deep, "cpu")) > 100
    assert kernels(deep) == kernels(bamba)


@pytest.mark.exhaustive
@pytest.mark.usefixtures("no_cache", "every_set")
def test_two_builds_are_identical(ingot, bamba, tmp_path):
    target = "sm_90a" if (bamba.emitted / "cuda_kernels.cu").exists() else "cpu"
    again = compile_model(ingot, Case("bamba").checkpoint, tmp_path, "--target", target)
    names = sorted(path.name for path in bamba.emitted.iterdir() if path.is_file() and path.suffix != ".log")
    assert {"00-build.ir", "model.c", "cpu_kernels.c", "cpu.plan"} <= set(names)
    assert [name for name in names if (again.emitted / name).read_bytes() != (bamba.emitted / name).read_bytes()] == []
    assert again.path.read_bytes() == bamba.path.read_bytes()


@pytest.mark.parametrize("source", ["model.c", "cpu_kernels.c"])
def test_kept_c_compiles_as_it_is(bamba, source):
    flags = "-std=c11", "-Wall", "-Werror", "-fsyntax-only", "-DKERNEL_TABLE=table"
    assert call("cc", *flags, "-I", bamba.emitted, bamba.emitted / source).stderr == b""


def test_kept_cuda_compiles_as_it_is(bamba, simulator, tmp_path):
    nvcc = shutil.which("nvcc") or pytest.skip("needs nvcc on the path")
    source, ptx = bamba.emitted / "cuda_kernels.cu", tmp_path / "kernels.ptx"
    call(nvcc, "-std=c++17", "-arch=sm_90a", "-ptx", "-I", bamba.emitted, source, "-o", ptx)
    kernels = [set(re.findall(r"\.entry (\w+)", path.read_text())) for path in (ptx, bamba.emitted / "sm_90a.ptx")]
    assert kernels[0] == kernels[1]


def test_the_assembler_does_not_rearrange_the_warpgroup_products(bamba, simulator):
    log = (bamba.emitted / "sm_90a.log").read_text()
    assert "registers" in log and "wgmma" in (bamba.emitted / "sm_90a.ptx").read_text()
    assert "C75" not in log  # its notes about waits that it added, and products that it serialized


def before_any_wait(ptx):
    """The lines of a kernel that a thread can reach without having waited for the kernel before."""
    lines = [line.strip() for line in ptx.splitlines()]
    reached, starts = set(), [0]
    while starts:
        for index in range(starts.pop(), len(lines)):
            if index in reached or lines[index].startswith(("griddepcontrol.wait", "ret;")):
                break
            reached.add(index)
            if branch := re.fullmatch(r"(@\S+\s+)?bra\S*\s+(\S+);", lines[index]):
                starts.append(lines.index(f"{branch[2]}:"))
                if not branch[1]:
                    break
    return "\n".join(lines[index] for index in reached)


def test_a_gemv_fetches_weights_before_it_waits(bamba, simulator):
    texts = dict(text.split("(", 1) for text in (bamba.emitted / "sm_90a.ptx").read_text().split(".entry ")[1:])
    names = {shape.kernel for shape in gemvs(bamba)}
    assert len(names) >= 5
    for name in names:
        early = before_any_wait(texts[name])
        assert "cp.async.cg" in early and "mma.sync" not in early, name
