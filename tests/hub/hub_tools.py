"""A user of the mock hub."""

import os
import subprocess
from pathlib import Path

from mock_hub import COMMIT, REPOSITORY, etag_of

MODEL = Path(__file__).parents[1] / "conformance/cases/llama/model"
CONFIG, WEIGHTS, INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
FOLDER = "models--acme--tiny"


class Client:
    """Runs ingot with a home of its own, where nothing but the mock hub is configured."""

    def __init__(self, ingot, home, hub):
        self.ingot, self.home, self.hub = ingot, home, hub
        self.cache = home / ".cache/huggingface/hub"
        self.output = home / "tiny"
        self.environment = {"PATH": os.environ["PATH"], "HOME": str(home), "HF_ENDPOINT": hub.url}

    def command(self, name=REPOSITORY):
        return [self.ingot, "build", f"hf:{name}", "-o", self.output, "--target", "cpu"]

    def run(self, name=REPOSITORY, **variables):
        environment = self.environment | {key: str(value) for key, value in variables.items()}
        return subprocess.run(self.command(name), env=environment, capture_output=True, text=True, timeout=120)

    def builds(self, name=REPOSITORY, **variables):
        result = self.run(name, **variables)
        assert result.returncode == 0, result.stderr
        return result.stderr

    def fails(self, name=REPOSITORY, **variables):
        result = self.run(name, **variables)
        assert result.returncode == 1, result.stderr
        assert not self.output.exists()
        return result.stderr

    def checks(self, source=f"hf:{REPOSITORY}", status=0, **variables):
        environment = self.environment | {key: str(value) for key, value in variables.items()}
        command = [self.ingot, "check", source, "--target", "cpu"]
        result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
        assert result.returncode == status, result.stderr
        return result

    def fetches(self, name=REPOSITORY, **variables):
        """For a hub whose activation is unknown: the download succeeds, and the compiler stops at once."""
        log = self.fails(name, **variables)
        assert "unheard_of" in log.lower(), log
        return log

    def snapshot(self, commit=COMMIT):
        folder = self.cache / FOLDER / "snapshots" / commit
        return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    def blob(self, suffix=""):
        return self.cache / FOLDER / "blobs" / (etag_of(WEIGHTS, self.hub.files[WEIGHTS]) + suffix)
