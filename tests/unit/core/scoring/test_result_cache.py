from inferbench_core.scoring.point_results import score
from inferbench_core.scoring.result_cache import ResultCache
from inferbench_core.status.benchmark_status import Environment
from support import pipeline
from support.long_points import busy_point
from support.specs import scenario


def make_spec(ttft):
    return pipeline.spec(scenarios=[scenario(concurrency=[1, 2], duration="9s")], slo={"ttft": ttft}, repeats=2)


def test_a_point_is_scored_again_only_if_one_of_its_inputs_has_changed():
    cache, first, second, other = ResultCache(), *(busy_point(load, 50, 9, seed) for seed, load in enumerate((1, 2, 1)))
    repeat = other.replace(point=other.point.replace(repeat=2))

    def score_first_point(measurements, ttft="1s"):
        results = score(make_spec(ttft), measurements, Environment(), cache)
        assert results == score(make_spec(ttft), measurements, Environment())
        return results[0]

    known = score_first_point([first])
    assert score_first_point([first, second]) is known
    assert score_first_point([first, second, repeat]).repeats == 2
    assert score_first_point([other]) != known
    assert score_first_point([other], ttft="60ms").goodput.attainment < 1
