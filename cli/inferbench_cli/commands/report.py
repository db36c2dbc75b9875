from collections.abc import Callable
from importlib import import_module
from pathlib import Path

import click

from inferbench_cli import sources
from inferbench_cli.inputs import BadInputError
from inferbench_cli.sources.options import places_options, slo_option
from inferbench_cli.study import Study
from inferbench_cli.table import printable
from inferbench_core.scenario import Slo


def _module(name: str) -> Callable[[Study], str]:
    """Imported only if it is chosen, as charts and tables are slow to load."""
    return lambda study: str(import_module(f"inferbench_cli.{name}").render(study))


# The first is the default.
FORMATS: dict[str, Callable[[Study], str]] = {
    "json": _module("formats.resources"),
}
SUFFIXES = {".json": "json", ".csv": "csv", ".md": "markdown", ".html": "html", ".htm": "html"}


@click.command("report")
@click.argument("texts", metavar="SOURCE...", nargs=-1, required=True)
@slo_option
@click.option(
    "--format",
    "form",
    type=click.Choice(list(FORMATS), case_sensitive=False),
    help=f"[default: by the ending of -o, else {next(iter(FORMATS))}]",
)
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, allow_dash=True), default="-", help="Write to this file."
)
@places_options
def command(texts: tuple[str, ...], slo: Slo | None, form: str | None, output: str, places: sources.Places) -> None:
    """Show the results of each SOURCE: a results folder, an artifacts URL, ibench/NAME or isuite/NAME."""
    study = sources.load(texts, places, slo)
    for note in study.notes:
        click.echo(printable(note), err=True)
    form = form or SUFFIXES.get(Path(output).suffix.lower())
    text = FORMATS.get(form or "", next(iter(FORMATS.values())))(study)
    content = (text if text.endswith("\n") else text + "\n").encode(errors="replace")
    if output == "-":
        click.echo(content, nl=False)
        return
    try:
        Path(output).write_bytes(content)
    except OSError as error:
        raise BadInputError(f"cannot write to {output}: {error.strerror}") from None
