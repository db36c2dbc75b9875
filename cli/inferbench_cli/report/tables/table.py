"""Defines a report's table, which every output format renders in its own way."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import pandas as pd

from inferbench_cli.report.setups import NO_VALUE, Setup, SetupPoint
from inferbench_core.status.warning_reasons import WarningReason

INVALID = "invalid"

AXIS_MARK = "\n"  # starts the heading of an axis, so that it collides with no other

Row = Mapping[str, str | None]


class Keys(dict[str, str | None]):
    """These cells name a row, and know the set-ups that the row is about, by which the HTML page filters it."""

    def __init__(self, cells: Row, *setups: Setup) -> None:
        super().__init__(cells)
        self.setups = setups


class Highlighted(str):
    """This text stands out in HTML.

    In an ordinary cell it shows a win or a bad outcome. In a cell that names a row, it marks that row as invalid.
    """


@dataclass(frozen=True)
class Table:
    """A table holds its text in a DataFrame, whose index names the rows. A heading may have a second line."""

    title: str
    frame: pd.DataFrame
    note: str = ""
    simulated: bool = False
    """Every row is simulated. If only some are, those rows say so themselves."""
    kind: Literal["figures", "facts", "outcomes", "winners", "prose"] = "figures"
    invalid_rows: frozenset[int] = frozenset()
    row_setups: Sequence[Sequence[Setup]] = ()
    """These are the set-ups that each row is about. A row that sums up the study has none."""

    @property
    def key_count(self) -> int:
        """Return how many of the first columns name a row."""
        return self.frame.index.nlevels

    @property
    def headings(self) -> list[str]:
        return [str(each) for each in (*self.frame.index.names, *self.frame.columns)]

    @property
    def rows(self) -> list[list[str]]:
        rows = zip(self.frame.index, self.frame.to_numpy().tolist(), strict=True)
        return [[*keys, *cells] for keys, cells in rows]

    def tone_of(self, cell: str) -> str:
        """Return the CSS class that makes a cell stand out, or "" if it does not."""
        if not isinstance(cell, Highlighted):
            return ""
        return "won" if self.kind == "winners" else "bad"


def build_table(title: str, rows: Iterable[tuple[Row, Row]], about: Iterable[Setup], note: str = "") -> Table | None:
    """Build a table from the keys and the cells of each row.

    A column with no value is left out, and the answer is None if no column remains.
    """
    if not (pairs := list(rows)):
        return None
    keys, cells = (pd.DataFrame(side, dtype=object).dropna(axis=1, how="all") for side in zip(*pairs, strict=True))
    if cells.empty:
        return None
    frame = cells.fillna(NO_VALUE).set_axis(pd.MultiIndex.from_frame(keys.fillna("")))
    invalid_rows = frozenset(
        index for index, (own, _) in enumerate(pairs) if any(isinstance(key, Highlighted) for key in own.values())
    )
    row_setups = [own.setups if isinstance(own, Keys) else () for own, _ in pairs]
    is_simulated = all(setup.simulated for setup in about)
    return Table(title, frame, note, is_simulated, invalid_rows=invalid_rows, row_setups=row_setups)


def split_row(keys: Keys, row: Row, key_headings: Sequence[str]) -> tuple[Keys, Row]:
    """Return a row's keys and its cells. The cells under `key_headings` join the keys."""
    cells = {name: text for name, text in row.items() if name not in key_headings}
    return Keys(keys | {name: row[name] for name in key_headings}, *keys.setups), cells


def keys_of(setup: Setup, without_axis: str | None = None) -> dict[str, str]:
    """Return the cells that name a set-up."""
    return {AXIS_MARK + axis: text for axis, text in setup.values.items() if axis != without_axis}


def join_flags(flags: Mapping[str, object], is_invalid: bool) -> str | None:
    """Return the key cell that lists the flags which apply to a row, or None if none does."""
    text = ", ".join(flag for flag, applies in flags.items() if applies)
    return Highlighted(text) if is_invalid else text or None


def is_part_simulated(setups: Iterable[Setup]) -> bool:
    return len({setup.simulated for setup in setups}) > 1


def describe_flags(point: SetupPoint, is_mixed: bool) -> str | None:
    """Return what a reader must know about a point, such as that it is invalid.

    `is_mixed` says that the table has both simulated and real points.
    """
    setup, itl_share = point.setup, point.result.itl_share
    found = {
        f"{INVALID}: {point.invalid_reason}": point.invalid_reason,
        "simulated": is_mixed and setup.simulated,
        "simulated GPU": point.has_simulated_gpu and not setup.simulated,
        "run failed": setup.entry.status.failure and point.invalid_reason,
        "valid; the run failed later": setup.entry.status.failure and not point.invalid_reason,
        "cut short": point.result.find_warning(WarningReason.CUT_SHORT),
        "estimated": point.result.estimated,
        f"ITL from {max(int(100 * (itl_share or 0)), 1)}%": itl_share is not None,
    }
    return join_flags(found, is_invalid=bool(point.invalid_reason))
