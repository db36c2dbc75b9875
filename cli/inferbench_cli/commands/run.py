"""Defines `inferbench run`, which measures a server or runs a manifest, with no cluster."""

import os
import re
import secrets
import sys
from pathlib import Path
from typing import IO, Any, BinaryIO

import click

from inferbench_cli import sources
from inferbench_cli.inputs import BadInputError, Machine, Volumes, folders_option, read_manifest
from inferbench_cli.local import resuming, suite_run
from inferbench_cli.local.benchmark_run import LocalRun
from inferbench_cli.local.progress import run_with_progress
from inferbench_cli.quick import commentary
from inferbench_cli.quick.flags import Flags, benchmark_options, read_flags
from inferbench_cli.quick.short_run import ShortRun
from inferbench_cli.rehearsal import stand_in
from inferbench_cli.rehearsal.simulated_run import Rehearsal
from inferbench_cli.report import as_table
from inferbench_core.manifest import Benchmark, Suite
from inferbench_core.status.benchmark_status import BaseStatus, Status
from inferbench_core.suites.budgets import is_cut_short


class _ManifestFile(click.File):
    """This is a file, whose absence is explained if its name was probably meant for a flag."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> IO[Any]:
        if isinstance(value, str) and not os.path.exists(value):
            if re.match(r"https?://|[^/]*:\d+(/|$)", value):
                raise BadInputError("a server's address goes after --url, as in: inferbench run --url localhost:8000")
            if re.fullmatch(r"[\d.,]*\d,?", value):
                raise BadInputError(f"{value} is no file; join a flag's numbers with commas, or put a port after --url")
        return super().convert(value, param, ctx)


@click.command("run")
@click.argument("file", type=_ManifestFile("rb"), required=False)
@benchmark_options
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    help="The results folder.  [default: results/NAME; with --url, a new one in it]",
)
@click.option("--overwrite", is_flag=True, help="Measure again, and replace the results that the folder holds.")
@click.option(
    "--simulate",
    is_flag=True,
    help="Rehearse on the simulator, in virtual time. It needs no GPU, and writes to results/NAME-simulated.",
)
@folders_option("--claim", "claims", "pvc")
@folders_option("--config-map", "config_maps", "configmap")
def command(
    file: BinaryIO | None,
    flags: Flags,
    output: Path | None,
    overwrite: bool,
    simulate: bool,
    claims: Volumes,
    config_maps: Volumes,
) -> None:
    """Measure the server at --url, or run the manifest FILE, with no cluster.

    With --url alone, it finds the model, measures up to 64 clients, and ends within a minute. INFERBENCH_API_KEY is
    sent if it is set. `inferbench init` prints the manifest that the flags stand for.

    A run of FILE that failed or was interrupted goes on from what its folder holds, and a suite measures only what it
    lacks.
    """
    found = _read_benchmark(file, flags, simulate)
    machine = Machine(Path(file.name).parent if file else Path(), {**claims, **config_maps})
    name = f"{found.name}-simulated" if simulate else found.name
    is_new_folder = not (output or file)
    output = output or (Path("results", name) if file else _name_new_folder(Path("results", name)))
    found, driver = (stand_in.set_rehearsal_run_id(found), Rehearsal) if simulate else (found, LocalRun)
    try:
        with resuming.lock_folder(output):
            if isinstance(found, Suite):
                status: BaseStatus = suite_run.run(found, machine, output, overwrite, driver)
            else:
                run = (ShortRun if flags.is_short_run and not simulate else driver)(found, machine, output)
                _prepare(found, run, output, overwrite)
                status = run_with_progress(run) if file else _run_flags(run)
    except OSError as error:
        raise click.ClickException(f"{error}; the finished points are in {output}") from None
    report = as_table(sources.load([str(output.resolve())]))
    click.echo(report := report if file else commentary.name_flags(report))
    if not file:
        click.echo(
            commentary.describe_limits(run) + commentary.describe_other_fields(report, flags), err=True, nl=False
        )
    click.echo(f"\nThe results are in {output}.", err=True)
    if isinstance(status, Status) and not flags.is_short_run:
        _advise_to_go_on(status, overwrite, output if is_new_folder else None)
    sys.exit(0 if status.holds("Ready") else 1)


def _read_benchmark(file: BinaryIO | None, flags: Flags, simulate: bool) -> Benchmark | Suite:
    if not file:
        if flags.url is None:
            raise BadInputError(
                "give a server, as in --url localhost:8000, or a manifest FILE; `inferbench init` writes one that "
                "starts an engine"
            )
        return read_flags(flags, must_answer=not simulate)
    if flags.given:
        raise BadInputError(f"{flags.arguments[0]} is for a run with no FILE; remove it, and set it in the manifest")
    found, *others = read_manifest(file)
    if others:
        raise BadInputError(f"the file holds {1 + len(others)} benchmarks; put the one to run in a file of its own")
    return found


def _name_new_folder(parent: Path) -> Path:
    """Name a folder as a run's artifacts are named, so that `parent` reads as the history of one benchmark."""
    return parent / f"{resuming.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def _prepare(benchmark: Benchmark, run: LocalRun, output: Path, overwrite: bool) -> None:
    if not overwrite and resuming.can_resume(output, benchmark, may_have_ended=False):
        run.check_can_resume()
    else:
        run.read_inputs()
        resuming.start_over(output, benchmark)


def _run_flags(run: LocalRun) -> Status:
    click.echo(commentary.describe_start(run), err=True)
    status = run_with_progress(run, describe=commentary.describe_point)
    click.echo(err=True)
    return status


def _advise_to_go_on(status: Status, was_overwriting: bool, new_folder: Path | None) -> None:
    if not resuming.has_finished_points(status) or resuming.has_ended(status):
        return
    advice = f"Run it again with -o {new_folder} to go on" if new_folder else resuming.advise_to_go_on(was_overwriting)
    if is_cut_short(status):
        advice = f"Raise the budget, and {advice[0].lower()}{advice[1:]}"
    click.echo(f"{advice} from {status.progress} measurements.", err=True)
