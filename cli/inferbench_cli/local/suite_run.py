"""Runs a suite on this machine, one cell after another, each into its own results folder."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import click

from inferbench_cli.inputs import BadInputError, Machine
from inferbench_cli.local import resuming, same_setup
from inferbench_cli.local.benchmark_run import LocalRun
from inferbench_cli.local.progress import run_with_progress
from inferbench_cli.local.same_setup import MeasuredCell
from inferbench_cli.terminal_text import printable
from inferbench_core.manifest import Benchmark, Suite
from inferbench_core.measurement.encoding import MeasurementError
from inferbench_core.planning.points import resolve, spec_hash
from inferbench_core.runs.lifecycle import is_run_of
from inferbench_core.schema import Json
from inferbench_core.spec.validation import parse_spec
from inferbench_core.status import conditions
from inferbench_core.status.benchmark_status import Environment, Failure, Status
from inferbench_core.status.reasons import FailureReason
from inferbench_core.status.suite_status import Ledger, SuiteStatus
from inferbench_core.suites import objectives, suite_verdict
from inferbench_core.suites.budgets import is_cut_short
from inferbench_core.suites.cells import Cell
from inferbench_core.suites.ledger import Sighting, is_same_study, update_ledger
from inferbench_core.suites.next_cells import Agenda, carry_over, plan_next_cells
from inferbench_core.suites.trials import CRASHES
from inferbench_storage import results_folder
from inferbench_storage.folder import folder_at


def run(
    suite: Suite, machine: Machine, output: Path, overwrite: bool, driver: type[LocalRun] = LocalRun
) -> SuiteStatus:
    """Measure the cells that the folder lacks. For those that have ended, only recompute the results."""
    return _SuiteRun(suite, machine, output, overwrite, driver).run()


class _SuiteRun:
    """Holds what one call of `inferbench run` knows of a suite's folder."""

    def __init__(self, suite: Suite, machine: Machine, output: Path, overwrite: bool, driver: type[LocalRun]) -> None:
        self.machine, self.output, self.overwrite, self.driver = machine, output, overwrite, driver
        self.spec, self.basis = suite.spec.replace(suspend=False, parallelism=1), spec_hash(suite.cells[0].spec)
        self.earlier = _read_earlier_suite(suite, output, overwrite)
        self.status = self.earlier.status if self.earlier else SuiteStatus()
        if overwrite:
            self.status = self.status.replace(ledger=None)
        self.suite = suite.with_trials(self.status) if is_same_study(self.status, self.basis) else suite
        self.statuses: dict[str, Status] = {}
        self.sightings: dict[str, Sighting] = {}
        self.measured: list[MeasuredCell] = []
        self.refusals: dict[str, BadInputError | None] = {}

    def run(self) -> SuiteStatus:
        for cell in self.suite.space.samples if self.suite.space else ():
            if refusal := self._find_refusal(cell):
                raise refusal
        self._take_up(self.suite.cells)
        if self.overwrite and self.earlier and self.earlier.suite.space:
            # Tuning may come upon an earlier trial again, whose results must not pass for new ones.
            for cell in self.earlier.suite.cells[1:]:
                resuming.start_over(self.output / cell.key, self.earlier.suite.benchmark(cell))
        try:
            while (agenda := self._plan()).due:
                if halt := self._measure(agenda.due[0], agenda):
                    return self._save(self.statuses, halt)
        except BadInputError as error:
            self._save(
                self.statuses,
                Failure(reason=FailureReason.CELL_REFUSED, message=f"The suite stopped at {error.message}."),
            )
            raise
        if unfinished := sum(not (resuming.has_ended(it) or self._is_result(it)) for it in self.statuses.values()):
            advice = resuming.advise_to_go_on(self.overwrite)
            click.echo(f"{advice} with {unfinished} of the {len(self.suite.cells)} cells.", err=True)
        return self.status

    def _take_up(self, cells: Sequence[Cell]) -> None:
        """Check the cells, start over those that must, and read what the folders of the others hold."""
        kept = {} if self.overwrite else {cell.name: found for cell in cells if (found := self._read_result(cell))}
        others = [cell for cell in cells if cell.name not in kept]
        for cell in _check_cells(self.suite, others, self.machine, self.output, self.overwrite, self.driver):
            resuming.start_over(self.output / cell.key, self.suite.benchmark(cell))
        for cell in cells:
            stored = resuming.read_run(self.output / cell.key)
            if not stored or not stored.status.phase:
                continue
            written = carry_over(cell, stored.benchmark.resource["spec"], self.spec.budget)
            ended = kept.get(cell.name) or resuming.score_again(
                self.output / cell.key, self._build_benchmark(cell, written), self.machine
            )
            if ended or is_cut_short(stored.status):
                self.statuses[cell.name] = ended or stored.status
            seen = stored.benchmark.resource["spec"]
            self.sightings[cell.name] = Sighting(seen, ended or stored.status, is_current=True, is_idle=True)
        self.measured += _read_measured_cells(cells, self.output)

    def _read_result(self, cell: Cell) -> Status | None:
        """Return the stored status of a trial that crashed, which any other suite would try again."""
        stored = resuming.read_run(self.output / cell.key) if self.suite.space else None
        if not stored or not is_run_of(stored.status, cell.spec) or resuming.has_ended(stored.status):
            return None
        return stored.status if self._is_crash(stored.status) else None

    def _is_crash(self, status: Status) -> bool:
        return bool(self.suite.space and status.failure and status.failure.reason in CRASHES)

    def _is_result(self, status: Status) -> bool:
        """Check whether a cell that failed would be left as it is if the suite were run again."""
        return self._is_crash(status) or is_cut_short(status)

    def _plan(self) -> Agenda:
        """Find what is due, prepare the folders of new trials, and store the suite's status."""
        while True:
            agenda = plan_next_cells(
                *(self.spec, self.suite.space, self.suite.cells, self.statuses, self.sightings),
                ledger=self._update_ledger(),
                now=resuming.now(),
                can_run=lambda cell: not self._find_refusal(cell),
            )
            if not (added := agenda.cells[len(self.suite.cells) :]):
                self._save(agenda.statuses)
                return agenda
            self.suite = replace(self.suite, cells=agenda.cells)
            self._take_up(added)

    def _measure(self, cell: Cell, agenda: Agenda) -> Failure | None:
        """Measure one cell, and return why the whole suite must stop, if it must."""
        written = agenda.write_spec(cell, agenda.fund([cell])[cell.name])

        def follow(running: LocalRun) -> None:
            has_finished = running.status.holds("Finished")
            self.sightings[cell.name] = Sighting(written, running.status, is_current=True, is_idle=has_finished)
            if not has_finished:
                self._save(agenda.statuses | {cell.name: running.status})

        _, planned = self.status.progress_counts or (0, len(agenda.cells))
        with _name_cell_in_errors(cell):
            running = self.driver(self._build_benchmark(cell, written), self.machine, self.output / cell.key)
            running.on_change, running.other_cells = follow, self.measured
            ended = run_with_progress(running, prefix := f"{agenda.cells.index(cell) + 1}/{planned} {cell.title}: ")
        self.sightings[cell.name] = Sighting(written, ended, is_current=True, is_idle=True)
        if resuming.is_halted(ended.failure):
            self.statuses.pop(cell.name, None)
            return ended.failure
        if self.spec.tune:  # Tuning takes hours, so each result is shown as it comes.
            click.echo(printable(prefix + _describe_trial(self.spec.tune.objective, cell, ended)), err=True)
        self.statuses[cell.name] = ended
        self.measured += _read_measured_cells([cell], self.output)
        return running.interruption if running.interruption and self._plan().due else None

    def _update_ledger(self) -> Ledger:
        ledger = update_ledger(self.status, self.spec, self.suite.cells, self.sightings, self.basis, resuming.now())
        self.status = self.status.replace(ledger=ledger)
        return ledger

    def _save(self, statuses: dict[str, Status], halt: Failure | None = None) -> SuiteStatus:
        self._update_ledger()
        suite, now = self.suite, resuming.now()
        status = suite_verdict.judge_suite(self.status, self.spec, suite.cells, statuses, now, suite.space)
        if halt:
            rest = f" {resuming.advise_to_go_on(self.overwrite)} from {status.progress} cells."
            status = conditions.set_failed(status, halt.replace(message=halt.message + rest), {}, now)
        results_folder.write_result(folder_at(self.output), suite.resource, status)
        self.status = status
        return status

    def _find_refusal(self, cell: Cell) -> BadInputError | None:
        """Return why this machine cannot run a trial, if it cannot."""
        if cell.name not in self.refusals:
            self.refusals[cell.name] = None
            try:
                with _name_cell_in_errors(cell):
                    self.driver(self.suite.benchmark(cell), self.machine, self.output / cell.key).generator.close()
            except BadInputError as error:
                self.refusals[cell.name] = error
        return self.refusals[cell.name]

    def _build_benchmark(self, cell: Cell, written: Json) -> Benchmark:
        return self.suite.benchmark(replace(cell, written=written, spec=parse_spec(written)))


