"""Writes the decision for a study that has an answer: for one question, for several, or from tuning."""

from collections import Counter
from collections.abc import Iterator

from inferbench_cli.report.decision import concerns, confidence, doubts, facts, shortlists
from inferbench_cli.report.decision.contest import Contender, score_repeated, score_setup
from inferbench_cli.report.decision.leads import Standing, measure_lead
from inferbench_cli.report.decision.parts import Concern, Decision, Fact
from inferbench_cli.report.decision.questions import Question, identify_model, list_varying_axes
from inferbench_cli.report.fleets import describe_bound
from inferbench_cli.report.formatting import format_all, format_count, format_number, join_names
from inferbench_cli.report.phrases import name_setups
from inferbench_cli.report.rankings import find_untested_changes, pair_along
from inferbench_cli.report.setups import Setup
from inferbench_cli.report.tuning import Trial, TunedSuite, describe_untested_axes
from inferbench_core.status.figures import WORK_RATE
from inferbench_core.suites.cells import title_of

NAMING_AXES = ("benchmark", "model", "engine", "gpu")  # Their values are names.


def answer_one(question: Question) -> Decision:
    leader, is_compared = question.ranked[0], len(question.setups) > 1
    sureness = confidence.judge_confidence(question)
    may_deploy = sureness.is_sure or sureness is confidence.MEASURED_ONCE
    is_settled = sureness.is_sure and not question.compares_models
    return Decision(
        "go" if is_settled and not (leader.need and describe_bound(leader.setup, leader.need)) else "open",
        _announce_winner(question, may_deploy) if is_compared else _announce_alone(leader, may_deploy),
        _list_facts(leader, _find_lead(question)) if is_compared else _list_own_facts(leader),
        sureness.words,
        confidence.describe_basis(question.ranked) + confidence.qualify_order([question]),
        shortlists.list_rivals(question) if is_compared else shortlists.list_scenarios(leader),
        [
            *_list_untested([question]),
            *concerns.list_quality_doubts(question),
            *(each.concern for each in doubts.list_doubts(question)),
            *_list_lost_scenarios(question),
            *concerns.list_caveats(leader, is_compared),
        ],
        [*confidence.advise_on_certainty(question), *confidence.advise_on_inputs(leader)],
        leader.setup,
    )


def _open_sentence(claim: str, contender: Contender) -> str:
    return f"In simulation, {claim}." if contender.setup.simulated else f"{claim}."


def _announce_alone(contender: Contender, may_deploy: bool) -> str:
    spec, (point, *more) = contender.spec, contender.points
    if contender.need:
        size, demand = facts.describe_size(contender), facts.describe_demand(contender)
        opening = "Deploy" if may_deploy else "In simulation, it takes" if contender.setup.simulated else "It may take"
        return f"{opening} {size} to serve {demand} within the SLO."
    if more:
        verb = "meets the SLO in" if all(each.goodput for each in contender.points) else "ran"
        claim = f"{verb} {format_all(len(contender.points), 'scenario')}"
    elif point.goodput:
        claim = f"serves {format_number(point.throughput.requests_per_second)} requests/s within the SLO"
    else:
        claim = f"gives {format_number(WORK_RATE.read(point) or 0)} {WORK_RATE.unit_of(point)}"
        claim += f" at {facts.describe_load(point)}"
    return _open_sentence(f"{spec.model.name or contender.setup.label} {claim}", contender)


def _announce_winner(question: Question, may_deploy: bool) -> str:
    leader, standing = question.ranked[0], question.standing
    merit, who = facts.name_merit(leader, question.contest.is_by_bill), _name_leaders(question)
    if standing is Standing.UNTESTED:
        return f"No winner yet: this {'simulation' if leader.setup.simulated else 'run'} cannot tell {who} apart."
    if standing is Standing.UNDECIDED:
        return f"No winner yet: {who} are too close to call{' in simulation' if leader.setup.simulated else ''}."
    claim = f"{'tie for' if question.close else 'has'} {merit}"
    if len(question.ranked) == 1:
        claim = f"is the only set-up {'known to meet the SLO' if facts.has_slo(leader) else 'with a valid result'}"
    if unfit := next((each for each in question.front if each.list_missed_scenarios()), None):
        subject, missed = unfit.setup.label if question.close else "it", join_names(unfit.list_missed_scenarios())
        claim += f" in {join_names(question.contest.shared)}, but {subject} misses the SLO in {missed}"
    if not may_deploy or question.compares_models:
        return _open_sentence(f"{who} {claim}", leader)
    if len(question.leaders) == 2:
        return f"Deploy {' or '.join(each.label for each in question.leaders)}: they {claim}."
    if question.close:
        return f"Deploy any of {who}: they {claim}."
    return f"Deploy {who}: it {claim}."


