"""A suite's budget, with the real passes over the suite and over its cells. A cell holds its GPUs for two minutes."""

import pytest

from inferbench_operator.manifests.pod_parts import GRACE_S
from support.suite_cluster import ABSENT_GPU, CELL_S, STARTUP_S, TEMPLATE
from support.suites import GPUS, axis

TWO, FOUR = ([axis("seed", "seed", *range(count))] for count in (2, 4))
OTHER_TEMPLATE = TEMPLATE | {"model": {"name": "other"}}


def hours(cells):
    return {"gpuHours": cells * CELL_S / 3600}


def reasons(suite):
    return [cell.reason for cell in suite.status.cells]


def assert_all_is_counted(suite):
    assert suite.status.run.spend.gpu_seconds == pytest.approx(suite.spent(), rel=0.02)


async def test_spend_is_added_up_with_no_budget(suite):
    suite.edit(matrix=[GPUS])
    spend = (await suite.run_until()).run.spend
    expected = (suite.spent(), 3 * STARTUP_S, suite.spent() * 2 / 3600)
    assert (spend.gpu_seconds, spend.startup_seconds, spend.cost) == pytest.approx(expected, rel=0.02)
    assert not any("budget" in cell["spec"] for cell in suite.cells.values())


@pytest.mark.parametrize(("parallelism", "unit"), [(1, "gpuHours"), (3, "gpuHours"), (3, "cost")])
async def test_a_suite_ends_with_what_it_has_and_goes_on_with_more(suite, parallelism, unit):
    limit = hours(2.5)["gpuHours"] * (2 if unit == "cost" else 1)
    suite.edit(matrix=FOUR, budget={unit: limit}, parallelism=parallelism)
    status = await suite.run_until()
    assert (reasons(suite), len(suite.lives)) == (["Succeeded"] * 2 + ["BudgetSpent"] * 2, 2)
    assert status.holds("Ready") and "Simulated 2 of 4 cells. The budget of 0." in status.message
    assert "did not cover seed=2; seed=3." in status.message
    versions = {name: cell["metadata"]["resourceVersion"] for name, cell in suite.cells.items()}
    suite.edit(budget={unit: 1})
    status = await suite.run_until()
    assert (reasons(suite), len(suite.lives), status.history) == (["Succeeded"] * 4, 4, [])
    assert all(suite.cells[name]["metadata"]["resourceVersion"] == version for name, version in versions.items())
    assert_all_is_counted(suite)


@pytest.mark.parametrize("later", [hours(7), None])
async def test_a_cell_that_was_cut_short_goes_on(suite, later):
    suite.edit(matrix=TWO, budget=hours(0.9))
    await suite.run_until()
    assert (reasons(suite), len(suite.lives)) == (["BudgetSpent"] * 2, 1)
    suite.edit(budget=later)
    await suite.run_until()
    assert (reasons(suite), len(suite.lives)) == (["Succeeded"] * 2, 3)
    assert_all_is_counted(suite)


async def test_cells_that_grow_keep_the_budget_and_one_that_it_cuts_short_goes_on_at_its_new_size(suite):
    suite.saturates = lambda given: given.point.concurrency > given.pods
    suite.edit(matrix=TWO, budget=hours(2.5))
    await suite.run_until()
    assert reasons(suite) == ["Succeeded", "BudgetSpent"] and suite.spent() <= 2.5 * CELL_S
    suite.edit(budget=hours(9))
    await suite.run_until()
    runs = [cell["status"]["run"] for cell in suite.cells.values()]
    assert [(run["attempt"], run["growth"]["pods"], run["growth"]["retries"]) for run in runs] == [(1, 2, 1), (2, 2, 1)]
    assert "ClientSaturated" not in str(suite.cells) and reasons(suite) == ["Succeeded"] * 2
    assert_all_is_counted(suite)


async def test_a_cheaper_cell_is_measured_after_one_that_does_not_fit(suite):
    suite.edit(matrix=[axis("gpus", "gpu.count", 8, 1)], budget=hours(2))
    await suite.run_until()
    assert (reasons(suite), len(suite.lives)) == (["BudgetSpent", "Succeeded"], 1)


async def test_a_cells_own_budget_holds_too(suite):
    suite.edit(matrix=[GPUS], template=TEMPLATE | {"budget": {"cost": 0.1}}, budget=hours(10))
    await suite.run_until(check=lambda: suite.at_stake() <= 2 * 180 or pytest.fail("a deadline is too late"))
    assert (reasons(suite), len(suite.lives)) == (["Succeeded", "BudgetSpent"], 2)


