"""The local driver of a suite: one cell after another, each into a results folder of its own."""

import contextlib
from pathlib import Path

from inferbench_cli import resuming
from inferbench_cli.inputs import BadInputError, Machine
from inferbench_cli.local import LocalRun
from inferbench_cli.progress import run_with_progress
from inferbench_core import conditions, suite_verdict
from inferbench_core.cells import Cell
from inferbench_core.manifest import Suite
from inferbench_core.measurement import MeasurementError
from inferbench_core.status import Failure, Status
from inferbench_core.suite_status import SuiteStatus
from inferbench_loadgen.artifacts import layout
from inferbench_loadgen.artifacts.folder import DiskFolder


def run(suite: Suite, machine: Machine, output: Path, overwrite: bool) -> SuiteStatus:
    """Cells that the folder holds whole are scored again, and not measured."""
    spec, status = suite.spec.replace(suspend=False), _earlier(output, overwrite)
    runs = {cell.name: _checked(suite, cell, machine, output) for cell in suite.cells}
    fresh = [
        cell
        for cell in suite.cells
        if overwrite or not resuming.can_go_on(output / cell.key, suite.benchmark(cell), may_have_ended=True)
    ]
    for cell in fresh:
        resuming.start_over(output / cell.key, suite.benchmark(cell))
    statuses = {name: ended for name, each in runs.items() if (ended := each.scored_again())}

    def save(changed: dict[str, Status]) -> None:
        nonlocal status
        statuses.update(changed)
        status = suite_verdict.judged(status, spec, suite.cells, statuses, resuming.now())
        layout.write_result(DiskFolder(output), suite.resource, status)

    save({})
    for number, cell in enumerate(suite.cells, 1):
        if cell.name in statuses:
            continue
        running = runs.pop(cell.name)  # so that its rows do not stay in memory
        running.on_change = lambda changed: save({changed.name: changed.status} if changed.is_result else {})
        if not resuming.has_ended(run_with_progress(running, f"{number}/{len(suite.cells)} {cell.title}: ")):
            message = f"Interrupted at {status.progress} cells. The same command goes on from there."
            status = conditions.failed(
                status, Failure(reason=resuming.INTERRUPTED, message=message), {}, resuming.now()
            )
            layout.write_result(DiskFolder(output), suite.resource, status)
            break
    return status


def _checked(suite: Suite, cell: Cell, machine: Machine, output: Path) -> LocalRun:
    try:
        return LocalRun(suite.benchmark(cell), machine, output / cell.key)
    except BadInputError as error:
        raise BadInputError(f"cell {cell.title}: {error.message}") from None


def _earlier(output: Path, overwrite: bool) -> SuiteStatus:
    with contextlib.suppress(MeasurementError):
        if isinstance(found := layout.read_result(DiskFolder(output)), layout.StoredSuite):
            return found.status
    if (output / layout.RESULT).exists() and not overwrite:
        raise BadInputError(f"{output} holds other results; choose another folder with -o, or add --overwrite")
    return SuiteStatus()
