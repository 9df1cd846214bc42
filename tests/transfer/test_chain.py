"""Who pulls from whom, against a model of links."""

import pytest

from fleet.transfer.bar import Bar
from fleet.transfer.chain import MAX_FAILURES, MAX_TRIES, Chain, Member

MB = 2**20


def chain_of(count, total=20_000 * MB):
    chain = Chain(0)
    for number in range(count):
        chain.add(Member(f"h{number}", total))
    return chain, chain.members


def run(chain, seconds, source=100, up=None, down=None):
    """Each uplink is shared equally by those that pull from it. The speeds are in MB/s, and 100 unless given."""
    for tick in range(seconds * 10):
        for member in chain.members:
            supplier = member.supplier
            sharing = sum(other.supplier is supplier and not other.is_whole for other in chain.members)
            uplink = (up or {}).get(supplier.key, 100) if supplier else source
            rate = min(uplink / max(sharing, 1), (down or {}).get(member.key, 100))
            member.done = max(
                member.done, min(member.done + rate * MB / 10, (supplier or member).done if supplier else member.total)
            )
            member.is_whole = member.done >= member.total
        chain.review(tick / 10)
    return [round(member.done / MB / seconds) for member in chain.members]


def test_a_healthy_chain_stays_a_chain():
    chain, members = chain_of(8)
    assert min(run(chain, 100)) >= 95
    assert [member.supplier for member in members] == [None, *members[:-1]]


def test_a_short_transfer_never_leaves_the_source_twice():
    chain, members = chain_of(3, total=3000 * MB)
    run(chain, 40)
    assert not any(member.tried for member in members)


@pytest.mark.parametrize(
    "slow", [{"down": {"h2": 5}}, {"up": {"h2": 5}}, {"down": {"h0": 5}}, {"up": {"h0": 5}}, {"down": {"h0": 0}}]
)
def test_the_others_get_round_a_slow_host(slow):
    chain, _ = chain_of(6)
    rates = run(chain, 100, **slow)
    assert min(rates[3:]) >= 30, rates


def test_a_host_that_has_finished_is_worth_a_try_whatever_its_last_rate_was():
    chain, (first, slow, last) = chain_of(3, total=100 * MB)
    first.done = first.done_at_review = first.total  # it spent the last seconds waiting for its disk
    first.is_whole = True
    slow.done = last.done = 6 * MB
    chain.review(3)
    assert last.supplier is first


def test_a_try_that_a_pause_has_spoiled_is_made_again():
    chain, members = chain_of(3)
    first, slow, last = members
    for now in range(3, 60, 3):
        first.done += 300 * MB
        slow.done += 6 * MB
        is_paused = last.supplier is first and len(last.tried) == 1
        last.done += 0 if is_paused else 300 * MB if last.supplier is first else 6 * MB
        chain.review(now)
    assert (last.supplier, last.tried.count(first)) == (first, 2)


def test_a_host_that_is_slow_itself_stops_trying():
    chain, members = chain_of(4)
    run(chain, 100, down={"h3": 5})
    assert (members[3].supplier, len(members[3].tried)) == (members[2], MAX_TRIES)


def test_those_behind_a_dead_host_take_the_one_before_it():
    chain, (first, second, third, fourth) = chain_of(4)
    chain.drop(second)
    assert (third.supplier, fourth.supplier) == (first, third)
    chain.drop(first)
    assert third.supplier is None


def test_a_host_that_reaches_nobody_soon_takes_the_channel():
    chain, members = chain_of(16)
    for _ in range(MAX_FAILURES):
        chain.failed(members[-1], members[-1].supplier)
    assert members[-1].supplier is None
    assert members[-2].supplier is members[-3]


def test_a_bar_has_the_recent_rate_and_the_time_left():
    bar = Bar("weights", "h", 600 * 10**9, now=0)
    for second in range(1, 101):
        event = bar.moved(second * 10**8 if second <= 50 else 5 * 10**9 + (second - 50) * 10**9, second)
    assert (event.text, round(event.fraction, 2)) == ("55.0 GB of 600.0 GB, 1.0 GB/s, 9 min left", 0.09)
    assert bar.moved(56 * 10**9, 100.1) is None
