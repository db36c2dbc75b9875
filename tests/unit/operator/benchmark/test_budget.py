"""What a run spends in a cluster, and how its budget ends it or lets it go on."""

import asyncio
from types import SimpleNamespace

import pytest

from inferbench_core.measurement.protocol import Progress
from inferbench_operator.benchmark import reconcile
from inferbench_operator.timeouts import Timeouts
from support.timed_world import DISAGGREGATED, GPUS, GRACE_S
from support.world import operate, until


def lasting(seconds):
    return {"gpuHours": seconds * GPUS["engine"] / 3600}


def deadlines(timed):
    return [pod["spec"]["activeDeadlineSeconds"] for place, pod in timed.servers.items() if place != "router"]


async def reach_second_point(timed):
    await timed.run_until(lambda: timed.status.results)
    timed.is_measuring_slowly = True
    await timed.run_until(lambda: any(each.state.busy for each in timed.loadgens.values()))


@pytest.mark.parametrize("artifacts", [None, {"url": "s3://bucket"}])
async def test_an_absent_operator_finds_the_budget_spent_and_more_of_it_lets_the_run_go_on(timed, artifacts):
    timed.begin(budget=lasting(60), artifacts=artifacts, timeout="2h")
    await reach_second_point(timed)
    timed.go_without_operator(3600)
    await timed.run_until()
    ended = timed.status
    assert (ended.failure.reason, ended.run.disruptions, len(ended.results)) == ("BudgetSpent", [], 1)
    assert "budget.gpuHours" in ended.failure.hint and timed.spent() == pytest.approx(60 * GPUS["engine"], abs=2)
    assert not artifacts or timed.closing.status.run.spend == ended.run.spend

    timed.edit(budget=lasting(70))  # too little for another point
    await timed.run_until()
    assert (timed.status.failure.reason, timed.status.run.spend) == ("BudgetSpent", ended.run.spend)

    timed.advance(3 * 3600)  # which does not count against the timeout
    timed.is_measuring_slowly = False
    timed.edit(budget=lasting(120))
    await timed.run_until()
    assert (timed.status.phase, timed.status.run.id, timed.status.run.disruptions) == ("Succeeded", ended.run.id, [])
    assert timed.status.run.spend.gpu_seconds == pytest.approx(timed.spent(), rel=0.02)


async def test_a_budget_that_is_raised_while_the_artifacts_are_written_is_not_missed(timed):
    timed.begin(budget=lasting(60), artifacts={"url": "s3://bucket"})
    await reach_second_point(timed)
    await timed.run_until(lambda: timed.status.run.finished_at, step_s=5)
    timed.is_measuring_slowly = False
    timed.edit(budget=None)
    await timed.run_until()
    assert timed.status.phase == "Succeeded"


async def test_a_budget_that_outlasts_the_pods_deadline_costs_an_attempt_but_no_retry(timed):
    timed.begin(budget=lasting(60), retries=0)
    await reach_second_point(timed)
    timed.edit(budget=lasting(200))
    await timed.run_until(lambda: timed.status.run.attempt == 2, step_s=5)
    timed.is_measuring_slowly = False
    await timed.run_until()
    assert (timed.status.phase, timed.status.run.disruptions) == ("Succeeded", [])


async def test_every_pod_gets_the_time_for_which_the_budget_pays_for_all(timed):
    timed.begin(DISAGGREGATED, budget={"cost": 0.6001})  # The five GPUs cost 0.006 a second.
    await reach_second_point(timed)
    assert deadlines(timed) == [98] * 3


