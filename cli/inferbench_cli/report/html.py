"""Renders a study as one HTML file that makes no request. Its policy lets only its own scripts run."""

import base64
import hashlib
from collections.abc import Iterable
from dataclasses import replace
from importlib.metadata import version
from importlib.resources import files
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from inferbench_cli import DISTRIBUTION
from inferbench_cli.report import columns, outline, rerun
from inferbench_cli.report.charts import Chart, Gallery, read_runtime, start_bundling
from inferbench_cli.report.charts.galleries import StudyCharts, build_charts
from inferbench_cli.report.charts.trials import plot_trials
from inferbench_cli.report.decision import decide
from inferbench_cli.report.findings import collect_findings, shortlist_findings
from inferbench_cli.report.formatting import format_count, join_names
from inferbench_cli.report.scope import Scope, find_scope
from inferbench_cli.report.setups import Setup, SetupPoint, axes_of, group_by, group_by_scenario, group_by_setup
from inferbench_cli.report.spending import describe_spend
from inferbench_cli.report.tables import comparison_tables, layout_tables, point_tables, setup_tables, spend_tables
from inferbench_cli.report.tables.page_layout import lay_out
from inferbench_cli.report.tables.table import Table
from inferbench_cli.study import Study
from inferbench_cli.terminal_text import printable
from inferbench_core.status.figures import GOODPUT, TPOT, TTFT, WORK_RATE

POLICY = (
    "default-src 'none'; script-src {}; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'"
)
MAX_OPEN_SCENARIOS = 1


class Part(NamedTuple):
    """A part of the page has its tables first, then its charts, and then the tables that are folded away."""

    title: str
    tables: list[Table]
    galleries: list[Gallery] = []
    folded_tables: list[Table] = []
    summary: str = ""
    """These few words say what is inside while the part is folded."""
    is_open: bool = False

    @property
    def is_empty(self) -> bool:
        return not (self.tables or self.galleries or self.folded_tables)

    @property
    def is_simulated(self) -> bool:
        """Return whether the part's heading must say so, as it stands in for the heading of a simulated table."""
        return any(table.simulated and table.title == self.title for table in self.tables)


class Card(NamedTuple):
    """A card has what a reader gets by clicking a set-up's name."""

    setup: Setup
    words: str
    """The set-up is found by any part of this text."""
    texts: dict[str, str]
    """These are its commands and its log, by their labels."""
    rerun: rerun.Rerun


def render(study: Study) -> str:
    start_bundling()
    scope = find_scope(study)
    setups, (listed, numbers) = scope.compared, _number_setups(scope)
    trials = [chart for suite in scope.tuned if (chart := plot_trials(suite, scope.every, numbers))]
    charts = build_charts(setups, has_overview=not trials or len(setups) > 1)
    overview, parts = _build_overview(setups, charts, trials), _build_parts(study, scope, charts)
    return render_page(
        "page.html",
        has_charts=any(part.galleries for part in (*parts, *(part for _, part in overview.values()))),
        study=study,
        scope=outline.describe_scope(scope.every, scope.tuned),
        decision=decide(study, scope),
        notice=outline.describe_simulation(setups),
        verdicts=[*outline.list_verdicts(study), *describe_spend(study), *outline.list_notes(study)],
        findings=collect_findings(setups, scope.every),
        shortlist_findings=shortlist_findings,
        overview=overview,
        parts=parts,
        numbers=numbers,
        chosen_name=_name_tuned_settings(scope),
        choices=_list_choices(listed),
        cards=[_build_card(setup) for setup in listed],
        reruns=list(rerun.plan_sources(study)),
    )


def render_page(template: str, has_charts: bool, **values: object) -> str:
    """Render a template that extends `base.html`, and add the scripts whose hashes its policy names."""
    names = ["charts.js", "page.js"] if has_charts else ["page.js"]
    scripts = [files(__package__).joinpath("templates", name).read_text(encoding="utf-8") for name in names]
    if has_charts:
        scripts.insert(0, read_runtime())
    hashes = (base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts)
    pages = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.globals["lay_out"] = lay_out
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    policy = POLICY.format(" ".join(f"'sha256-{each}'" for each in hashes))
    page = pages.get_template(template).render(policy=policy, version=version(DISTRIBUTION), **values)
    # The scripts go in last, as a change of one character would break their hashes.
    return printable(page).replace("</body>", "".join(f"<script>{each}</script>\n" for each in scripts) + "</body>")


