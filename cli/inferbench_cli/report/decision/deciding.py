"""Puts the decision together: the answer or why there is none, and the failures and unmet checks beside it."""

from dataclasses import replace
from typing import TYPE_CHECKING

from inferbench_cli.report.decision import answers, concerns, confidence, gates, obstacles
from inferbench_cli.report.decision.contest import hold_contest
from inferbench_cli.report.decision.parts import Concern, Decision
from inferbench_cli.report.decision.questions import ask_questions
from inferbench_cli.report.formatting import join_names
from inferbench_cli.report.phrases import name_setups
from inferbench_cli.report.setups import Setup
from inferbench_cli.report.tuning import TunedSuite, describe_outcome
from inferbench_cli.study import Study
from inferbench_core.status.reasons import FailureReason

if TYPE_CHECKING:  # It imports pandas, which `export` does not need.
    from inferbench_cli.report.scope import Scope

MAX_STEPS = 3


def decide(study: Study, scope: "Scope") -> Decision:
    is_tuned = len(scope.tuned) == len(scope.compared) == 1
    if is_tuned:
        decision = _decide_tuned(scope.tuned[0], scope)
    else:
        decision = _note_losses(_decide_compared(scope.compared), scope.compared)
        outcomes = [Concern("Tuning", describe_outcome(each)) for each in scope.tuned]
        decision = replace(decision, concerns=[*decision.concerns, *outcomes])
    found = [
        *concerns.list_failures(scope.every, "trial" if is_tuned else "set-up"),
        *concerns.list_invalid_points(scope.compared),
        *decision.concerns,
    ]
    # Tuning expects some trials to fail.
    if decision.tone == "go" and any(each.is_failure for each in (decision.concerns if is_tuned else found)):
        decision = replace(decision, tone="open")
    found.sort(key=lambda each: not each.is_failure)
    return _apply_gates(replace(decision, concerns=found, next_steps=decision.next_steps[:MAX_STEPS]), study)


def _decide_compared(setups: list[Setup]) -> Decision:
    contest = hold_contest(setups)
    if not contest.ranked:
        return obstacles.explain_no_answer(setups, contest.shared)
    questions = ask_questions(setups, contest)
    decision = answers.answer_one(questions[0]) if len(questions) == 1 else answers.answer_several(questions)
    return replace(decision, concerns=[*concerns.list_left_out(setups, contest), *decision.concerns])


def _decide_tuned(suite: TunedSuite, scope: "Scope") -> Decision:
    if decision := answers.answer_tuned(suite, scope.every, scope.compared[0]):
        return decision
    if any(each.score for each in suite.trials) or any(each.is_unfinished for each in scope.every):
        return Decision(
            "open",
            "No answer yet: tuning has not confirmed any trial.",
            basis="The best of many noisy trials flatters, so none counts until it has been measured again.",
            next_steps=["Let tuning finish, and report again."],
        )
    return obstacles.explain_no_answer(scope.every, ())


def _note_losses(decision: Decision, setups: list[Setup]) -> Decision:
    """Add to an answer's headline how many set-ups could not take part."""
    if not decision.confidence:  # The headline already says why there is no answer.
        return decision
    headline, total = decision.headline, f"of {len(setups):,} set-ups"
    failures = [failure for each in setups if (failure := each.entry.status.failure)]
    if unpaid := sum(each.reason == FailureReason.BUDGET_SPENT for each in failures):
        headline += f" The budget ran out for {unpaid:,} {total}."
    if failed := len(failures) - unpaid:
        headline += f" {failed:,} {total} failed."
    if waiting := [each for each in setups if each.is_unfinished]:
        headline += f" {len(waiting):,} {total} {'has' if len(waiting) == 1 else 'have'} not finished."
        concern = Concern("The answer may change", f"There is no result yet for {name_setups(waiting, setups)}.")
        steps = ["Report again when the run has ended.", *decision.next_steps]
        if decision.confidence != confidence.SIMULATED.words:
            decision = replace(decision, confidence=confidence.UNFINISHED.words)
        decision = replace(decision, tone="open", concerns=[concern, *decision.concerns], next_steps=steps)
    return replace(decision, headline=headline)


def _apply_gates(decision: Decision, study: Study) -> Decision:
    """Put the required checks that failed first. The answer stands only if the chosen set-up passed its own."""
    checks = [check for resource in study.resources for check in gates.find_unmet_checks(resource)]
    checks = [each for each in checks if each.kind != "Ready"]  # Only tuning with no score has that, and says why.
    entry = decision.chosen.entry if decision.chosen else None
    own = gates.find_failed_gate(entry) if entry else None
    if not checks and not own:
        return decision
    # Another concern already explains an invalid run, and an SLO that nothing met.
    explained = ["Valid", *([] if entry else ["SLOMet"])] if decision.concerns else []
    found = [gates.describe_check(each, study) for each in checks if each.kind not in explained]
    outcome = join_names(each.outcome for each in checks)
    if own and not checks:
        outcome = "it failed a required check"
        found = [Concern("A required check failed", gates.shorten_misses(own.message, study), is_failure=True)]
    if own and decision.chosen:
        who = f"{decision.chosen.label} " if len(study.entries) > 1 else ""
        headline = f"Do not deploy {who}yet{' (simulated)' if decision.chosen.simulated else ''}: {outcome}."
        decision = replace(decision, next_steps=["Remove the cause, and run it again."])
    elif {each.kind for each in checks} == {"Valid"} and decision.concerns:
        headline = f"Part of the run is not valid. {decision.headline}" if entry else decision.headline
    else:
        headline = f"{outcome[0].upper()}{outcome[1:]}. {decision.headline}"
    return replace(decision, tone="stop", headline=headline, concerns=[*found, *decision.concerns])
