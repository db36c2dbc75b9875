"""Finds a baseline among stored artifacts."""

from inferbench_core.baseline import Reference, passed, reference_to
from inferbench_core.measurement import MeasurementError
from inferbench_core.planning import resolve, set_up
from inferbench_loadgen.artifacts import layout
from inferbench_loadgen.artifacts.folder import folder_at
from inferbench_loadgen.errors import describe


def fetch(source: str, location: str, own_folders: list[str]) -> Reference:
    """`location` is where this machine has `source`. A baseline that cannot be had stops no run."""
    try:
        folder = folder_at(location)
        for name in own_folders:
            folder = folder / name if name in folder.names() else folder
        found = layout.read_result(folder) or next(
            (run for run in layout.runs_below(folder) if passed(run.status)), None
        )
    except (OSError, MeasurementError) as error:
        return Reference(source=source, problem=f"The baseline, {source}, cannot be read: {describe(error)}")
    if not isinstance(found, layout.StoredRun):
        what = "holds a suite with no twin of this benchmark" if found else "holds no run that passed"
        return Reference(source=source, problem=f"The baseline, {source}, {what}.")
    return of_run(found, source)


def of_run(stored: layout.StoredRun, source: str) -> Reference:
    title = f"run {stored.status.run.id} of {stored.benchmark.name}" if stored.status.run else source
    return reference_to(stored.status, set_up(resolve(stored.benchmark.spec)), title, source)