def _number_setups(scope: Scope) -> tuple[list[Setup], dict[Setup, int]]:
    """Return the set-ups that can be filtered, and the number of each. Charts count on the compared ones being first.

    The cell that stands for a tuned suite is one of its trials too, and gets one number as both.
    """
    listed = scope.compared
    if scope.tuned:
        twins = [next(it for it in scope.every if it.entry.status is each.entry.status) for each in scope.compared]
        listed = [*twins, *(each for each in scope.every if each not in twins)]
    return listed, {setup: number for some in (scope.compared, listed) for number, setup in enumerate(some)}


def _name_tuned_settings(scope: Scope) -> str | None:
    """Return the words for the set-up that stands for a tuned suite, if the study has no other."""
    if not scope.tuned or len(scope.compared) > 1:
        return None
    return "the best settings" if scope.tuned[0].shown.settings else "your current settings"


def _list_choices(setups: list[Setup]) -> dict[str, dict[str, list[int]]]:
    """Return the numbers of the set-ups with each value of each axis, and with each outcome if those differ."""
    values = {axis: [setup.values[axis] for setup in setups] for axis in axes_of(setups)}
    if len(set(outcomes := [setup.outcome for setup in setups])) > 1:
        values["outcome of the run" if "outcome" in values else "outcome"] = outcomes
    return {
        axis: dict(
            sorted(group_by(range(len(setups)), own.__getitem__).items(), key=lambda pair: _read_number(pair[0]))
        )
        for axis, own in values.items()
    }


def _read_number(value: str) -> float:
    """Return the number by which a value is sorted. Words all get the same, and so keep their order."""
    return float(value) if value.replace(".", "", 1).isdecimal() else -1


def _build_card(setup: Setup) -> Card:
    status = setup.entry.status
    texts = {
        "The engine's command": status.environment.command,
        "The prefill replicas' command": status.environment.prefill_command,
        "The router's command": status.environment.router_command,
        **{f"The file {path}": text for path, text in status.environment.files.items()},
        "The end of the log": status.failure.log_tail if status.failure else None,
    }
    words = [setup.label, *(f"{axis}={value}" for axis, value in setup.entry.values.items())]
    if not setup.has_valid_run:
        words.append(setup.outcome)
    known = {label: text for label, text in texts.items() if text}
    return Card(setup, " ".join(words), known, rerun.plan_entry(setup.entry))


def _build_overview(setups: list[Setup], charts: StudyCharts, trials: list[Chart]) -> dict[str, tuple[str, Part]]:
    """Return the sections that follow the decision, by their ids and with the words of their links."""
    scenarios = group_by_scenario(setups)
    frontiers = [
        replace(table, title=f"The points on the frontier{f' of {name}' if len(scenarios) > 1 else ''}")
        for name, points in scenarios.items()
        if (charts.frontiers.charts or not trials) and (table := layout_tables.build_frontier(points))
    ]
    found = {
        "trials": ("Trials", Part("The trials", [], _drop_title(Gallery("", trials)))),
        "frontier": ("Frontier", Part("The frontier", [], _drop_title(charts.frontiers), frontiers)),
        "cost": ("Cost", Part("The cost of a token", [], _drop_title(charts.costs))),
    }
    return {name: (link, part) for name, (link, part) in found.items() if not part.is_empty}


