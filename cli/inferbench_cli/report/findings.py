"""What a study shows, in sentences. Each is computed from valid points alone, by the rules in docs/reports.md."""

from collections import Counter
from collections.abc import Iterator

from inferbench_cli.report import traps
from inferbench_cli.report.contests import (
    Score,
    along,
    at_each_load,
    is_close,
    rankings,
    saturation,
    scalings,
    score,
    value,
)
from inferbench_cli.report.measures import ATTAINMENT, COST, E2E, GOOD_COST, GOODPUT, PRICE, THROUGHPUT, TPOT, TTFT
from inferbench_cli.report.sentences import Finding, figure, finding, name, name_and_load, names, place, verdict
from inferbench_cli.report.setups import Measured, Setup, axes_of, best_points, by_setup, by_traffic, grouped, valid
from inferbench_cli.report.wording import against, counted, listed, number, percent, rounded_down
from inferbench_core.results import Capacity

TRAPS = "What could mislead"
JOULES_PER_WH = 3600


def findings(setups: list[Setup]) -> dict[str, list[Finding]]:
    """By topic, and the weightiest first."""
    found = {
        "What wins" if len(setups) > 1 else "What it serves": [*winners(setups)],
        TRAPS: traps.traps(setups),
        "What each choice is worth": [*axis_winners(setups), *scaling(setups)],
        "What it costs": [*cheapest(setups), *sizing(setups), *energy(setups)],
        "Where it saturates": [*saturations(setups)],
        "What failed or does not count": [*losses(setups)],
    }
    return {topic: some for topic, some in found.items() if some}


def winners(setups: list[Setup]) -> Iterator[Finding]:
    for subject, points in by_traffic(setups):
        rivals = by_setup(points)
        sentences = _of_rivals(points) if len(rivals) > 1 else _of_one(points, is_named=len(setups) > 1)
        yield finding(subject, [*sentences, *_within_slo(points, len(setups) > 1)], rivals, gap="\n")


def _of_one(points: list[Measured], is_named: bool) -> Iterator[str]:
    peak, lightest = max(points, key=lambda point: value(point, THROUGHPUT)), points[0]
    who = f"{name(peak)} has no valid rival. It" if is_named else "It"
    yield f"{who} {'peaks at' if len(points) > 1 else 'gives'} {figure(peak, THROUGHPUT)}, at {peak.load_text}."
    medians = [
        f"{each.name.removesuffix(' p50')} {figure(lightest, each)}"
        for each in (TTFT, TPOT, E2E)
        if each.of(lightest.result) is not None
    ]
    yield f"At {'that load' if lightest is peak else lightest.load_text} the medians are {listed(medians)}." * bool(
        medians
    )
    yield from (each.message for each in peak.setup.entry.status.searches if each.scenario == peak.result.scenario)


def _of_rivals(points: list[Measured]) -> Iterator[str]:
    if all(point.is_searched for point in points):
        return
    if not (contests := at_each_load(points)):
        yield "No two set-ups have valid results at the same load."
        return
    busiest = max(contests, key=lambda group: max(value(point, THROUGHPUT) for point in group))
    (fastest,) = rankings(busiest, THROUGHPUT)
    yield f"At {busiest[0].load_text}, {verdict(fastest, 'the most throughput')}"
    for ranking in rankings(contests[0], E2E):
        load = "that load" if contests[0] is busiest else ranking.leader.load_text
        yield f"At {load}, {verdict(ranking, 'the lowest median E2E', after=fastest)}"


def _within_slo(points: list[Measured], is_named: bool) -> Iterator[str]:
    judged = [point for point in points if point.result.goodput]
    for limits, some in grouped(judged, _limits).items():
        good, rivals = [point for point in best_points(some) if point.meets_slo], by_setup(some)
        if not good:
            closest = max(some, key=lambda point: value(point, ATTAINMENT))
            share, who = value(closest, ATTAINMENT), name_and_load(closest) if is_named else closest.load_text
            hope = f"the closest is {who}, where {rounded_down(share)}% of requests do" if share else "no request does"
            yield f"No point meets the SLO ({limits}); {hope}."
        elif len(rivals) == 1:
            who = name(good[0]) if is_named else "it"
            yield f"Within the SLO ({limits}) {who} serves {figure(good[0], GOODPUT)}, at {good[0].load_text}."
        elif len(good) == 1:
            yield f"Only {name_and_load(good[0])} meets the SLO ({limits}), with {figure(good[0], GOODPUT)}."
        else:
            most = verdict(rankings(good, GOODPUT)[0], "the most goodput", _is_sweep(some))
            yield f"{len(good)} of {len(rivals)} set-ups meet the SLO ({limits}). Within it, {most}"


def _limits(point: Measured) -> str:
    return GOODPUT.basis(point.result)[1]


