"""A study's tables."""

from inferbench_cli.report.measures import THROUGHPUT
from inferbench_cli.report.setups import Setup
from inferbench_cli.report.tables import of_contests, of_points, of_setups
from inferbench_cli.report.tables.table import Table


def overall(setups: list[Setup]) -> list[Table]:
    """Those of the whole study that a short form has room for."""
    of_runs = (of_setups.capacity, of_setups.run_energy, of_setups.outcomes, of_setups.failures, of_setups.warnings)
    of_rivals = [of_contests.head_to_head(setups, THROUGHPUT), *of_contests.scoreboards(setups)]
    found = [of_points.scenarios(setups), *of_rivals, of_contests.scaling(setups), *(each(setups) for each in of_runs)]
    return [table for table in found if table]