def _describe_trial(objective: objectives.Objective, cell: Cell, status: Status) -> str:
    if score := objectives.score_cell(objective, cell.spec, status):
        text = objectives.describe_score(objective, cell.spec, score)
    else:
        text = f"failed with {status.failure.reason}" if status.failure else "no score"
    return f"{text} (simulated)" if status.environment.simulated else text


def _check_cells(
    suite: Suite, cells: Sequence[Cell], machine: Machine, output: Path, overwrite: bool, driver: type[LocalRun]
) -> list[Cell]:
    """Check that each of these cells can run unless it has finished, and return those that must start over.

    This writes nothing, so a suite with a mistake loses no earlier results.
    """
    digests_by_inputs: list[tuple[object, dict[str, str]]] = []

    def describe_machine(cell: Cell, unstarted: LocalRun) -> Environment:
        """Return the cell's GPU and the digests of its data. Cells with the same inputs read them only once."""
        inputs = (cell.spec.scenarios, cell.spec.endpoint, cell.spec.api_key_secret)
        if (digests := next((found for known, found in digests_by_inputs if known == inputs), None)) is None:
            with contextlib.closing(unstarted.generator):
                unstarted.read_inputs()
                digests = unstarted.describe_machine().data_digests
            digests_by_inputs.append((inputs, digests))
        return unstarted.gpus.environment.replace(data_digests=digests)

    fresh, unfinished = [], []
    for cell in cells:
        benchmark, folder = suite.benchmark(cell), output / cell.key
        remedy = f", or remove {folder} to measure this cell alone"
        with _name_cell_in_errors(cell, remedy):
            resumes = not overwrite and resuming.can_resume(folder, benchmark, may_have_ended=True)
        if resumes and (stored := resuming.read_run(folder)) and resuming.has_ended(stored.status):
            # The results of such a cell can be recomputed on a machine that lacks its engine or its data.
            earlier, data = stored.status.environment, Environment()
            with contextlib.suppress(BadInputError):
                if earlier.data_digests:
                    data = Environment(
                        data_digests=describe_machine(cell, driver(benchmark, machine, folder)).data_digests
                    )
            with _name_cell_in_errors(cell, remedy):
                same_setup.check_unchanged(folder, [earlier], data)
            continue
        with _name_cell_in_errors(cell):
            unstarted = driver(benchmark, machine, folder)
            here = describe_machine(cell, unstarted)
        unfinished.append((cell, unstarted.spec, here))
        if not resumes:
            fresh.append(cell)
            continue
        with _name_cell_in_errors(cell, remedy):
            own = same_setup.read_environments(folder, unstarted.spec)
            same_setup.check_same_gpu(folder, own, here)
            same_setup.check_unchanged(folder, own, here)
    kept = _read_measured_cells([cell for cell in suite.cells if cell not in fresh], output)
    for cell, spec, here in unfinished:
        with _name_cell_in_errors(cell):
            same_setup.check_other_cells(spec, kept, here)
    return fresh


def _read_measured_cells(cells: Sequence[Cell], output: Path) -> list[MeasuredCell]:
    """Return those of the cells whose folders hold finished points."""
    return [
        MeasuredCell(printable(cell.title), resolve(cell.spec), stored.status.environment)
        for cell in cells
        if (stored := resuming.read_run(output / cell.key)) and resuming.has_finished_points(stored.status)
    ]


@contextlib.contextmanager
def _name_cell_in_errors(cell: Cell, remedy: str = "") -> Iterator[None]:
    try:
        yield
    except BadInputError as error:
        raise BadInputError(f"cell {printable(cell.title)}: {error.message}{remedy}") from None


def _read_earlier_suite(suite: Suite, output: Path, overwrite: bool) -> results_folder.StoredSuite | None:
    if not overwrite:
        resuming.check_readable(output)
    with contextlib.suppress(MeasurementError):
        found = results_folder.read_result(folder_at(output))
        if isinstance(found, results_folder.StoredSuite) and found.suite.name == suite.name:
            return found
    if (output / results_folder.RESULT).exists() and not overwrite:
        raise BadInputError(f"{output} holds other results; {resuming.OVERWRITE_HINT}")
    return None