def _build_parts(study: Study, scope: Scope, charts: StudyCharts) -> list[Part]:
    setups, scenarios = scope.compared, group_by_scenario(scope.compared)
    failures = [
        setup_tables.build_failures(scope.every),
        setup_tables.build_outcomes(setups),
        setup_tables.build_compatibility(setups),
    ]
    failed = sum(bool(setup.entry.status.failure) for setup in scope.every)
    warnings = setup_tables.build_warnings(scope.every)
    capacity = [setup_tables.build_capacity(setups), setup_tables.build_missed_slos(setups)]
    timelines = [charts.timelines] if charts.timelines.charts else []
    parts = [
        _build_tuning(study, scope),
        _build_comparison(setups),
        *(
            _build_scenario(name, points, charts.scenarios.get(name, []), len(scenarios) <= MAX_OPEN_SCENARIOS)
            for name, points in scenarios.items()
        ),
        Part("Capacity", _drop_empty(capacity), summary="The load that fits within the SLO"),
        Part("Layouts", _drop_empty([layout_tables.build_layouts(setups)]), summary="Pods and GPUs"),
        Part("Failures", _drop_empty(failures), summary=f"{format_count(failed, 'run')} failed" if failed else ""),
        Part(
            "Warnings", _drop_empty([warnings]), summary=join_names(it[0] for it in warnings.rows) if warnings else ""
        ),
        Part(
            "Whole runs", _drop_empty([setup_tables.build_run_energy(setups)]), timelines, summary="From start to end"
        ),
        Part(
            "Spend",
            _drop_empty([spend_tables.build_spend(study, scope.every, scope.tuned)]),
            summary="What measuring took",
        ),
        Part(
            "What ran",
            list(setup_tables.build_facts(setups, with_commands=len(setups) == 1)),
            summary="Versions, images and hardware",
        ),
    ]
    return [part for part in parts if not part.is_empty]


def _build_tuning(study: Study, scope: Scope) -> Part:
    by_scenario = group_by_scenario(scope.every) if scope.tuned else {}
    labels = spend_tables.label_trials(study, scope.tuned)
    every_point = (point_tables.build_trial_points(name, points, labels) for name, points in by_scenario.items())
    return Part("Tuning", scope.build_trials(), [], _drop_empty(every_point), "Every trial", is_open=True)


def _build_comparison(setups: list[Setup]) -> Part:
    boards = list(comparison_tables.build_scoreboards(setups))
    winners = [comparison_tables.build_head_to_head(setups, each) for each in (WORK_RATE, TTFT, TPOT, GOODPUT)]
    peaks = [comparison_tables.build_scenario_peaks(setups, each) for each in (WORK_RATE, GOODPUT)]
    is_few = len(setups) <= point_tables.MAX_SIDE_BY_SIDE
    shown = [point_tables.build_best_of_scenarios(setups), *boards[:1], winners[0], *(peaks if is_few else [])]
    folded = [*winners[1:], *boards[1:], *([] if is_few else peaks), comparison_tables.build_scaling(setups)]
    has_scenarios = len(group_by_scenario(setups)) > MAX_OPEN_SCENARIOS
    return Part("Comparison", _drop_empty(shown), [], _drop_empty(folded), "What wins where", is_open=has_scenarios)


def _build_scenario(name: str, points: list[SetupPoint], galleries: list[Gallery], is_open: bool) -> Part:
    first, *rest = _drop_empty([point_tables.build_ranking(points), point_tables.build_results(points)])
    folded = [
        *rest,
        *point_tables.build_side_by_side(points),
        point_tables.build_figures("Requests, tokens and speed", points, columns.DETAILS["volume"]),
        point_tables.build_figures("Latency percentiles", points, columns.DETAILS["latency"]),
        point_tables.build_figures("Energy and cost", points, (*columns.DETAILS["cost"], *columns.DETAILS["gpu"])),
        point_tables.build_figures("The engine's own metrics", points, columns.DETAILS["engine"]),
        layout_tables.build_replicas(points),
        point_tables.build_repeats(points),
    ]
    summary = format_count(len(points), "point")
    if (count := len(group_by_setup(points))) > 1:
        summary += f" of {count} set-ups"
    shown = [first, *point_tables.build_parts(points)]
    galleries = [*galleries[:1], *(each._replace(is_folded=True) for each in galleries[1:])]
    return Part(f"Scenario {name}", shown, galleries, _drop_empty(folded), summary, is_open)


def _drop_title(gallery: Gallery) -> list[Gallery]:
    """Return the gallery of a section that has the same title, unless it has no chart."""
    return [gallery._replace(title="")] if gallery.charts else []


def _drop_empty(found: Iterable[Table | None]) -> list[Table]:
    return [table for table in found if table]
