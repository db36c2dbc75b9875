"""From a suite to its cells, each a whole and valid benchmark."""

import hashlib
import itertools
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from inferbench_core import fragments
from inferbench_core.gate_spec import Baseline
from inferbench_core.mistakes import ManifestError, parse_spec, validated
from inferbench_core.schema import Json
from inferbench_core.spec import API_VERSION, GROUP, KIND, Spec
from inferbench_core.suite_spec import MAX_CELLS, Axis, SuiteSpec

SUITE_LABEL = f"{GROUP}/suite"
CELL_LABEL = f"{GROUP}/cell"
VALUES_ANNOTATION = f"{GROUP}/values"

MAX_COMBINATIONS = 20_000
MAX_VALUE_CHARS = 128
MAX_SHOWN_MISTAKES = 10
SUITES_OWN_FIELDS = ("runId", "schedule", "suspend")

Values = dict[str, str]  # by the axis's name


@dataclass(frozen=True)
class Cell:
    name: str  # of its benchmark
    key: str  # of its folder: the same in any suite
    values: Values
    written: Json
    spec: Spec
    gate: Baseline  # the tolerance and the metrics for comparing it with its twins

    @property
    def title(self) -> str:
        return title_of(self.values)


class Fragment(NamedTuple):
    place: str
    spec: Json
    unset: list[str]


def title_of(values: Values) -> str:
    return ", ".join(f"{axis}={value}" for axis, value in values.items())


def label(value: object) -> str:
    """One text for one value, whether it was read from a file or from the API server, which drops a fraction of 0."""
    if isinstance(value, str):
        return value
    whole = json.loads(
        json.dumps(value), parse_float=lambda text: int(float(text)) if float(text) % 1 == 0 else float(text)
    )
    return json.dumps(whole, sort_keys=True, ensure_ascii=False)


def expand(name: str, suite: SuiteSpec) -> list[Cell]:
    """Raises ManifestError unless every cell is valid."""
    axes = {axis.name: _choices(axis, f"spec.matrix[{index}]") for index, axis in enumerate(suite.matrix)}
    _refuse([*_misplaced_fields(suite, axes), *_unknown_selections(suite, axes)])
    used: set[tuple[str, str]] = set()
    cells, cells_by_mistake = [], defaultdict(list)
    combinations = _combinations(suite, axes)
    for values in combinations:
        written: Json = {}
        for fragment in _fragments(suite, axes, values):
            for path in fragment.unset:
                if (shorter := fragments.without(written, path.split("."))) != written:
                    written = shorter
                    used.add((fragment.place, path))
            written = fragments.merged(written, fragment.spec)
        try:
            cells.append(_cell(name, suite, values, written))
        except ManifestError as error:
            for mistake in str(error).splitlines():
                cells_by_mistake[mistake].append(title_of(values))
    _refuse([f"{_some(titles, len(combinations))}: {mistake}" for mistake, titles in cells_by_mistake.items()])
    unsets = {
        (each.place, path) for values in combinations for each in _fragments(suite, axes, values) for path in each.unset
    }
    _refuse(
        [f"{place}.unset: no cell has {path} at that step; check its spelling" for place, path in sorted(unsets - used)]
    )
    if "NoRegression" in suite.require and not suite.compare and not any(cell.spec.baseline for cell in cells):
        _refuse(["spec.require: names NoRegression, so add compare, or a baseline in the template"])
    return cells


def twins(suite: SuiteSpec, cells: list[Cell]) -> list[tuple[Cell, Cell]]:
    """Each cell with the one that it is compared with. A cell whose twin is excluded has none."""
    by_values = {title_of(cell.values): cell for cell in cells}
    wanted = [{axis: label(value) for axis, value in selector.items()} for selector in suite.compare]
    pairs = [(cell, by_values.get(title_of(cell.values | values))) for cell in cells for values in wanted]
    return [(cell, twin) for cell, twin in pairs if twin and twin is not cell]


