"""`spec.artifacts` with no cluster: a copy of the results folder."""

from pathlib import Path

from inferbench_core.status import StoredArtifacts
from inferbench_loadgen.artifacts import layout
from inferbench_loadgen.artifacts.folder import DiskFolder, Folder
from inferbench_loadgen.errors import describe


def copy(output: Path, destination: Folder, artifacts: StoredArtifacts) -> StoredArtifacts:
    """The result goes last, as it marks a folder as whole."""
    source = DiskFolder(output)
    try:
        for name in (source / layout.MEASUREMENTS).names():
            (destination / layout.MEASUREMENTS).write(name, (source / layout.MEASUREMENTS).read(name))
        for name in (layout.REQUESTS, layout.GPU_SAMPLES, layout.ENGINE_LOG, layout.RESULT):
            if name in source.names():
                destination.write(name, source.read(name))
    except OSError as error:
        return artifacts.replace(state="Failed", message=f"Cannot write to {artifacts.url}: {describe(error)}")
    return artifacts
