"""Links that go silent. The limits are the real ones, so all cases share one wait."""

import time
from contextlib import ExitStack

import pytest

from fleet.errors import Unreachable
from fleet.ssh import Pool
from fleet.ssh.bootstrap import NESTED_ARGUMENTS, Bootstrap
from tests.lab import wait_for
from tests.ssh import sample
from tests.ssh.support import STUBBORN, target


@pytest.mark.slow
def test_silence_is_noticed_at_both_ends_and_idleness_is_not_silence(lab, monkeypatch):
    cut, frozen, gate, healthy, behind, starting = lab.add_all(6)
    targets = {
        "waiting": target(cut),
        "sending": target(cut),
        "nested": target(cut),
        "dialling": target(cut),
        "frozen waiting": target(frozen),
        "frozen sending": target(frozen),
        "frozen nested": target(frozen),
        "frozen dialling": target(frozen),
        "bastion sending": target(behind, jump=f"root@{gate.address}"),
        "bastion nested": target(behind, jump=f"root@{gate.address}"),
    }
    targets["frozen starting"] = target(starting)
    start_helper = Bootstrap.__init__

    def freeze_first(self, host, *rest):
        if host == "frozen starting":
            starting.freeze()
        start_helper(self, host, *rest)

    monkeypatch.setattr(Bootstrap, "__init__", freeze_first)
    with Pool({**targets, "idle": target(healthy)}) as pool, ExitStack() as stack:
        links = pool.all([name for name in pool.targets if not name.endswith(("dialling", "starting"))], pool.link)
        python = ["python3", *NESTED_ARGUMENTS]
        nested = {name: stack.enter_context(links[name].nested(python, b"")) for name in links if "nested" in name}
        links["waiting"].call(sample.lock, path="/tmp/lock")
        job, unread = links["waiting"].lines(STUBBORN), links["idle"].stream(sample.flood)
        assert next(job)
        cut.cut()
        frozen.freeze()
        gate.freeze()
        start = time.monotonic()

        def seconds_to_notice(name):
            with pytest.raises(Unreachable):
                if name in nested:
                    nested[name].call(sample.echo, data=bytes(30_000_000))
                else:
                    pool.link(name).call(sample.echo, data=bytes(30_000_000 if "sending" in name else 1))
            return time.monotonic() - start

        seconds = pool.all(targets, seconds_to_notice)
        assert max(seconds.values()) < 45, seconds  # 30 s, and room for a busy machine
        assert seconds["dialling"] < 15

        wait_for(lambda: not cut.processes("python3") and not cut.processes("sleep 987"), "the helpers to give up")
        assert cut.run("flock -n /tmp/lock true", check=False).returncode == 0
        assert links["idle"].run(["true"]).rc == 0 and next(unread)

        cut.mend()
        gate.thaw()
        assert pool.reconnect("waiting").run(["true"]).rc == 0
        assert pool.reconnect("bastion sending").run(["true"]).rc == 0