def _is_sweep(points: list[Measured]) -> bool:
    return len({point.load_text for point in points}) > 1


def axis_winners(setups: list[Setup]) -> Iterator[Finding]:
    """With one axis, the winners say it all. Those with the fewest values come first."""
    axes = sorted(axes_of(setups), key=lambda axis: len({setup.values[axis] for setup in setups}))
    for axis in axes if len(axes) > 1 else ():
        contests = along(axis, setups)
        words = {setup.values[axis]: setup.words[axis] or setup.values[axis] for setup in setups}
        prices_differ = any(len({value(point, PRICE) for point in group}) > 1 for group in contests)
        measures = [THROUGHPUT, TTFT, GOODPUT, *[COST] * prices_differ]
        scores = {each.name: tally for each in measures if (tally := score(axis, contests, each)).contests}
        sentences = [f"On {title}, {_tally(tally, words)}." for title, tally in scores.items() if tally.wins]
        if even := [title for title, tally in scores.items() if not tally.wins]:
            sentences.append(f"On {listed(even)}, every comparison is a tie.")
        if uneven := sum({True, False} <= {point.setup.cuda_graphs for point in group} for group in contests):
            sentences.append(f"In {counted(uneven, 'comparison')}, not every side had CUDA graphs.")
        if sentences:
            yield finding(axis, sentences, (point.setup for group in contests for point in group), gap="\n")


def _tally(tally: Score, words: dict[str, str]) -> str:
    (first, wins), *rest = tally.wins.most_common()
    margin = f", typically with {against(lead, 1)} the next" if (lead := tally.leads.get(first)) else ""
    parts = [f"{words[first]} wins {wins} of {counted(tally.contests, 'comparison')}{margin}"]
    parts += [f"{words[each]} wins {count}" for each, count in rest[:2]]
    parts += ["others win no more than that"] * (len(rest) > 2)
    parts += [f"{tally.ties} {'is a tie' if tally.ties == 1 else 'are ties'}"] * bool(tally.ties)
    return "; ".join(parts + ["some wins are shared"] * (tally.wins.total() + tally.ties > tally.contests))


def scaling(setups: list[Setup]) -> Iterator[Finding]:
    steps = grouped(scalings(setups), lambda step: (step.base.setup.gpu_count, step.point.setup.gpu_count))
    sentences = []
    for (fewer, more), some in sorted(steps.items()):
        low, high = (percent(pick(step.efficiency for step in some)) for pick in (min, max))
        sentences.append(f"{low if low == high else f'{low} to {high}'} on {more} GPUs against {fewer}")
    if sentences:
        about = (step.point.setup for some in steps.values() for step in some)
        yield finding("scaling", [f"At the same load, the efficiency is {listed(sentences)}."], about)


def cheapest(setups: list[Setup]) -> Iterator[Finding]:
    for subject, points in by_traffic(setups):
        if any(point.result.goodput for point in points):
            prize, measure = "the lowest cost within the SLO", GOOD_COST
            able = [point for point in points if point.meets_slo]
        else:
            prize, measure, able = "the lowest cost", COST, points
        own_best = [ranking.leader for own in by_setup(able).values() for ranking in rankings(own, measure)]
        sentences = [
            f"Per token, {verdict(ranking, prize, _is_sweep(points))}"
            if len(setups) > 1
            else f"{prize[0].upper()}{prize[1:]} is {figure(ranking.leader, measure)}, at {ranking.leader.load_text}."
            for ranking in rankings(own_best, measure)
        ]
        if sentences:
            yield finding(subject, sentences, by_setup(able))


def sizing(setups: list[Setup]) -> Iterator[Finding]:
    for subject, points in by_traffic(setups):
        needs = [
            (setup, need)
            for setup in by_setup(points)
            for need in setup.entry.status.capacity
            if need.scenario == points[0].result.scenario
        ]
        for (rate, currency), some in grouped(needs, lambda pair: _demand(*pair)).items():
            setup, need = min(some, key=lambda pair: (pair[1].cost_per_hour or 0, pair[1].gpus or 0, pair[1].replicas))
            replicas = "at least " * need.lower_bound + counted(need.replicas, "replica")
            parts = [f"{replicas} at {number(need.rate_per_replica)} requests/s each"]
            parts += [counted(need.gpus, "GPU")] if need.gpus else []
            parts += [f"{need.cost_per_hour:,.2f} {currency} an hour"] if need.cost_per_hour else []
            who = f" the least with {setup.label}:" * (len(some) > 1) or f", with {setup.label}," * (len(setups) > 1)
            yield finding(
                subject,
                [f"A demand of {rate:g} requests/s takes{who} {listed(parts)}, if replicas scale linearly."],
                [setup],
            )


