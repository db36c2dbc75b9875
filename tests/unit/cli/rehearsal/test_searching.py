"""A rehearsal probes and cuts points short as the real load generator does."""

import pytest

from support.rehearsals import ROUND, rehearse
from support.specs import scenario


def test_probes_are_short_a_hopeless_one_stops_and_the_answer_is_a_full_point(tmp_path):
    """Two sequences of 0.1 s each serve 20 requests a second."""
    spec = ROUND | {"engine": ROUND["engine"] | {"maxSequences": 2}, "slo": {"ttft": "100ms"}}
    load = scenario(output_tokens=10, search={"start": 100}, arrivals="constant", duration="20s")
    status = rehearse(tmp_path, spec, load)
    (found,) = status["searches"]
    first, *others = found["probes"]
    assert (first["sloMet"], first["seconds"] < 1) == (False, True)
    assert all(2 <= each["seconds"] <= 10 for each in others if each.get("sloMet"))
    (answer,) = [each for each in status["results"] if each.get("searchAnswer")]
    assert 19 <= answer["rate"] <= 20.2 and answer["seconds"] == 20 * answer["repeats"]


def test_only_a_default_warmup_is_shortened_and_the_spend_shows_it(tmp_path_factory):
    engine = ROUND["engine"] | {"maxSequences": 2}
    search = {"over": "concurrency", "start": 2, "max": 4}
    spends = [
        rehearse(
            tmp_path_factory.mktemp("run"),
            ROUND | {"engine": engine, "gpu": {"count": 1}, "slo": {"ttft": "50ms"}},
            scenario(output_tokens=10, search=search, duration="20s", **written),
        )["run"]["spend"]
        for written in ({}, {"warmup": "5s"})
    ]
    saved_s = spends[1]["warmupSeconds"] - spends[0]["warmupSeconds"]
    assert saved_s >= 3 and spends[1]["gpuSeconds"] - spends[0]["gpuSeconds"] == pytest.approx(saved_s, abs=1)


@pytest.mark.parametrize(("least_rate", "outcome"), [(60, "GaveUp"), (18, "Found")])
def test_a_search_over_concurrency_gives_up_by_what_it_serves_and_not_by_its_clients(tmp_path, least_rate, outcome):
    """The limit is two clients, which get 20 requests a second."""
    spec = ROUND | {"engine": ROUND["engine"] | {"maxSequences": 2}, "slo": {"ttft": "50ms"}}
    search = {"over": "concurrency", "start": 32, "giveUpBelowRate": least_rate}
    (found,) = rehearse(tmp_path, spec, scenario(output_tokens=10, search=search, duration="20s"))["searches"]
    assert (found["outcome"], found.get("load")) == (outcome, 2 if outcome == "Found" else None)
    assert ("search.giveUpBelowRate, which was 60" in found["message"]) == (outcome == "GaveUp")
