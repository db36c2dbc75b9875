"""Shows a local run's progress on stderr: a bar on a terminal, and plain lines elsewhere."""

import asyncio

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from inferbench_cli.local import LocalRun
from inferbench_core.status import Status

REFRESH_S = 0.25


async def run_with_progress(run: LocalRun) -> Status:
    console = Console(stderr=True, markup=False, highlight=False)
    columns = (SpinnerColumn(), BarColumn(20), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    running = asyncio.create_task(run.run())
    shown = None
    with Progress(
        *columns, console=console, auto_refresh=False, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=1)
        while not (await asyncio.wait([running], timeout=REFRESH_S))[0]:
            status, point = run.status, run.generator.progress
            line = f"[{status.progress}] {status.message}"
            if line != shown and not console.is_terminal:
                console.print(shown := line, soft_wrap=True)
            done, planned = map(int, str(status.progress).split("/"))
            counts = f" {point.stage}: {point.succeeded} ok, {point.failed} failed" * (status.phase == "Running")
            bar.update(task, description=line + counts, completed=(done + point.share_done) / planned, refresh=True)
    return running.result()
