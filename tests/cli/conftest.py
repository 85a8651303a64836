import pytest

pytest.register_assert_rewrite("cli_tools")

from cli_tools import Compiler, add_tokenizer, copy_checkpoint, run  # noqa: E402


@pytest.fixture
def compiler(ingot, tmp_path):
    return Compiler(ingot, tmp_path)


def build_llama(ingot, folder, target, environment):
    checkpoint = add_tokenizer(copy_checkpoint("llama", folder / "tiny"))
    flags = "--target", target, "--context", "48"
    run(ingot, "build", checkpoint, "-o", folder / "llama", *flags, env=environment).succeeded()
    return folder / "llama"


@pytest.fixture(scope="session")
def llama(ingot, quick, tmp_path_factory):
    """An executable for the CPU, with 131 tokens, a tokenizer of bytes and a context of 48."""
    return build_llama(ingot, tmp_path_factory.mktemp("cpu"), "cpu", quick())


@pytest.fixture(scope="session")
def gpu_llama(ingot, quick, tmp_path_factory, simulator):
    """The same for sm_80."""
    return build_llama(ingot, tmp_path_factory.mktemp("gpu"), "sm_80", quick())
