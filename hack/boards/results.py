"""Lists the figures of results that Compare and History show, and selects their series."""

from grafana_foundation_sdk.builders import dashboard, table

from boards.panels import TOKENS_PER_SECOND, rows_query, sort_by, step, variable

PER_GPU_ROW = "Per GPU"

# What Compare and History show, by row: the title, the unit and the end of the metric's name.
RESULTS = {
    "Throughput": [
        ("Output tokens", TOKENS_PER_SECOND, "output_tokens_per_second"),
        ("Requests", "reqps", "requests_per_second"),
    ],
    "Latency": [
        ("Time to first token, $statistic", "s", "ttft_seconds"),
        ("Time per output token, $statistic", "s", "tpot_seconds"),
        ("Inter-token latency, $statistic", "s", "itl_seconds"),
        ("End-to-end latency, $statistic", "s", "e2e_seconds"),
    ],
    "Goodput": [
        ("Requests that met the SLO", "reqps", "good_requests_per_second"),
        ("SLO attainment", "percentunit", "slo_attainment_ratio"),
    ],
    "Energy": [
        ("GPU power", "watt", "gpu_power_watts"),
        ("Energy per output token", "joule", "gpu_energy_per_output_token_joules"),
    ],
    "Cost": [
        ("Per million output tokens", "short", "cost_per_million_output_tokens"),
        ("Per million output tokens that met the SLO", "short", "cost_per_million_good_output_tokens"),
    ],
    PER_GPU_ROW: [("Output tokens per GPU held", TOKENS_PER_SECOND, "output_tokens_per_second_per_gpu")],
    "Embeddings and rerank": [
        ("Inputs", "suffix:inputs/s", "inputs_per_second"),
        ("Cost per million input tokens", "short", "cost_per_million_input_tokens"),
    ],
    "Classes of a mix": [
        ("Time to first token by class, $statistic", "s", "class_ttft_seconds"),
        ("End-to-end latency by class, $statistic", "s", "class_e2e_seconds"),
        ("Requests by class", "reqps", "class_requests_per_second"),
        ("SLO attainment by class", "percentunit", "class_slo_attainment_ratio"),
    ],
    "Stages": [
        ("Time to first token by stage, $statistic", "s", "stage_ttft_seconds"),
        ("End-to-end latency by stage, $statistic", "s", "stage_e2e_seconds"),
        ("SLO attainment by stage", "percentunit", "stage_slo_attainment_ratio"),
        ("Time to recover from a spike", "s", "recovery_seconds"),
    ],
    "Sessions": [
        ("Time for a session, $statistic", "s", "session_seconds"),
        ("Prefix cache hit rate", "percentunit", "cache_hit_ratio"),
        ("Hit rate that the workload allows", "percentunit", "ideal_cache_hit_ratio"),
    ],
}


def result(metric: str, selector: str, statistic: str = "$statistic") -> str:
    chosen = f', statistic="{statistic}"' if metric.endswith("_seconds") and metric != "recovery_seconds" else ""
    return f'inferbench_result_{metric}{{{selector}, scenario="$scenario"{chosen}}}'


def own_labels(metric: str) -> list[str]:
    """Return the labels that tell this metric's series apart within a point."""
    return {"cost": ["currency"], "class": ["class"], "stage": ["stage"]}.get(metric.partition("_")[0], [])


def omitted(selector: str) -> str:
    return f"inferbench_benchmark_results_omitted{{{selector}}}"


def omitted_table(selector: str) -> table.Panel:
    """Return a table of the benchmarks whose results exist, but do not fit in a scrape of the operator."""
    return (
        table.Panel()
        .title("Results that the operator no longer exports; raise metrics.maxScrapeMiB for them")
        .description(
            "A scrape of the operator has a size limit, which is the chart's value metrics.maxScrapeMiB. Older: newer "
            "benchmarks took the room. TooLarge: these results alone take over half of it. The benchmark's status "
            "still has them, and History shows what Prometheus scraped earlier."
        )
        .no_value("None")
        .with_target(rows_query(f"max by (namespace, benchmark, reason) ({omitted(selector)})"))
        .transformations([sort_by("benchmark"), step("organize", excludeByName={"Time": True, "Value": True})])
    )


def statistic_variable() -> dashboard.QueryVariable:
    return variable("statistic", "inferbench_result_e2e_seconds", default="p99")