@pytest.mark.parametrize("allowed_s", [1, 100])
async def test_the_operator_wakes_to_end_a_run_at_a_lowered_budget(timed, monkeypatch, allowed_s):
    async def long_poll(*_):
        timed.advance(5)

    async def sleep(seconds):
        timed.advance(seconds)

    async def reconcile_and_pause(*arguments):
        if pause := await reconcile.reconcile(*arguments):
            await pause()

    timed.begin(artifacts=None)
    await reach_second_point(timed)
    before, [life] = deadlines(timed), timed.lives.values()
    held_s = (timed.now - life.since).total_seconds()
    timed.edit(budget=lasting(allowed_s))
    monkeypatch.setattr(reconcile, "_wait_for_state_change", long_poll)
    monkeypatch.setattr(reconcile, "asyncio", SimpleNamespace(**vars(asyncio) | {"sleep": sleep}))
    monkeypatch.setattr("support.world.reconcile", reconcile_and_pause)
    await operate(timed, passes=40)
    assert (timed.status.failure.reason, [life.pod["spec"]["activeDeadlineSeconds"]]) == ("BudgetSpent", before)
    assert (life.stopping_since - life.since).total_seconds() == pytest.approx(max(allowed_s - 2, held_s), abs=0.2)


async def test_a_pod_that_is_slow_to_stop_does_not_hold_up_the_artifacts(timed):
    timed.begin(artifacts={"url": "s3://bucket"})
    timed.stop_s = 100
    await timed.run_until(lambda: timed.status.holds("Finished"))
    assert (timed.status.artifacts.state, timed.status.run.meter.is_running) == ("Written", True)


async def test_a_pod_that_waits_to_be_blamed_is_counted_only_until_it_ended(timed):
    timed.begin({"nodes": 2})
    await reach_second_point(timed)
    timed.logs_by_place["engine-0"] = b"RuntimeError: Connection closed by peer"
    timed.end(leader := timed.servers["engine-0"], 1)
    timed.advance(3)
    await operate(timed, passes=1)
    assert timed.status.failure is None
    assert [hold.id for hold in timed.status.run.meter.holds if hold.until] == [leader["metadata"]["uid"]]
    assert timed.status.run.spend.gpu_seconds == pytest.approx(timed.spent(), abs=GPUS["engine"])


async def test_no_gpu_is_claimed_and_no_point_started_that_the_budget_cannot_pay_for(timed):
    timed.begin(point_s=100, budget=lasting(100))
    await timed.run_until()
    assert (timed.lives, timed.status.failure.reason) == ({}, "BudgetSpent")
    assert "pays for 100 s more" in timed.status.message

    timed.edit(budget=lasting(150))
    await timed.run_until(lambda: any(each.state.busy for each in timed.loadgens.values()))
    timed.advance(100)
    await timed.run_until()
    assert (timed.status.failure.reason, len(timed.status.results)) == ("BudgetSpent", 1)
    assert timed.spent() < 110 * GPUS["engine"]


async def test_a_crash_before_the_deadline_stays_a_crash_however_late_it_is_noticed(timed):
    timed.begin(budget=lasting(60))
    await reach_second_point(timed)
    timed.is_watched = False
    timed.end(timed.servers["engine-0"], 1)
    timed.go_without_operator(600)
    await timed.run_until()
    assert timed.status.failure.reason == "EngineCrashed"
    assert timed.status.run.spend.gpu_seconds == pytest.approx(timed.spent(), abs=GPUS["engine"] / 2)


@pytest.mark.parametrize("was_seen", [True, False])
@pytest.mark.parametrize("has_events", [True, False])
async def test_a_pod_that_goes_while_the_operator_is_away_is_overcounted_if_anything(timed, was_seen, has_events):
    timed.begin(budget=lasting(1000))
    await timed.run_until(lambda: timed.lives and (timed.status.run.meter.holds or not was_seen))
    timed.go_without_operator(300)
    timed.remove(timed.servers["engine-0"])
    timed.go_without_operator(200)
    timed.events = [each for each in timed.events if has_events or each["reason"] != "Killing"]
    await timed.run_until(lambda: len(timed.lives) == 2)
    assert deadlines(timed)[0] <= 1000 - 300
    await timed.run_until()
    excess_s = (timed.status.run.spend.gpu_seconds - timed.spent()) / GPUS["engine"]
    assert 0 <= excess_s <= (GRACE_S if has_events else 200)