def resource_of(suite_name: str, cell: Cell) -> Json:
    labels = {SUITE_LABEL: suite_name, CELL_LABEL: cell.key}
    metadata = {"name": cell.name, "labels": labels, "annotations": {VALUES_ANNOTATION: json.dumps(cell.values)}}
    return {"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "spec": cell.written}


def _choices(axis: Axis, place: str) -> dict[str, Fragment]:
    if axis.field and axis.values:
        if None in axis.values:
            _refuse([f"{place}.values: null is no value; use variants, and leave the field out of one"])
        found = [
            (label(each), Fragment(f"{place}.field", fragments.setting(axis.field, each), [])) for each in axis.values
        ]
    else:
        numbered = enumerate(axis.variants or ())
        found = [(each.name, Fragment(f"{place}.variants[{index}]", each.spec, each.unset)) for index, each in numbered]
    labels = [text for text, _ in found]
    if twice := next((text for text in labels if labels.count(text) > 1), None):
        _refuse([f"{place}: {twice} is given twice; keep one"])
    if max(map(len, labels)) > MAX_VALUE_CHARS:
        _refuse([f"{place}.values: a value passes the limit of {MAX_VALUE_CHARS} characters; use named variants"])
    return dict(found)


def _fragments(suite: SuiteSpec, axes: dict[str, dict[str, Fragment]], values: Values | None) -> Iterator[Fragment]:
    """Those of one cell, in order; or with no cell, all."""
    yield Fragment("spec.template", suite.template, [])
    for name, choices in axes.items():
        yield from [choices[values[name]]] if values else choices.values()
    for index, override in enumerate(suite.overrides):
        if not values or _selects(override.when, values):
            yield Fragment(f"spec.overrides[{index}]", override.spec, override.unset)


def _misplaced_fields(suite: SuiteSpec, axes: dict[str, dict[str, Fragment]]) -> Iterator[str]:
    every = list(_fragments(suite, axes, None))
    for place, field in {(each.place, field): 0 for each in every for field in SUITES_OWN_FIELDS if field in each.spec}:
        yield f"{place}: {field} belongs to the suite as a whole; move it to spec.{field}"
    given = [each.spec.get("scenarios") for each in every if not each.place.endswith(".field")]
    names = [each.get("name") for some in given if isinstance(some, list) for each in some if isinstance(each, dict)]
    for index, axis in enumerate(suite.matrix):
        match (axis.field or "").split("."):
            case ["scenarios", name, *_] if name not in (names or ["chat"]):
                known = ", ".join(map(str, names or ["chat"]))
                yield f"spec.matrix[{index}].field: no scenario is named {name}; the names are {known}"


def _unknown_selections(suite: SuiteSpec, axes: dict[str, dict[str, Fragment]]) -> Iterator[str]:
    selectors = {f"spec.exclude[{index}]": each for index, each in enumerate(suite.exclude)}
    selectors |= {f"spec.overrides[{index}].when": each.when for index, each in enumerate(suite.overrides)}
    selectors |= {f"spec.compare[{index}]": each for index, each in enumerate(suite.compare)}
    for place, selector in selectors.items():
        for axis, wanted in selector.items():
            if axis not in axes:
                yield f"{place}: no axis is named {axis}; the axes are {', '.join(axes)}"
            elif label(wanted) not in axes[axis]:
                is_choice = isinstance(wanted, list) and wanted and not place.startswith("spec.compare")
                for text in (label(each) for each in (wanted if is_choice else [wanted])):
                    if text not in axes[axis]:
                        yield f"{place}: {axis} has no value {text}; its values are {', '.join(axes[axis])}"


def _selects(selector: Json, values: Values) -> bool:
    return all(
        values[axis] == label(wanted) or (isinstance(wanted, list) and values[axis] in map(label, wanted))
        for axis, wanted in selector.items()
    )


def _combinations(suite: SuiteSpec, axes: dict[str, dict[str, Fragment]]) -> list[Values]:
    if (count := math.prod(map(len, axes.values()))) > MAX_COMBINATIONS:
        _refuse([f"spec.matrix: has {count:,} combinations, and the limit before exclusions is {MAX_COMBINATIONS:,}"])
    kept = [dict(zip(axes, each, strict=True)) for each in itertools.product(*axes.values())]
    for selector in suite.exclude:
        chosen = {
            axis: {text for text in axes[axis] if _selects({axis: wanted}, {axis: text})}
            for axis, wanted in selector.items()
        }
        kept = [values for values in kept if any(values[axis] not in texts for axis, texts in chosen.items())]
    if not kept:
        _refuse(["spec.exclude: leaves no cell"])
    if len(kept) > MAX_CELLS:
        _refuse([f"spec.matrix: has {len(kept):,} cells, and the limit is {MAX_CELLS}; split the suite"])
    return kept


def _cell(suite_name: str, suite: SuiteSpec, values: Values, written: Json) -> Cell:
    gate = validated(Baseline, written.get("baseline", {}), "spec.baseline")
    if suite.compare and "from" not in written.get("baseline", {}):  # it is there only to tune those comparisons
        written = fragments.without(written, ["baseline"])
    if suite.run_id is not None:
        written = written | {"runId": suite.run_id}
    by_axis = [values[axis] for axis in sorted(values)]  # so that the order of the axes does not matter
    identity = json.dumps(values, sort_keys=True)
    words = [value.rpartition("/")[2] for value in by_axis]
    return Cell(
        name=_name([suite_name[:24], *words], f"{suite_name}/{identity}"),
        key=_name(words, identity),
        values=values,
        written=written,
        spec=parse_spec(written),
        gate=gate,
    )


def _name(words: list[str], identity: str) -> str:
    readable = re.sub("[^a-z0-9]+", "-", "-".join(words).lower())[:54].strip("-")
    return f"{readable}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}".lstrip("-")


def _some(titles: list[str], total: int) -> str:
    if len(titles) == total > 1:
        return "every cell"
    return f"cell {titles[0]}" + f" and {len(titles) - 1} more" * (len(titles) > 1)


def _refuse(mistakes: list[str]) -> None:
    if mistakes:
        rest = len(mistakes) - MAX_SHOWN_MISTAKES
        raise ManifestError("\n".join([*mistakes[:MAX_SHOWN_MISTAKES], *[f"and {rest} more mistakes"] * (rest > 0)]))
