"""Builds the dashboard History, which shows one benchmark across its runs, from the operator's metrics."""

import itertools

from grafana_foundation_sdk.builders import barchart, dashboard, table

from boards.live_run import line, over_time
from boards.panels import (
    OMITTED_ROW,
    ONE,
    Chart,
    Panel,
    add_series_name,
    apply_style,
    board,
    convert,
    pivot,
    rows_query,
    sort_by,
    step,
    variable,
)
from boards.results import RESULTS, omitted, omitted_table, own_labels, result, statistic_variable

RUN_START = f"inferbench_benchmark_run_start_timestamp_seconds{{{ONE}}}"


def last_seen(series: str, omission: str | None = None) -> str:
    """Return the query for when each series was last scraped in the time range, to the nearest step of the panel.

    The steps in which its run had the series `omission` do not count.
    """
    seen = f"timestamp(last_over_time({series}[$__interval]))"
    if omission:
        seen = f"({seen} unless on (run) last_over_time({omission}[$__interval]))"
    return f"max_over_time({seen}[$__range:$__interval])"


def last_of_each_run(series: str, whole_run: str, *labels: str, omission: str | None = None) -> str:
    """Return the query for the values that each run in the time range ended with.

    `whole_run` selects a series that exists for as long as the run does. Another series can end earlier: scoring again
    can remove a figure or change its currency, and a restart of the operator begins new series. Such a series no longer
    agrees with the status, so it is left out. But if `omission` says that the operator only lacked room for it, the
    run counts as having ended then.
    """
    ended_early = f"{last_seen(series)} < on (run) group_left () max by (run) ({last_seen(whole_run, omission)})"
    current = f"({whole_run} unless on (run) {omission})" if omission else whole_run
    past = f"last_over_time({series}[$__range]) unless {ended_early} unless on (run) {current}"
    return f"max by ({', '.join(('run', 'simulated', *labels))}) ({series} or ({past}))"


def with_start(expression: str) -> str:
    """Add the label `started`: when the run began, in the milliseconds that Grafana reads as a time."""
    starts = f"max by (run) (last_over_time({RUN_START}[$__range]))"
    return f'{expression} * on (run) group_left (started) count_values by (run) ("started", round(1000 * {starts}))'


def over_runs(title: str, unit: str, metric: str) -> Chart:
    labels = ["load_kind", "load", *own_labels(metric)]
    as_text = {"targetField": "started\\series", "destinationType": "string", "dateFormat": "YYYY-MM-DD HH:mm:ss"}
    figures = with_start(last_of_each_run(result(metric, ONE), RUN_START, *labels, omission=omitted(ONE)))
    transformations = [
        convert("load", "number"),
        sort_by("load"),
        *pivot("started", "number", "time"),
        step("convertFieldType", conversions=[as_text]),
    ]
    return (
        apply_style(barchart.Panel().x_field("started\\series"), title, unit)
        .with_target(rows_query(add_series_name(figures, *labels)))
        .transformations(transformations)
    )


def runs_table() -> table.Panel:
    def info(conditions: str = "") -> str:
        return f"inferbench_benchmark_info{{{ONE}{conditions}}}"

    # A run learns of its GPU, and that it is simulated, after it starts. If it ends in that same step, both of its
    # series count as its last, and the one that knows more is listed.
    preferred = (', gpu!="", simulated="true"', ', gpu!=""', ', simulated="true"', "")
    runs = " or on (run) ".join(last_of_each_run(info(each), info(), "model", "engine", "gpu") for each in preferred)
    columns = ["started", "run", "model", "engine", "gpu", "simulated"]
    return (
        table.Panel()
        .title("Runs")
        .with_target(rows_query(with_start(f"topk by (run) (1, {runs})")))
        .transformations(
            [
                convert("started", "number", "time"),
                step("sortBy", sort=[{"field": "started", "desc": True}]),
                step(
                    "organize",
                    excludeByName={"Time": True, "Value": True},
                    indexByName={name: index for index, name in enumerate(columns)},
                ),
            ]
        )
    )


def spend_chart() -> Chart:
    def of_benchmark(metric: str, *labels: str) -> str:
        return f"max by ({', '.join(('simulated', *labels))}) (inferbench_benchmark_{metric}{{{ONE}}})"

    def of_suites(metric: str) -> str:
        return f'max by (suite, simulated, part) (inferbench_suite_{metric}{{namespace="$namespace"}})'

    return over_time(
        "GPU time held, and its budget",
        "s",
        line("held", f"sum by (simulated) ({of_benchmark('spend_gpu_seconds', 'part')})"),
        line("budget", of_benchmark("budget_gpu_seconds")),
        line("suite {{suite}}: held", f"sum by (suite, simulated) ({of_suites('spend_gpu_seconds')})"),
        line("suite {{suite}}: budget", of_suites("budget_gpu_seconds")),
    ).description("The benchmark's run, and each suite in its namespace. Two GPUs for a minute count as two minutes.")


def build() -> dashboard.Dashboard:
    variables = [
        variable("namespace", "inferbench_benchmark_info"),
        variable("benchmark", 'inferbench_benchmark_info{namespace="$namespace"}'),
        variable("scenario", f"inferbench_result_requests{{{ONE}}}"),
        statistic_variable(),
    ]
    rows: dict[str, list[Panel]] = {OMITTED_ROW: [omitted_table(ONE)], "What ran": [runs_table()]}
    rows |= {row: [over_runs(*each) for each in figures] for row, figures in RESULTS.items()}
    rows["Spend"] = [spend_chart()]
    for panel in itertools.chain(*rows.values()):
        # This makes the steps of `last_seen` short, and bounds their number however long the time range is.
        panel.interval("1m").max_data_points(10_000)
    return (
        board("history", "History", variables, rows, across=2)
        .description("One benchmark across its runs: a group of bars for each run, and a bar for each load.")
        .time("now-30d", "now")
    )
