"""A table, as text in a DataFrame. The index names each row; a heading may have its unit on a second line."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

import pandas as pd

from inferbench_cli.report.setups import (
    NO_VALUE,
    Measured,
    Setup,
    speaks,
)

INVALID = "invalid"

Row = Mapping[str, str | None]


@dataclass(frozen=True)
class Table:
    title: str
    frame: pd.DataFrame
    note: str = ""
    simulated: bool = False
    """Wholly. Where only some rows are, they say so."""
    kind: Literal["figures", "facts", "outcomes", "winners", "prose"] = "figures"

    @property
    def key_count(self) -> int:
        return self.frame.index.nlevels

    @property
    def headings(self) -> list[str]:
        return [str(each) for each in (*self.frame.index.names, *self.frame.columns)]

    @property
    def rows(self) -> list[list[str]]:
        rows = zip(self.frame.index, self.frame.to_numpy().tolist(), strict=True)
        return [[*keys, *cells] for keys, cells in rows]

    def name_of(self, row: list[str]) -> str:
        """Its keys as one, for a narrow screen."""
        pairs = zip(self.frame.index.names, row, strict=False)
        return " / ".join(text if speaks(text) else f"{heading} {text}".strip() for heading, text in pairs if text)

    def is_invalid(self, row: list[str]) -> bool:
        return not self.frame.index.names[-1] and row[self.key_count - 1].startswith(INVALID)

    def tone(self, text: str) -> str:
        """How a cell stands out, if it does."""
        if self.kind == "winners":
            return "won" * (text not in ("tie", NO_VALUE))
        return "bad" * (self.kind == "outcomes" and not text.startswith(("ran", NO_VALUE)))


def table_of(title: str, rows: Iterable[tuple[Row, Row]], about: Iterable[Setup], note: str = "") -> Table | None:
    """From each row's keys and cells. A column with no value is left out, and so is a table with none."""
    if not (pairs := list(rows)):
        return None
    keys, cells = (pd.DataFrame(side, dtype=object).dropna(axis=1, how="all") for side in zip(*pairs, strict=True))
    if cells.empty:
        return None
    frame = cells.fillna(NO_VALUE).set_axis(pd.MultiIndex.from_frame(keys.fillna("")))
    return Table(title, frame, note, all(setup.simulated for setup in about))


def keys_of(setup: Setup) -> dict[str, str]:
    return {f"\n{axis}": text for axis, text in setup.values.items()}  # so that none collides with another heading


def is_part_simulated(setups: Iterable[Setup]) -> bool:
    return len({setup.simulated for setup in setups}) > 1


def marks(point: Measured, is_mixed: bool) -> str | None:
    setup = point.setup
    found = {
        f"{INVALID}: {point.flaw}": point.flaw,
        "simulated": is_mixed and setup.simulated,
        "simulated GPU": point.has_simulated_gpu and not setup.simulated,
        "run failed": setup.entry.status.failure,
        "cut short": any(warning.reason == "CutShort" for warning in point.result.warnings),
        "estimated": point.result.estimated,
    }
    return ", ".join(mark for mark, applies in found.items() if applies) or None
