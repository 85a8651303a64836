"""Ranks under Open MPI's mpirun."""

import contextlib
import os
import queue
import re
import shutil
import signal
import subprocess
import tempfile
import threading
from pathlib import Path

import openai
import pytest
from cli_tools import run
from executables import BEST_SET
from serve_tools import ENDLESS, PATIENCE, wait_until

# As root too, on however few cores, and with no network but loopback.
VARIABLES = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
}
OVER_TCP = {"OMPI_MCA_btl": "self,tcp"}
AT_ONCE = {"OMPI_MCA_odls_base_sigkill_timeout": "0"}  # spares two seconds after a status that is not 0


@pytest.fixture(scope="module")
def build_for_mpi(build):
    folders = run("mpicc", "--showme:incdirs").out.split() if shutil.which("mpicc") else []
    if not shutil.which("mpirun") or not any(os.path.exists(f"{folder}/mpi.h") for folder in folders):
        pytest.skip("needs Open MPI")
    return lambda source, *flags, sets=BEST_SET, gpus=None: build(source, *flags, sets=sets, gpus=gpus).path


def mpirun(*words, env=None, **options):
    return run("mpirun", *map(str, words), env=VARIABLES | AT_ONCE | (env or {}), **options)


def errors(log):
    return re.findall(r"^model: error: (.*)$", log, re.MULTILINE)


def process_status(pid):
    """The fields of /proc/PID/stat from the state on."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def is_alive(pid):
    try:
        return process_status(pid)[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


class Ranks:
    """They serve on a free port of loopback. Leaving the `with` kills what is left of them."""

    def __init__(self, executable, *mpirun_flags, count=2, device="cpu", env=None, flags=()):
        self.folder, self.count = tempfile.TemporaryDirectory(), count
        noting_pid = ["sh", "-c", 'echo $$ >"$0/$OMPI_COMM_WORLD_RANK" && exec "$@"', self.folder.name]
        serving = [executable, "serve", "--port", "0", "--device", device, "--threads", "1", *flags]
        self.process = subprocess.Popen(
            ["mpirun", "-n", str(count), *mpirun_flags, *noting_pid, *serving],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | VARIABLES | (env or {}),
            text=True,
        )
        self.log, self.pids, self.ports = "", [], queue.Queue()
        self.reader = threading.Thread(target=self.read_log, daemon=True)
        self.reader.start()

    def read_log(self):
        for line in self.process.stdout:
            self.log += line
            if found := re.search(r"listening on http://127\.0\.0\.1:(\d+)$", line):
                self.ports.put(int(found[1]))
        self.ports.put(None)

    def __enter__(self):
        with contextlib.ExitStack() as on_failure:
            on_failure.push(self)
            port = self.ports.get(timeout=PATIENCE)
            assert port, self.log
            self.pids = [int(Path(self.folder.name, str(rank)).read_text()) for rank in range(self.count)]
            self.http = openai.DefaultHttpxClient(trust_env=False, timeout=PATIENCE)
            self.url = f"http://127.0.0.1:{port}"
            self.client = openai.OpenAI(base_url=f"{self.url}/v1", api_key="none", max_retries=0, http_client=self.http)
            self.name = self.client.models.list().data[0].id
            on_failure.pop_all()
        return self

    def __exit__(self, *failure):
        for pid in filter(is_alive, self.pids):
            os.kill(pid, signal.SIGKILL)
        if not self.pids:
            self.process.terminate()
        try:
            self.process.wait(PATIENCE)
        finally:
            self.process.kill()
            self.folder.cleanup()

    def complete(self, prompt, **fields):
        return self.client.completions.create(model=self.name, prompt=prompt, temperature=0, **fields)

    def status(self):
        """mpirun's, once it and all ranks have ended."""
        status = self.process.wait(PATIENCE)
        self.reader.join(PATIENCE)
        wait_until(lambda: not any(map(is_alive, self.pids)))
        return status

    def interrupt_answers(self, interrupt, request=ENDLESS):
        """Calls `interrupt` while a plain and a streamed answer are under way, and returns the errors of both."""
        failures = queue.Queue()

        def ask():
            try:
                failures.put(self.complete(**request))
            except openai.APIError as failure:
                failures.put(failure)

        threading.Thread(target=ask, daemon=True).start()
        with pytest.raises(openai.APIError) as streamed, self.complete(**request, stream=True) as stream:
            next(stream)
            wait_until(lambda: "ingot_running 2" in self.http.get(f"{self.url}/metrics").text)
            interrupt()
            for chunk in stream:
                assert not chunk.choices[0].finish_reason
        return failures.get(timeout=PATIENCE), streamed.value

    def assert_fails_answers(self, interrupt, cause, request=ENDLESS):
        plain, streamed = self.interrupt_answers(interrupt, request)
        status = self.status()
        assert isinstance(plain, openai.InternalServerError) and plain.status_code == 500, f"{plain}\n{self.log}"
        assert re.search(cause, plain.message) and re.search(cause, streamed.message), (plain, streamed)
        assert status != 0 and any(re.search(cause, error) for error in errors(self.log)), self.log