def _demand(setup: Setup, need: Capacity) -> tuple[float, str]:
    spec = setup.entry.spec
    slo = spec.slo_of(spec.scenario(need.scenario))
    return (slo and slo.rate) or 0, spec.cost.currency if spec.cost else ""


def run_watt_hours(setup: Setup) -> float:
    run = setup.entry.status.run
    return ((run and run.energy_joules) or 0) / JOULES_PER_WH


def energy(setups: list[Setup]) -> Iterator[Finding]:
    """Whole runs compare only if they answered the same requests. Of several such groups, the largest is told of."""

    def work(setup: Setup) -> tuple[object, ...]:
        return tuple((point.traffic, point.load_text, point.result.requests.succeeded) for point in setup.points)

    whole = [
        setup
        for setup in setups
        if run_watt_hours(setup) and setup.outcome == "ran" and valid(setup.points) == setup.points
        if all(scenario.load.requests for scenario in setup.entry.spec.scenarios)
    ]
    if len(some := max(grouped(whole, work).values(), key=len, default=[])) > 1:
        least, rival = sorted(some, key=run_watt_hours)[:2]
        own, other = run_watt_hours(least), run_watt_hours(rival)
        margin = "which ties with" if is_close(own, other) else against(own, other)
        start = "For the same requests" if len(some) == len(setups) else f"Of {len(some)} runs with the same requests"
        text = f"{start}, {least.label} draws the least, {number(own)} Wh, {margin} {rival.label} ({number(other)})."
        is_simulated = any(each.simulated or point.has_simulated_gpu for each in some for point in each.points)
        yield Finding("energy", text, is_simulated)


def saturations(setups: list[Setup]) -> Iterator[Finding]:
    for subject, points in by_traffic(setups):
        sweeps = {setup: own for setup, own in by_setup(points).items() if len(own) > 1 and not own[0].is_searched}
        if len(sweeps) == 1:
            ((setup, own),) = sweeps.items()
            yield finding(subject, [_knee(setup.label if len(setups) > 1 else "It", own)], sweeps)
        elif sweeps:
            yield finding(subject, _knees(list(sweeps.values())), sweeps, gap="\n")


def _knee(who: str, own: list[Measured]) -> str:
    last = own[-1]
    if not (knee := saturation(own)):
        return f"{who} is not seen to saturate up to {last.load_text}, the highest valid load."
    text = f"{who} saturates at {knee.load_text}, with {figure(knee, THROUGHPUT)}."
    waits = f", and the median E2E goes from {number(value(knee, E2E))} to {figure(last, E2E)}" * bool(value(last, E2E))
    return f"{text} At {last.load_text} it gives {number(value(last, THROUGHPUT))}{waits}."


def _knees(sweeps: list[list[Measured]]) -> Iterator[str]:
    among = [own[0].setup for own in sweeps]
    knees = [(saturation(own), own[-1]) for own in sweeps]
    reached = sorted((knee for knee, _ in knees if knee), key=lambda point: point.load)
    for load, some in grouped(reached, lambda point: point.load_text).items():
        yield f"Saturated at {load}: {names((point.setup for point in some), among)}."
    for load, some in grouped((last for knee, last in knees if not knee), lambda point: point.load_text).items():
        yield f"Not seen to saturate up to {load}: {names((point.setup for point in some), among)}."


def losses(setups: list[Setup]) -> Iterator[Finding]:
    def share(some: list[Setup]) -> str:
        return f"{len(some)} of {len(setups)} set-ups"

    if failed := [(setup, failure) for setup in setups if (failure := setup.entry.status.failure)]:
        some, causes = [setup for setup, _ in failed], Counter(failure.reason for _, failure in failed).most_common()
        text = f"{share(some)} failed: {listed((f'{count} with {reason}' for reason, count in causes), most=6)}."
        yield finding("failures", [text if len(setups) > 1 else f"The run failed with {causes[0][0]}."], some)
    if waiting := [setup for setup in setups if setup.outcome.startswith("unfinished")]:
        who = f"{share(waiting)} {'has' if len(waiting) == 1 else 'have'}" if len(setups) > 1 else "The run has"
        yield finding("unfinished", [f"{who} not finished, so these findings may change."], waiting)
    for setup in setups if len(setups) > 1 else ():
        ready = setup.entry.status.condition("Ready")
        if setup.outcome == "ran" and ready and ready.status == "False":
            yield finding("not Ready", [f"{setup.label}: {ready.message}"], [setup])
    flawed = (point for setup in setups for point in setup.points if point.flaw)
    for flaw, points in grouped(flawed, lambda point: point.flaw).items():
        where = f"of {names(by_setup(points), setups)}" if len(setups) > 1 else f"({listed(map(place, points))})"
        text = f"{flaw} voids {counted(len(points), 'point')} {where}. Invalid points enter no finding, and never win."
        yield finding("invalid", [text], by_setup(points))
