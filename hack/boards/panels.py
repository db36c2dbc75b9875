"""Holds what all dashboards share: their frame, variables, styles and transformations."""

import itertools
from collections.abc import Sequence

from grafana_foundation_sdk.builders import barchart, common, dashboard, prometheus, table, timeseries, trend
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.common import DataSourceRef, LegendDisplayMode, TooltipDisplayMode
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

DATASOURCE = DataSourceRef("prometheus", "${datasource}")
TAG = "inferbench"
ONE = 'namespace="$namespace", benchmark="$benchmark"'
OMITTED_ROW = "Left out"  # It comes first and is usually empty, so it is low.
TOKENS_PER_SECOND = "suffix:tokens/s"  # Grafana adds the space before it.

Chart = timeseries.Panel | trend.Panel | barchart.Panel
Panel = Chart | table.Panel


def add_note(expression: str) -> str:
    """Add the label `note` to the simulated series. Every legend ends with it."""
    return f'label_replace({expression}, "note", " (simulated)", "simulated", "true")'


def join_labels(expression: str, target: str, separator: str, *labels: str) -> str:
    sources = ", ".join(f'"{label}"' for label in labels)
    return f'label_join({expression}, "{target}", "{separator}", {sources})'


def add_series_name(expression: str, *labels: str) -> str:
    """Add the label `series`, which `pivot` names the columns by: these labels' values, and the note."""
    return join_labels(add_note(join_labels(expression, "series", " ", *labels)), "series", "", "series", "note")


def rows_query(expression: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().ref_id("A").expr(expression).instant().format(PromQueryFormat.TABLE)


def step(kind: str, **options: object) -> model.DataTransformerConfig:
    return model.DataTransformerConfig(kind, options=options)


def sort_by(field: str) -> model.DataTransformerConfig:
    return step("sortBy", sort=[{"field": field}])


def convert(field: str, *types: str) -> model.DataTransformerConfig:
    return step("convertFieldType", conversions=[{"targetField": field, "destinationType": each} for each in types])


def pivot(label: str, *types: str) -> list[model.DataTransformerConfig]:
    """Turn a row for each sample into a column for each series, over a label's values in rising order.

    The columns keep the order of the rows. Prometheus promises no order, so sort the rows first.
    """
    axis = f"{label}\\series"  # as groupingToMatrix names it
    return [
        step("groupingToMatrix", rowField=label, columnField="series", valueField="Value", emptyValue="null"),
        *([convert(axis, *types)] if types else []),
        sort_by(axis),
    ]


def apply_style(panel: Chart, title: str, unit: str) -> Chart:
    legend = common.VizLegendOptions().show_legend(True).display_mode(LegendDisplayMode.LIST)
    tooltip = common.VizTooltipOptions().mode(TooltipDisplayMode.MULTI)
    return panel.title(title).unit(unit).axis_soft_min(0).legend(legend).tooltip(tooltip)


def variable(name: str, series: str, default: str | None = None, many: bool = False) -> dashboard.QueryVariable:
    """Return a dashboard variable that offers the values of the label `name` in this series."""
    built = (
        dashboard.QueryVariable(name)
        .label(name.replace("_", " ").capitalize())
        .datasource(DATASOURCE)
        .query(f"label_values({series}, {name})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
    )
    if many:
        return built.multi(True).include_all(True).all_value(".+").current(model.VariableOption(True, "All", "$__all"))
    return built.current(model.VariableOption(True, default, default)) if default else built


def board(
    name: str, title: str, variables: Sequence[dashboard.QueryVariable], rows: dict[str, list[Panel]], across: int
) -> dashboard.Dashboard:
    links = dashboard.DashboardLink(TAG).type(model.DashboardLinkType.DASHBOARDS).tags([TAG])
    built = (
        dashboard.Dashboard(f"inferbench / {title}")
        .uid(f"inferbench-{name}")
        .tags([TAG])
        .link(links)
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
    )
    for each in variables:
        built.with_variable(each)
    ids = itertools.count(1)
    for heading, panels in rows.items():
        built.with_row(dashboard.Row(heading).id(next(ids)))
        height = 4 if heading == OMITTED_ROW else 8
        for start in range(0, len(panels), across):
            abreast = panels[start : start + across]
            for panel in abreast:
                built.with_panel(panel.id(next(ids)).datasource(DATASOURCE).span(24 // len(abreast)).height(height))
    return built
