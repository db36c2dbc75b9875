"""A study as findings, tables and charts: `terminal`, `markdown` and `html` each have a `render`."""

import shutil

from inferbench_cli.study import Study

PIPE_WIDTH = 120


def as_table(study: Study) -> str:
    """What every command prints of results."""
    from inferbench_cli.report import terminal  # late, as pandas takes a second and 100 MiB

    return terminal.render(study, shutil.get_terminal_size((PIPE_WIDTH, 0)).columns)
