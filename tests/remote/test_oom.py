"""Whose process the kernel killed. The kernel's log is composed after mm/oom_kill.c of Linux 4.19 and 5.10."""

import os
import time

from fleet.remote.logs import oom
from tests.remote.test_attempts import root, seen, start  # noqa: F401

OURS, THEIRS = "a" * 64, "b" * 64


def killed(pid):
    return f"Out of memory: Killed process {pid} (VLLM::Worker) total-vm:9kB, anon-rss:8kB, file-rss:0kB"


def in_container(container, pid):
    summary = f"oom-kill:constraint=CONSTRAINT_NONE,cpuset={OURS},global_oom,task_memcg=/docker/{container}"
    return [(100, f"{summary},task=python,pid={pid},uid=0"), (100, killed(pid))]


def test_only_a_process_that_was_ours_at_the_time_counts():
    old_style = "Killed process 7 (python) total-vm:9kB, anon-rss:8kB"
    assert oom.first_kill([(99, killed(77)), (100, old_style)], {"7": None}, []) == old_style
    assert oom.first_kill([(100, killed(7))], {"7": 101}, []) == killed(7)
    assert oom.first_kill([(9000, killed(7))], {"7": 101}, []) == ""


def test_the_victims_container_counts_and_not_the_one_that_asked_for_memory():
    assert oom.first_kill(in_container(THEIRS, 8), {}, [OURS]) == ""
    assert oom.first_kill(in_container(THEIRS, 8) + in_container(OURS, 9), {}, [OURS]) == killed(9)


def test_the_kernels_log_is_searched_for_the_noted_pids_within_the_attempts_life(tmp_path, monkeypatch):
    monkeypatch.setattr(oom, "_FIRST_PID_NAMESPACE", os.readlink("/proc/self/ns/pid"))
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    start("exec sleep 60")
    for _ in oom.note_processes("one", "a.0.0"):
        if pid := seen()["pid"]:
            break

    def found(script):
        (tmp_path / "dmesg").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "dmesg").chmod(0o755)
        return oom.kill_line("one", "a.0.0")

    def logged(victim, seconds=0):
        return f"echo '[{time.clock_gettime(time.CLOCK_MONOTONIC_RAW) + seconds:12.6f}] {killed(victim)}'"

    assert found(logged(pid)) == killed(pid)
    assert found(logged(os.getpid())) == ""
    assert found(logged(pid, seconds=3600)) == ""
    assert found("echo 'dmesg: read kernel buffer failed: Operation not permitted' >&2; exit 1") == ""
    monkeypatch.setattr(oom, "_FIRST_PID_NAMESPACE", "another")
    assert found(logged(pid)) == ""
