"""Builds the dashboard Compare, which has a line for each benchmark, from the operator's metrics."""

from grafana_foundation_sdk.builders import dashboard, table, trend
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.common import VisibilityMode

from boards.panels import (
    OMITTED_ROW,
    TOKENS_PER_SECOND,
    Chart,
    Panel,
    add_note,
    add_series_name,
    apply_style,
    board,
    join_labels,
    pivot,
    rows_query,
    sort_by,
    step,
    variable,
)
from boards.results import PER_GPU_ROW, RESULTS, omitted_table, own_labels, result, statistic_variable

MANY = 'namespace=~"$namespace", benchmark=~"$benchmark"'
POINT_LABELS = ("namespace", "benchmark", "load", "simulated")
# For each column of the replicas' table: the end of its metric's name, and the factor that gives the column's unit.
REPLICA_FIGURES = {
    "share, %": ("replica_request_share_ratio", 100),
    "peak queue": ("replica_peak_queue_depth", 1),
    "cache hits, %": ("replica_cache_hit_ratio", 100),
    "GPU busy, %": ("replica_gpu_utilization_ratio", 100),
}


def select_by_point(metric: str, statistic: str = "$statistic") -> str:
    """Return the query for a figure, with one series for each point of each benchmark."""
    series = result(metric, f'{MANY}, load_kind="$load_kind"', statistic)
    return f"max by ({', '.join([*POINT_LABELS, *own_labels(metric)])}) ({series})"


def draw_lines(title: str, unit: str, expression: str, x_label: str, x_title: str, *labels: str) -> Chart:
    """Return a chart over the values of `x_label`, with a line for each benchmark and each value of these labels."""
    named = add_series_name(join_labels(expression, "name", "/", "namespace", "benchmark"), "name", *labels)
    # With no rows there would be no x-field, and the Trend panel would show an error about that.
    no_data = f'label_replace(label_replace(vector(NaN), "{x_label}", "0", "", ""), "series", "No data", "", "")'
    axis = [model.DynamicConfigValue("unit", "none"), model.DynamicConfigValue("custom.axisLabel", x_title)]
    x_field = f"{x_label}\\series"
    # Benchmarks need not share their loads, so a line goes on across the loads that it lacks.
    panel = trend.Panel().x_field(x_field).span_nulls(True).show_points(VisibilityMode.ALWAYS).point_size(6)
    return (
        apply_style(panel.override_by_name(x_field, axis), title, unit)
        .with_target(rows_query(f"{named} or on () {no_data}"))
        .transformations([sort_by("series"), *pivot(x_label, "number")])
    )


def over_load(title: str, unit: str, metric: str) -> Chart:
    return draw_lines(title, unit, select_by_point(metric), "load", "$load_kind", *own_labels(metric))


def frontier() -> Chart:
    """Return the chart of throughput per GPU against speed per user. The speed becomes a label, to be the x-axis."""
    point = ", ".join(POINT_LABELS)
    speeds = f'count_values by ({point}) ("speed", round(1 / ({select_by_point("tpot_seconds", "p50")} > 0), 0.01))'
    rates = f"{select_by_point('output_tokens_per_second_per_gpu')} * on ({point}) group_left (speed) {speeds}"
    best = f"max by (namespace, benchmark, simulated, speed) ({rates})"  # two loads may give the same speed
    title, x_title = "Output tokens per GPU held, against speed per user", "tokens/s per user (1 / median TPOT)"
    return draw_lines(title, TOKENS_PER_SECOND, best, "speed", x_title).description(
        "Upper right is better: the outer edge of the lines is the frontier. Every GPU counts, those of prefill too."
    )


def replicas_table() -> table.Panel:
    """Return a table with a row for each replica of each benchmark's best point, and a column for each figure."""
    kept = ", ".join([*POINT_LABELS, "load_kind", "replica"])
    figures = " or ".join(
        f'label_replace({factor} * max by ({kept}) ({result(metric, MANY)}), "series", "{heading}", "", "")'
        for heading, (metric, factor) in REPLICA_FIGURES.items()
    )
    named = join_labels(figures, "name", "/", "namespace", "benchmark")
    rows = join_labels(
        add_note(join_labels(named, "row", " ", "name", "load_kind", "load", "replica")), "row", "", "row", "note"
    )
    return (
        table.Panel()
        .title("Replicas at each benchmark's best point")
        .with_target(rows_query(rows))
        .transformations([sort_by("series"), *pivot("row"), step("organize", renameByName={"row\\series": "replica"})])
    )


def build() -> dashboard.Dashboard:
    variables = [
        variable("namespace", "inferbench_result_requests", many=True),
        variable("benchmark", 'inferbench_result_requests{namespace=~"$namespace"}', many=True),
        variable("scenario", f"inferbench_result_requests{{{MANY}}}"),
        variable("load_kind", result("requests", MANY)),
        statistic_variable(),
    ]
    rows: dict[str, list[Panel]] = {OMITTED_ROW: [omitted_table(MANY)]}
    rows |= {row: [over_load(*each) for each in figures] for row, figures in RESULTS.items()}
    rows[PER_GPU_ROW].append(frontier())
    rows["Replicas"] = [replicas_table()]
    return (
        board("compare", "Compare", variables, rows, across=2)
        .description("Results over load, a line for each benchmark, as they stood at the end of the time range.")
        .time("now-1h", "now")
    )
