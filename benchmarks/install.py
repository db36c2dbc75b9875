"""This module installs each peer client into its own folder in the cache, apart from the project's dependencies."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from cache import CACHE, locked

PINS = {
    "vllm-rs": ["vllm==0.36.0"],
    "aiperf": ["aiperf==0.13.0"],
    # GuideLLM imports torch, which never needs a GPU here. pip prefers a +cpu build if its settings lead to one.
    "guidellm": ["guidellm==0.8.1", "torch==2.13.0"],
}


def program(peer: str) -> Path:
    prefix = CACHE / "peers" / peer
    receipt = prefix / "installed.txt"  # written last: a folder without it is an interrupted install
    wanted = "".join(f"{pin}\n" for pin in PINS[peer])
    with locked(f"peers-{peer}"):
        if not receipt.exists() or receipt.read_text() != wanted:
            print(f"bench: installing {peer} into {prefix}", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            (extract_vllm_rs if peer == "vllm-rs" else create_environment)(prefix, PINS[peer])
            receipt.write_text(wanted)
    return prefix / "bin" / peer


def version(peer: str) -> str:
    return PINS[peer][0].partition("==")[2]


def pip(python: Path | str, *arguments: Path | str) -> None:
    subprocess.check_call([python, "-m", "pip", "--quiet", "--disable-pip-version-check", *arguments])


def create_environment(prefix: Path, pins: list[str]) -> None:
    subprocess.check_call([sys.executable, "-m", "venv", prefix])
    pip(prefix / "bin" / "python", "install", *pins)


def extract_vllm_rs(prefix: Path, pins: list[str]) -> None:
    """Take the vllm-rs program out of vLLM's wheel. It needs none of vLLM's dependencies."""
    pip(sys.executable, "download", "--no-deps", "--only-binary", ":all:", "--dest", prefix, *pins)
    (wheel,) = prefix.glob("*.whl")
    target = prefix / "bin" / "vllm-rs"
    target.parent.mkdir()
    with zipfile.ZipFile(wheel) as archive:
        target.write_bytes(archive.read("vllm/vllm-rs"))
    target.chmod(0o755)
    wheel.unlink()