async def test_a_pod_on_a_lost_node_counts_until_its_grace_period_ends(timed):
    timed.begin({"replicas": 2}, retries=0, artifacts=None)
    await reach_second_point(timed)
    timed.stop_s, lost = 10**6, list(timed.servers.values())
    for pod in lost:
        pod["status"]["conditions"][0]["status"] = "False"
        pod["status"]["conditions"].append({"type": "ContainersReady", "status": "True"})
    await timed.run_until(lambda: not timed.status.run.meter.is_running)
    counted = timed.status.run.spend
    assert counted.gpu_seconds == pytest.approx(timed.spent(), abs=2 * GPUS["engine"])
    timed.advance(3600)
    await operate(timed, passes=2)
    assert timed.status.run.spend == counted


async def test_a_group_that_is_given_back_has_spent_its_wait_on_starting(timed):
    timed.is_scheduling = False
    timed.begin({"replicas": 2})
    await until(timed, lambda: timed.servers)
    timed.start(timed.servers["engine-0"])
    timed.advance(Timeouts().group_grace_s + 1)
    await timed.run_until(lambda: not timed.servers)
    spend = timed.status.run.spend
    assert spend.startup_seconds == spend.gpu_seconds == pytest.approx(timed.spent(), rel=0.02)


async def test_the_status_is_not_written_in_every_pass_as_time_goes_by(timed):
    timed.begin()
    await reach_second_point(timed)
    await operate(timed, passes=2)
    spends = set()
    for _ in range(25):
        timed.advance(5)
        await operate(timed, passes=1)
        spends.add((timed.resource["metadata"]["resourceVersion"], timed.status.run.spend.gpu_seconds))
    assert len(spends) == len(dict(spends)) == 3


async def test_progress_within_a_point_changes_no_spend_so_the_suite_has_nothing_to_write(timed):
    timed.begin()
    await reach_second_point(timed)
    await operate(timed, passes=2)
    before, [loadgen] = timed.status, timed.loadgens.values()
    loadgen.state = loadgen.state.replace(progress=Progress(stage="measuring", share_done=0.5))
    timed.advance(5)
    await operate(timed, passes=1)
    assert timed.status.message != before.message and timed.status.run == before.run


async def test_a_new_price_applies_to_what_was_spent_and_the_history_keeps_it(timed):
    timed.begin({"replicas": 2})
    await timed.run_until()
    timed.edit(cost={"perHour": 3600, "currency": "EUR"})
    await timed.run_until()
    spend = timed.status.run.spend
    assert (spend.cost, spend.currency) == (pytest.approx(spend.gpu_seconds / 2 / GPUS["engine"]), "EUR")
    timed.edit(runId="next", cost=None)
    await timed.run_until(lambda: timed.status.history)
    assert (timed.status.history[0].spend, timed.status.run.spend.gpu_seconds) == (spend, 0)


async def test_the_history_keeps_the_settings_that_a_run_measured_and_not_those_that_ended_it(timed):
    timed.begin({"replicas": 2})
    await timed.run_until()
    timed.edit(seed=77)
    await timed.run_until(lambda: timed.status.history)
    [past] = timed.status.history
    assert (past.settings["engine.replicas"], "seed" in past.settings) == ("2", False)
    assert past.best_points[0].workload


async def test_a_run_from_before_meters_has_no_spend_but_keeps_a_budget_that_it_is_given(timed):
    timed.begin()
    await reach_second_point(timed)
    del timed.resource["status"]["run"]["meter"], timed.resource["status"]["run"]["spend"]
    await operate(timed, passes=2)
    assert timed.status.run.meter is None
    timed.edit(budget=lasting(30))
    await timed.run_until()
    assert (timed.status.failure.reason, timed.status.run.spend) == ("BudgetSpent", None)