def _name_leaders(question: Question) -> str:
    """Name the leaders. A lone common word, such as "disk", gets its axis, so that the sentence can be read."""
    who, axes = name_setups(question.leaders, question.setups), question.axes
    engine = question.ranked[0].spec.engine
    is_word = who.isalpha() and who.islower() and not (engine and who == engine.type)
    return f"{axes[0]}={who}" if is_word and len(axes) == 1 and axes[0] not in NAMING_AXES else who


def _find_lead(question: Question) -> Fact | None:
    if question.standing is Standing.UNTESTED:
        return None
    if question.standing is Standing.TIED:
        rivals = name_setups(question.leaders[1:], question.setups)
        return Fact("Lead", "None", f"as {question.leaders[0].label} ties with {rivals}")
    undecided = (each for each in question.close if each.standing is Standing.UNDECIDED)
    lead = next(undecided, question.clear)
    return facts.build_lead(lead, lead.rival.setup.label) if lead else None


def _list_facts(contender: Contender, lead: Fact | None) -> list[Fact]:
    # Without a demand, the goodput of one GPU would only repeat what the set-up serves.
    is_repeated = contender.objective == "goodput" and contender.weight == 1 and not contender.need
    score = None if is_repeated and len(contender.points) == 1 else facts.build_score(contender)
    found = [facts.build_size(contender), facts.build_monthly_cost(contender), score, lead]
    return [each for each in found if each]


def _list_own_facts(contender: Contender) -> list[Fact]:
    """Return the facts of a set-up that has no rival. What its users see takes the place of a lead."""
    found = [facts.build_size(contender), facts.build_monthly_cost(contender)]
    if contender.objective == "cost":
        found.append(facts.build_score(contender))
    known = [each for each in found if each]
    speeds = list(facts.build_speeds(contender.points[0])) if len(contender.points) == 1 else []
    if facts.has_slo(contender):
        return [*known, *speeds[1:], *speeds[:1]][: facts.MAX_FACTS]
    return [*speeds, *known[-1:]]


def _list_untested(questions: list[Question]) -> Iterator[Concern]:
    """Yield each axis on which some set-ups differ only in settings that had no effect on what ran."""
    for axis in dict.fromkeys(axis for each in questions for axis in each.axes):
        pairs = [pair for each in questions for pair in pair_along(axis, each.setups)]
        if not (untested := {pair: found for pair in pairs if (found := find_untested_changes(*pair))}):
            continue
        some = [setup for pair in untested for setup in pair]
        fields = join_names(change.name.removeprefix("spec.") for found in untested.values() for change in found)
        values = join_names(setup.words[axis] for setup in some)
        if all(setup.simulated for setup in some):
            text = f"The simulator ignores {fields}, so only a real run can compare {values}."
        else:
            text = f"What ran here was not affected by {fields}, in which {values} differ."
        yield Concern(f"The choice of {axis} was not tested", text)


def _list_lost_scenarios(question: Question) -> Iterator[Concern]:
    """Yield the scenarios in which another set-up beats the one that is best on average."""
    leader, lost = question.ranked[0], []
    for name in [point.scenario for point in leader.points] if len(leader.points) > 1 else []:
        own, *_ = scored = [each for one in question.ranked if (each := score_setup(one.setup, one.objective, [name]))]
        best = max(scored, key=lambda each: each.score)
        if best is not own and (lead := measure_lead(best, own)).standing is Standing.AHEAD:
            lost.append(f"{best.setup.label} in {name} ({facts.describe_gain(lead.share, best)})")
    if lost:
        yield Concern("It is not the best in every scenario", f"It is beaten by {join_names(lost)}.")


