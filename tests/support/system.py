"""Paths, ports, processes and waiting."""

import contextlib
import os
import subprocess
import time
from pathlib import Path

from inferbench_cli.local import ports

ROOT = Path(__file__).parents[2]
CACHE = Path(
    os.environ.get("INFERBENCH_CACHE") or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "inferbench")
)
TOKENIZER = CACHE / "models/tokenizers/smollm2"
WEIGHTS = CACHE / "models/weights/smollm2.gguf"
CHECKPOINT = CACHE / "models/weights/smollm2"


def free_port():
    """A port that nothing else is given, however late its server starts."""
    return next(_UNUSED_PORTS)


def _reserve_ports():
    # The kernel may give a port of its own range out twice, so these come from the product's reserved blocks.
    with contextlib.ExitStack() as blocks:
        while True:
            [block] = blocks.enter_context(ports.reserve(1))
            yield from range(block.http, block.http + ports.BLOCK_SIZE)


_UNUSED_PORTS = _reserve_ports()


@contextlib.contextmanager
def background(log, *command, **options):
    with log.open("ab") as output:
        process = subprocess.Popen([str(word) for word in command], stdout=output, stderr=output, **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def eventually(condition, explain=lambda: "", patience_s=180, pause_s=0.1):
    """The condition's first true value. The patience only keeps a broken test from hanging."""
    deadline = time.monotonic() + patience_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting: {explain()}"
        time.sleep(pause_s)
    return value


def stand_in_nvml(folder):
    library = folder / "libnvidia-ml.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("nvml.c")], check=True)
    return library
