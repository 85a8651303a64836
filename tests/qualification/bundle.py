"""Packs ingot, its libraries, the conformance cases and the runner for a machine that has none of them."""

import hashlib
import io
import json
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from .report import Failure

NAME = "ingot-qualify"
MANIFEST = "manifest.json"
CASES = Path("conformance/cases")
MOST_BYTES = 48 << 20
TESTS = Path(__file__).resolve().parents[1]

# These belong to the loader that is already there. A copy from another machine would not fit it.
GLIBC = re.compile(r"lib(c|m|mvec|dl|rt|pthread|resolv|util|anl)\.so\.")

LAUNCHER = """#!/bin/sh
# LD_LIBRARY_PATH would also reach the C compiler that ingot starts, which needs this machine's zlib, zstd and GMP.
lib=$(dirname "$0")/lib
exec /lib64/ld-linux-x86-64.so.2 --library-path "$lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" "$lib/ingot" "$@"
"""


def libraries(program: Path) -> list[Path]:
    listing = subprocess.run(["ldd", program], capture_output=True, text=True).stdout
    if "not found" in listing:
        raise Failure(f"{program} lacks libraries:\n{listing}")
    return [Path(path) for name, path in re.findall(r"(\S+) => (/.*) \(", listing) if not GLIBC.match(name)]


def oldest_glibc(binaries: list[Path]) -> list[int]:
    """The newest symbol version that any of them asks for."""
    return [2, max(int(minor) for path in binaries for minor in re.findall(rb"GLIBC_2\.(\d+)", path.read_bytes()))]


def revision() -> str:
    command = ["git", "-C", str(TESTS), "describe", "--always", "--dirty"]
    described = subprocess.run(command, capture_output=True, text=True).stdout if shutil.which("git") else ""
    return described.strip() or "an unknown revision"


def digest(paths: list[Path]) -> str:
    """Tells bundles apart by all that is in them, which a revision with local changes does not."""
    files = (file for path in paths for file in (sorted(path.rglob("*")) if path.is_dir() else [path]))
    hashes = (hashlib.sha256(file.read_bytes()).digest() for file in files if file.is_file())
    return hashlib.sha256(b"".join(hashes)).hexdigest()[:16]


def add_text(tar: tarfile.TarFile, name: str, text: str, mode: int) -> None:
    entry = tarfile.TarInfo(f"{NAME}/{name}")
    entry.size, entry.mode = len(text.encode()), mode
    tar.addfile(entry, io.BytesIO(text.encode()))


def make(build: Path, with_cases: bool = True) -> Path:
    ingot, archive = build / "ingot", build / f"{NAME}.tar.gz"
    if not ingot.exists():
        raise Failure(f"there is no {ingot}; build it first")
    needed = libraries(ingot)
    sources = [TESTS / "qualify", TESTS / "conformance/check", TESTS / "bench/serving.py"]
    sources += sorted(path for path in TESTS.glob("qualification/*.py") if not path.name.startswith("test_"))
    manifest = {
        "revision": revision(),
        "digest": digest([ingot, *needed, *sources, TESTS / CASES]),
        "cases": digest([TESTS / CASES]),
        "glibc": oldest_glibc([ingot, *needed]),
    }
    with tarfile.open(archive, "w:gz", compresslevel=6, dereference=True) as tar, tempfile.TemporaryDirectory() as own:
        stripped = Path(own, ingot.name)
        if subprocess.run(["strip", "-o", stripped, ingot]).returncode:
            raise Failure(f"cannot strip {ingot}")
        add_text(tar, MANIFEST, json.dumps(manifest), 0o644)
        add_text(tar, "ingot", LAUNCHER, 0o755)
        for path in stripped, *needed:
            tar.add(path, f"{NAME}/lib/{path.name}")
        for path in sources + [TESTS / CASES] * with_cases:
            tar.add(path, f"{NAME}/{path.relative_to(TESTS)}")
    size = archive.stat().st_size
    if size >= MOST_BYTES:
        archive.unlink()
        raise Failure(f"the bundle would take {size / 2**20:.1f} MiB, and the limit is {MOST_BYTES >> 20}")
    return archive