def answer_several(questions: list[Question]) -> Decision:
    """Return the decision for several models or traffics, each of which has its own answer."""
    answered = [each for each in questions if each.ranked]
    is_by_model = len({identify_model(each.setups[0]) for each in questions}) == len(questions)
    noun = "model" if is_by_model else "case"
    judged = {each: confidence.judge_confidence(each) for each in answered}
    unsure = [each for each in answered if not judged[each].is_sure]
    weakest = (unsure or answered)[0]
    words = judged[weakest].words
    if len({each.words for each in judged.values()}) > 1:
        words += f", for {join_names(each.subject for each in answered if judged[each].words == words)}"
    caveats = {
        each.subject: each._replace(text=f"{each.text} That is for {question.subject}.")
        for question in reversed(answered)
        for each in (
            *concerns.list_quality_doubts(question),
            *(doubt.concern for doubt in doubts.list_doubts(question)),
            *concerns.list_caveats(question.ranked[0], is_compared=True),
        )
    }
    headline = _announce_several(answered, len(questions), noun)
    if missed := join_names(name for one in answered for each in one.front for name in each.list_missed_scenarios()):
        headline += f" Some of the best miss the SLO in {missed}."
    return Decision(
        "open" if unsure or len(answered) < len(questions) else "go",
        headline,
        [],
        words,
        confidence.describe_basis([each for one in answered for each in one.ranked])
        + confidence.qualify_order(answered),
        shortlists.list_answers(questions, noun),
        [*_list_untested(questions), *caveats.values()],
        [*confidence.advise_on_certainty(weakest), *confidence.advise_on_inputs(answered[0].ranked[0])],
    )


def _announce_several(answered: list[Question], total: int, noun: str) -> str:
    leader = answered[0].ranked[0]
    contested = [each for each in answered if len(each.setups) > 1]
    if not contested:
        return f"No winner: the {total} set-ups differ in their traffic or their SLO, so each has its own answer."
    winners = Counter(shortlists.name_winner(each) for each in contested if each.standing is not Standing.UNDECIDED)
    winner, count = winners.most_common(1)[0] if winners else ("", len(contested))
    share = format_all(total, noun) if count == total else f"{count} of {format_count(total, noun)}"
    if 2 * count <= len(answered) and len(set(winners) - {""}) > 1:
        return f"The best set-up depends on the {noun}{', in simulation' if leader.setup.simulated else ''}."
    if not winner:
        ((axis, _),) = Counter(axis for each in contested for axis in list_varying_axes(each.leaders)).most_common(1)
        return f"No winner for {share}: this {'simulation' if leader.setup.simulated else 'run'} shows no best {axis}."
    return _open_sentence(
        f"{winner} has {facts.name_merit(leader, answered[0].contest.is_by_bill)} for {share}", leader
    )


def answer_tuned(suite: TunedSuite, every: list[Setup], shown: Setup) -> Decision | None:
    """Return what tuning found, or None if it has no result. No trial is ranked, as `status.best` is the verdict."""
    by_name = {each.entry.name: each for each in every}

    def score(trials: list[Trial]) -> tuple[Contender, int] | None:
        setups = [by_name[each.entry.name] for each in trials]
        return score_repeated(setups[0], setups[1:], suite.objective) if setups else None

    trials = [each for each in suite.trials if each.is_best]
    if not (best := suite.best) or not (found := score(trials)):
        return None
    (contender, times), settings = found, title_of(trials[0].settings)
    first, template = contender.setup, score([each for each in suite.trials if not each.settings])
    lead, steps = None, []
    if best.confirmed:
        headline = f"Deploy the tuned settings: {settings}."
        if first.simulated:
            headline = f"In simulation, the best settings are {settings}."
        sureness = confidence.Confidence("Sure that there is a gain, as it held when measured again", is_sure=True)
        if best.improvement is not None and best.interval:
            note = f"than your current settings; {facts.describe_interval(*best.interval)}"
            lead = Fact("Lead", facts.describe_gain(best.improvement, contender), note)
    else:
        headline = f"Keep your current settings: {'simulated ' if first.simulated else ''}tuning confirmed no gain."
        if settings:
            headline = f"No winner yet: the best trial was {settings}, but measuring again did not confirm it."
        elif not any(each.settings for each in suite.trials):
            headline = (
                f"No winner yet: {'simulated ' if first.simulated else ''}tuning tried only your current settings."
            )
        sureness = confidence.Confidence("Not confirmed, so a gain may still exist")
        steps = ["Raise tune.trials or the budget, or lengthen load.duration, to look further."]
    if first.simulated:
        sureness, steps = confidence.SIMULATED, [*steps, confidence.advise_real_run(contender)]
    untested = describe_untested_axes(suite)
    return Decision(
        "go" if sureness.is_sure else "open",
        headline,
        _list_facts(contender, lead),
        sureness.words,
        f"{'' if lead else best.message} {confidence.describe_basis([contender], times)}".strip(),
        shortlists.list_tuned(contender, template[0]) if best.confirmed and template else None,
        [
            *([Concern("Some settings were not tested", untested)] if untested else []),
            *concerns.list_caveats(contender, False),
        ],
        [*steps, *confidence.advise_on_inputs(contender)],
        shown,
    )
