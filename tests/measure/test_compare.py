"""Stored runs, and what `compare` says of two."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

import fleet
from fleet.measure import answers, runs
from fleet.measure.comparison import compare
from fleet.measure.report import write_report
from tests.measure.support import cli, point, run

STORED = Path(__file__).with_name("run-format-1.json")


def said(shift=0.0, tokens="ab"):
    """Two prompts, each answered with these tokens."""
    return [[{token: -0.5 + shift, "a" if token == "b" else "b": -0.6} for token in tokens]] * 2


@pytest.mark.parametrize(
    ("speed", "noise", "verdict"),
    [
        (110, 1, "better"),
        (90, 1, "worse"),
        (110, 8, "within noise"),
        (101, 0.01, "within noise"),
        (200, None, "too few requests"),
    ],
)
def test_a_change_of_speed_is_held_against_the_noise(speed, noise, verdict):
    found = compare(run(points=[point(noise=noise)]), run("2", [point(speed=speed, noise=noise)]))
    assert (found.speed[0].figure, found.speed[0].verdict) == ("output_tokens_per_s", verdict)


@pytest.mark.parametrize(
    "other", [{"problems": ["cut"]}, {"simulated": True}, {"part": "decode"}, {"points": [point(concurrency=9)]}]
)
def test_runs_that_are_not_alike_get_no_verdict_on_speed(other):
    found = compare(run(), run("2", **other))
    assert not found.speed and "not compared" in found.warnings[-1]


@pytest.mark.parametrize(
    ("before", "after", "moved"),
    [
        ([said(), said()], [said(), said()], False),
        ([said(), said(0.02)], [said(0.04), said(0.02)], False),
        ([said(), said()], [said(0.04), said(0.04)], True),
        ([said(), said()], [said(tokens="ax"), said(tokens="ax")], True),
        ([said(), said()], [said(0.3), said(-0.3)], True),  # unsteady, which is no excuse
        ([said(), said(0.05)], [said(tokens="ba"), said(0.05, "ba")], False),  # a near tie fell the other way
        ([said(), said()], [said(), said(tokens="xy")], True),  # right alone, and garbage in a batch
        ([said(), said()], [], None),
    ],
)
def test_answers_move_only_by_more_than_they_differ_from_themselves(before, after, moved):
    assert compare(run(answers=before), run("2", answers=after)).answers_moved is moved


def test_the_prompts_of_stored_answers_never_change():
    assert hashlib.sha256("\n".join(answers.PROMPTS).encode()).hexdigest()[:16] == "9ba0534a71b64fd9"


def test_format_1_opens_and_damage_or_a_newer_format_gets_one_message():
    runs.folder().mkdir(parents=True)
    shutil.copy(STORED, runs.folder() / "1.json")
    (stored,) = fleet.runs()
    assert stored.best == stored.points[0] and stored.settings["decode instances"] == "1"
    assert fleet.compare(1, "1").answers_moved is False
    (runs.folder() / "2.json").write_text("{")
    assert runs.save(stored).run == "3"
    assert [one["run"] for one in cli("compare", "--json")["runs"]] == ["1", "3"]
    assert "2.json is damaged" in cli("compare", 1, 2, expect=1)
    assert "The stored runs are 1-3" in cli("compare", 1, "../x", expect=2)
    (runs.folder() / "2.json").write_text(json.dumps({"format": 2}))
    assert "upgrade fleet" in cli("compare", 1, 2, expect=1)


def test_a_report_keeps_text_as_text_and_shows_no_figure_of_an_invalid_run(tmp_path):
    hostile = "<script>中文</script>"
    write_report(tmp_path / "r.html", run(settings={hostile: hostile}, warnings=[hostile], points=[point(speed=4321)]))
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "<script" not in page and "http" not in page and "中文" in page and "4,321" in page
    write_report(tmp_path / "r.html", run(problems=["cut"], best=None, points=[point(speed=4321)]))
    assert "4,321" not in (tmp_path / "r.html").read_text(encoding="utf-8")
