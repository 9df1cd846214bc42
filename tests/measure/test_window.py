"""The arithmetic of a point, and the search for the highest load."""

import random

import pytest

from fleet.inventory import Slo
from fleet.measure.search import Search, best_of, points_of
from fleet.measure.statistics import requests_to_show, wilson
from fleet.measure.validity import request_problems
from fleet.measure.window import Level, Window, point_of
from tests.measure.support import point, result

SLO = Slo(ttft="200ms", tpot="20ms")


def test_the_interval_is_wilsons():
    assert wilson(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)  # the example in Newcombe (1998)
    assert (requests_to_show(0.9), requests_to_show(0.99)) == (35, 381)
    assert wilson(34, 34)[0] < 0.9 <= wilson(35, 35)[0]


def test_a_steady_client_gives_its_own_figures_wherever_the_window_cuts():
    results = [result(0.2 * n) for n in range(100)]  # 11 tokens in each 0.2 s
    found = point_of(Window(Level(1), 1.03, 11.03), results, SLO)
    assert (found.output_tokens_per_s, found.requests_per_s, found.requests) == (55, 5, 50)
    assert (found.ttft_ms["p99"], found.tpot_ms["p50"], found.meets_slo) == (100, 10, True)
    assert found.noise == {"output_tokens_per_s": 0, "ttft_ms": 0, "tpot_ms": 0}


def test_the_warm_up_is_left_out_and_so_is_what_queued_behind_it():
    results = [result(0, ttft=5, purpose="warm-up"), result(1, ttft=4.5), *(result(6 + n) for n in range(4))]
    found = point_of(Window(Level(2), 5.1, 10), results, None)
    assert (found.requests, found.ttft_ms["p99"]) == (4, 100)


def test_a_failed_request_gives_no_tokens_and_misses_the_slo():
    results = [result(n) for n in range(5)] + [result(n, problem="HTTP 429", shed=True) for n in range(5)]
    found = point_of(Window(Level(2), 0, 5), results, SLO)
    assert (found.output_tokens_per_s, found.failed, found.attainment) == (11, 5, 0.5)
    assert request_problems(results) == []
    assert "1 of 11 requests failed" in request_problems([*results, result(0, problem="the stream was empty")])[0]


def test_a_canary_that_is_wrong_under_load_is_a_problem():
    results = [result(0, purpose="canary"), result(0, purpose="canary", wrong_answer="")]
    assert request_problems(results)[0].startswith("1 of 2 canary prompts")


def test_an_open_loop_counts_the_requests_that_are_still_queued_when_the_window_closes():
    results = [result(n, ttft=n) for n in range(1, 11)]
    assert point_of(Window(Level(None, 1), 0, 10), results, None).ttft_ms["p50"] == 5500


@pytest.mark.parametrize(
    ("met", "missed", "decides", "enough"),
    [(34, 0, True, False), (35, 0, True, True), (5, 5, True, True), (10, 0, False, True), (158, 17, True, True)],
)
def test_a_load_runs_until_the_slo_is_shown_or_ruled_out(met, missed, decides, enough):
    results = [result(1)] * met + [result(1, ttft=1)] * missed
    assert Window(Level(2, decides=decides), 0, 10).has_enough(results, 5, SLO) == enough


def searched(search, attainment, speed=lambda load: 10.0 * load):
    measured = []
    while level := search.next_level(measured):
        share = attainment(level)
        shown = level.decides and share > 0.9
        measured.append((level, point(level.concurrency, speed(level.concurrency), attainment=share, meets_slo=shown)))
        assert len(measured) < 40
    return measured


@pytest.mark.parametrize("limit", [0, 1, 7, 8, 9, 100, 8192, *random.Random(1).sample(range(2, 3000), 10)])
def test_the_search_ends_within_five_percent_and_is_sure_only_of_its_answer(limit):
    measured = searched(Search(SLO), lambda level: float(level.concurrency <= limit))
    best = best_of(points_of(measured), SLO)
    assert 0.95 * limit <= (best.concurrency if best else 0) <= limit
    assert sum(level.decides for level, _ in measured) == bool(limit)


def test_a_load_that_was_only_lucky_is_not_the_answer():
    measured = searched(Search(SLO), lambda level: float(level.concurrency <= (20 if level.decides else 32)))
    assert best_of(points_of(measured), SLO).concurrency in (19, 20)


def test_without_a_limit_for_ttft_the_search_does_not_pile_up_a_queue():
    measured = searched(Search(Slo(tpot="50ms")), lambda _: 1, speed=lambda load: min(load, 32))
    assert [level.concurrency for level, _ in measured] == [8, 16, 32, 64, 64]


def test_a_search_for_capacity_ends_where_throughput_stops_growing():
    measured = searched(Search(None, for_capacity=True), lambda _: 1, speed=lambda load: min(load, 32))
    assert [level.concurrency for level, _ in measured] == [8, 16, 32, 64]