async def test_cells_take_turns_if_a_slow_start_could_cut_them_all_short(suite):
    suite.startup_s = 250
    suite.edit(matrix=FOUR, budget=hours(6), parallelism=3)
    await suite.run_until()
    assert (reasons(suite), len(suite.lives)) == (["Succeeded"] * 2 + ["BudgetSpent"] * 2, 2)


async def test_cells_that_run_side_by_side_get_time_and_not_gpu_hours_in_equal_shares(suite):
    suite.edit(matrix=[axis("gpus", "gpu.count", 1, 8)], budget=hours(40), parallelism=2)
    await suite.run_until(lambda: suite.lives)
    assert [life.pod["spec"]["activeDeadlineSeconds"] for life in suite.holding] == [40 * CELL_S // 9 - 2] * 2


async def test_a_cell_that_waits_for_a_node_does_not_hold_up_other_hardware(suite):
    suite.edit(matrix=[axis("gpu", "gpu.model", ABSENT_GPU, "A30"), *TWO], budget=hours(12))
    await suite.run_until(lambda: suite.status.counts.ready == 2)
    assert reasons(suite) == ["Unschedulable", "AwaitingTurn", "Succeeded", "Succeeded"]


async def test_deleting_a_cell_gives_no_money_back_and_a_new_run_id_does(suite):
    suite.edit(matrix=TWO, budget=hours(1.2))
    await suite.run_until()
    for cell in suite.cells.values():
        suite.remove(cell)
    assert (await suite.run_until()).run.spend.other_seconds == pytest.approx(CELL_S, rel=0.02)
    assert len(suite.lives) == 1
    suite.edit(runId=2)
    assert (await suite.run_until()).run.spend.gpu_seconds == pytest.approx(CELL_S, rel=0.02)
    assert len(suite.lives) == 2


async def test_a_new_template_for_a_finished_suite_has_a_new_budget(suite):
    suite.edit(matrix=TWO, budget=hours(1.2))
    await suite.run_until()
    suite.edit(template=OTHER_TEMPLATE)
    assert ((await suite.run_until()).counts.ready, len(suite.lives)) == (1, 2)


@pytest.mark.parametrize("before", [hours(20), None])
async def test_the_operator_ends_the_running_cells_at_a_budget_that_is_lowered_or_added(suite, before):
    suite.edit(matrix=FOUR, budget=before, parallelism=2)
    await suite.run_until(lambda: len(suite.lives) == 2)
    suite.edit(budget=hours(1.5))
    await suite.run_until()
    assert suite.spent() <= 1.5 * CELL_S + 2 * GRACE_S
    assert (reasons(suite), len(suite.lives)) == (["BudgetSpent"] * 4, 2)


@pytest.mark.parametrize("before", [hours(20), None])
async def test_time_that_a_pods_deadline_could_still_use_is_not_handed_out_again(suite, before):
    suite.edit(matrix=TWO, budget=before)
    await suite.run_until(lambda: suite.lives)
    for change in ({"budget": hours(3)}, {"budget": hours(20), "parallelism": 2}):
        suite.edit(**change)
        await suite.settle()
    assert len(suite.cells) == 1
    await suite.run_until()
    assert (reasons(suite), len(suite.lives)) == (["Succeeded"] * 2, 2)


async def test_a_higher_price_makes_a_pods_deadline_dearer_too(suite):
    suite.edit(matrix=TWO, budget={"cost": 1})
    await suite.run_until(lambda: suite.lives)
    suite.edit(template=TEMPLATE | {"cost": {"perGpuHour": 8}}, budget={"cost": 4}, parallelism=2)
    await suite.settle()
    assert suite.at_stake() * 8 / 3600 <= 4


async def test_a_cell_waits_for_what_the_one_before_gives_back_so_that_it_is_not_cut_short(suite):
    suite.edit(matrix=[GPUS], budget=hours(8))
    await suite.run_until(lambda: len(suite.lives) == 2)
    assert suite.at_stake() == pytest.approx(8 * CELL_S, abs=10)


async def test_tuning_confirms_its_winner_within_the_budget_through_failing_calls(suite):
    slots = axis("slots", "engine.maxSequences", *range(8, 40, 4))
    suite.edit(matrix=[slots], tune={"objective": "throughput"}, budget=hours(10.5), parallelism=2)
    suite.fault_rate = 0.005
    await suite.run_until()
    suite.fault_rate = 0
    status = await suite.run_until()
    assert (status.best.confirmed, len(suite.lives)) == (True, len(status.cells))
    assert "The budget leaves room for no more." in status.message and suite.spent() <= 10.5 * CELL_S


async def test_a_budget_that_is_lowered_by_mistake_and_restored_costs_no_engine(suite):
    suite.edit(matrix=[axis("seed", "seed", 1)], budget=hours(2))
    await suite.run_until(lambda: suite.lives)
    for budget in (hours(0.6), hours(2)):
        suite.edit(budget=budget)
        await suite.settle()
    await suite.run_until()
    assert (reasons(suite), len(suite.lives)) == (["Succeeded"], 1)


async def test_more_budget_goes_to_new_cells_as_a_running_pod_cannot_use_it(suite):
    suite.edit(matrix=TWO, budget=hours(2))
    await suite.run_until(lambda: suite.lives)
    for change in ({"budget": hours(20)}, {"parallelism": 2}):
        suite.edit(**change)
        await suite.settle()
    assert len(suite.holding) == 2


async def test_an_allowance_comes_back_only_when_the_pods_are_gone(suite):
    suite.edit(matrix=TWO, budget=hours(10))
    await suite.run_until(lambda: suite.status.counts.ready)
    assert len(suite.holding) == len(suite.cells) == 1


async def test_a_cell_that_is_outdated_before_its_suite_has_seen_it_still_counts(suite):
    suite.edit(matrix=TWO, budget=hours(3))
    await suite.pass_over_suite()
    while not suite.lives:
        await suite.pass_over_cells()
    suite.go_without_operator(10_000)
    suite.edit(template=OTHER_TEMPLATE)
    await suite.run_until()
    assert suite.spent() == pytest.approx(3 * CELL_S, abs=GRACE_S)
    assert_all_is_counted(suite)


async def test_a_finished_suite_and_its_cells_are_not_written_again(suite):
    suite.edit(matrix=TWO, budget=hours(1.9), parallelism=2)
    await suite.run_until()
    before = str(suite.objects)
    suite.go_without_operator(3600)
    await suite.settle()
    assert str(suite.objects) == before


async def test_an_upgrade_starts_no_run_edits_no_cell_and_gives_no_spend_that_lacks_a_cell(suite):
    suite.edit(matrix=TWO)
    await suite.run_until(lambda: suite.lives)
    [cell] = suite.cells.values()
    del suite.resource["status"]["ledger"], cell["status"]["run"]["meter"], cell["status"]["run"]["spend"]
    suite.restart_operator()
    status = await suite.run_until()
    assert (reasons(suite), len(suite.lives), cell["metadata"]["generation"]) == (["Succeeded"] * 2, 2, 1)
    assert (status.history, status.run.spend) == ([], None)


@pytest.mark.parametrize("seed", range(4))
async def test_no_order_of_kills_edits_deletions_and_absences_passes_the_budget(suite, seed):
    chance, most = suite.chance, [6, 24][seed // 2 % 2]
    chance.seed(seed)
    suite.edit(matrix=[*TWO, GPUS], budget=hours(most), parallelism=seed % 2 * 2 + 1)

    def check():
        assert suite.at_stake() <= most * CELL_S + 1e-3, "the deadlines allow more than the budget ever did"

    upsets = [
        lambda: suite.go_without_operator(chance.choice([10, 100, 10_000])),
        lambda: suite.cells and suite.remove(chance.choice(list(suite.cells.values()))),
        lambda: suite.holding and suite.remove(chance.choice(suite.holding).pod),
        lambda: suite.edit(suspend=chance.random() < 0.4),
        lambda: suite.edit(parallelism=chance.choice([1, 3])),
        lambda: suite.edit(budget=hours(chance.choice([most / 3, most]))),
        lambda: suite.edit(matrix=[axis("seed", "seed", *chance.sample(range(3), 2)), GPUS]),
        lambda: suite.edit(template=chance.choice([TEMPLATE, OTHER_TEMPLATE])),
        lambda: suite.edit(template=suite.resource["spec"]["template"] | {"cost": {"perGpuHour": chance.random()}}),
    ]
    for _ in range(12):
        suite.fault_rate = 0.03
        for _ in range(8):
            await suite.pass_over_suite()
            await suite.pass_over_cells()
            check()
        suite.fault_rate = 0
        await suite.pass_over_suite()  # No cell gets a GPU, and is deleted, before its suite has seen it once.
        if suite.status.holds("Finished"):  # An edit could now start another run, which has its own budget.
            break
        suite.advance(chance.uniform(0, 30))
        for upset in chance.sample(upsets, 2):
            upset()
    suite.edit(suspend=False, budget=hours(most))
    spend = (await suite.run_until(check=check)).run.spend
    assert suite.spent() <= most * CELL_S + 3 * 2 * GRACE_S
    assert spend.gpu_seconds >= suite.spent() - len(suite.lives)
