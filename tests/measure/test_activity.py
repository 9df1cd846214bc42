"""From the engines' metrics to the rank that lags, the bottleneck, and what `top` draws."""

import io
from dataclasses import replace

import pytest
from rich.console import Console

from fleet import RankLoad
from fleet.cli.top import Screen
from fleet.lifecycle.readings import readings_in
from fleet.measure import validity
from fleet.measure.activity import Activity, activities, bottleneck

SPEC = {"label": "decode", "role": "decode", "kind": "decode"}


def readings(page, now=0, spec=SPEC):
    return {reading.label: reading for reading in readings_in(page.encode(), spec, now)}


def vllm_page(tokens, seconds):
    lines = ['vllm:generation_tokens_created{engine="0"} 1.7e9']
    for engine in (0, 1):
        counts = {"generation_tokens_total": tokens, "num_requests_running": 3 + engine}
        counts |= {"inter_token_latency_seconds_sum": seconds, "inter_token_latency_seconds_count": tokens}
        lines += [f'vllm:{name}{{engine="{engine}",model_name="m"}} {count}' for name, count in counts.items()]
    return "\n".join(lines)


def test_each_rank_has_its_own_rates_and_a_restart_gives_none():
    before, after = readings(vllm_page(100, 10)), readings(vllm_page(300, 14), now=2)
    found = activities([before, after])
    assert [(one.label, one.running, one.tokens_per_s, one.tpot) for one in found] == [
        ("decode/0", 3, 100, 0.02),
        ("decode/1", 4, 100, 0.02),
    ]
    assert activities([after, readings(vllm_page(5, 1), now=4)])[0].tokens_per_s is None


def test_sglangs_workers_count_once_and_its_tokens_count_as_they_are_made():
    lines = ["sglang:generation_tokens_total 0"]
    for worker in range(4):
        labels = f'dp_rank="{worker // 2}",tp_rank="{worker}"'
        lines += [f"sglang:num_running_reqs{{{labels}}} 2", f"sglang:token_usage{{{labels}}} 0.{4 + worker // 2 * 2}"]
        lines += [f'sglang:realtime_tokens_total{{{labels},mode="{mode}"}} 5' for mode in ("decode", "prefill_cache")]
    values = readings("\n".join(lines))["decode"].values
    assert values == {"running": 4, "kv": 0.5, "output_tokens": 10, "prompt_tokens": 10}


def test_tpot_is_for_a_token_although_vllm_times_steps():
    def page(steps):
        counts = {"generation_tokens_total": 1 + 3 * steps, "time_to_first_token_seconds_count": 1}
        counts |= {"inter_token_latency_seconds_sum": 0.06 * steps, "inter_token_latency_seconds_count": steps}
        return readings("\n".join(f"vllm:{name} {count}" for name, count in counts.items()), now=steps)

    assert activities([page(0), page(10)])[0].tpot == pytest.approx(0.02)


def test_a_cache_hit_that_the_workload_does_not_ask_for_is_a_problem():
    def page(hits, queries):
        text = f"vllm:prefix_cache_hits_total {hits}\nvllm:prefix_cache_queries_total {queries}\n"
        return readings(text, spec={**SPEC, "kind": "prefill"})

    share = validity.cache_share(page(900, 1000), page(1400, 2000))
    assert "50% of the prompts' tokens came from the prefix cache" in validity.cache_problems(share, 0, 500)[0]
    assert not validity.cache_problems(share, 0.5, 500) and not validity.cache_problems(share, 0, 16)
    assert "not checked" in validity.cache_warnings(validity.cache_share({}, {}), 0)[0]


PREFILL = Activity("prefill", "prefill", "prefill", 0.3, 0, 0.3, 0.1, 0, 900, 0.2, None)
DECODE = Activity("decode/0", "decode", "decode", 20, 0, 1, 0.5, 0, 400, 0.3, 0.05)
PEER = replace(DECODE, label="decode/1")


@pytest.mark.parametrize(
    ("ranks", "where"),
    [
        ([], None),
        ([PREFILL, DECODE], "decode"),
        ([replace(PREFILL, waiting=5), DECODE], "prefill"),
        ([replace(PREFILL, busy=1), DECODE], "prefill"),
        ([replace(PREFILL, busy=1), replace(DECODE, waiting=9)], "decode"),
        ([replace(PREFILL, waiting=5), replace(DECODE, preemptions=2)], "decode"),
        ([PREFILL, DECODE, replace(PEER, tpot=0.06)], "decode"),
        ([PREFILL, DECODE, replace(PEER, tpot=0.1)], "decode/1"),
        ([PREFILL, DECODE, replace(PEER, waiting=12)], "decode/1"),
        ([PREFILL, DECODE, replace(PEER, tokens_per_s=0, tpot=None)], "decode/1"),
    ],
)
def test_the_bottleneck(ranks, where):
    assert bottleneck(ranks)[0] == where


@pytest.mark.parametrize("height", [None, 23])
def test_64_ranks_fit_80_columns_and_the_one_that_lags_stands_out(height):
    ranks = [
        RankLoad(f"decode.0.{n}", "decode", "a3-1", False, 256, 1200, 12345.6, 31000, 120, 1, 1, 1) for n in range(64)
    ]
    ranks[41] = replace(ranks[41], lags="a token takes it 300 ms")
    ranks.append(RankLoad("prefill", "prefill", "a3-0", False, problem="failed"))
    console = Console(file=io.StringIO(), width=80)
    console.print(Screen("kimi").draw(ranks, 80, height))
    lines = console.file.getvalue().splitlines()
    assert max(map(len, lines)) <= 80 and "…" not in "".join(lines)
    assert len(lines) == (7 if height else 69)
    assert [line.split()[1] for line in lines if line.startswith("!")] == ["decode.0.41", "prefill", "decode.0.41"]
    assert not height or lines[3] == "  " + "█" * 41 + "!" + "█" * 22
