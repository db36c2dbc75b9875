"""Measure the product: all PARTS, or those named. The client has one core, and the server another."""

import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import accuracy
import agreement
import click
import flags
import images
import imported
import large_report
import model
import observed
import open_loop
import peers
import sampled
import search_cost
import table
import targets
import tuning
from clients import CLIENTS
from rig import Rig
from workloads import CASES

RIG_PARTS = (
    *("targets", "peers", "accuracy", "sampled", "flags", "observed"),
    *("open-loop", "images", "million", "agreement", "import", "report"),
)
# These need no server, no model and only one core.
SIMULATED_PARTS: dict[str, Callable[[], None]] = {"search": search_cost.run, "tuning": tuning.run}
PARTS = (*SIMULATED_PARTS, *RIG_PARTS)


def claim_cores() -> tuple[int, int]:
    if len(cores := sorted(os.sched_getaffinity(0))) < 2:
        sys.exit("bench: this needs two cores")
    os.sched_setaffinity(0, {cores[0]})  # the server's lag is part of the truth, so sampling goes there
    return cores[0], cores[-1]


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--runs", type=click.IntRange(1), default=1, help="How often to measure each figure.")
@click.option("--scale", type=click.FloatRange(0, 1, min_open=True), default=1, help="Shrink the load, for a trial.")
@click.option("--client", "clients", multiple=True, type=click.Choice(list(CLIENTS)), help="The peers to measure.")
@click.option("--case", "cases", multiple=True, type=click.Choice(list(CASES)), help="The accuracy cases to run.")
@click.option("--rate", type=click.IntRange(1000), default=4000, help="Requests a second in the part `million`.")
def main(
    parts: tuple[str, ...], runs: int, scale: float, clients: tuple[str, ...], cases: tuple[str, ...], rate: int
) -> None:
    parts = parts or tuple(part for part in PARTS if part != "flags")  # the targets include it
    for part in parts:
        if part in SIMULATED_PARTS:
            SIMULATED_PARTS[part]()
    if not (parts := tuple(part for part in parts if part in RIG_PARTS)):
        return
    model.main()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # for the clients, which inherit it
    with tempfile.TemporaryDirectory() as scratch:
        rig = Rig(Path(scratch), *claim_cores(), scale)
        for part in parts:
            started = time.monotonic()
            match part:
                case "targets":
                    targets.run(rig, runs)
                case "sampled":
                    sampled.run(rig, runs)
                case "flags":
                    flags.run(rig, runs)
                case "peers":
                    peers.run(rig, [client for client in CLIENTS if client in clients or not clients], runs)
                case "accuracy":
                    accuracy.run(rig, cases or list(CASES), runs)
                case "observed":
                    observed.run(rig, runs)
                case "open-loop":
                    open_loop.run_schedule(rig, runs)
                case "images":
                    images.run(rig, runs)
                case "million":
                    open_loop.run_million(rig, rate, runs)
                case "agreement":
                    agreement.run(rig, runs)
                case "import":
                    imported.run(rig)
                case "report":
                    large_report.run(rig, runs)
            print(f"bench: {part} took {time.monotonic() - started:.0f} s", file=sys.stderr)
    if table.failures:
        sys.exit(f"bench: no figures for {', '.join(table.failures)}")


if __name__ == "__main__":
    main()
