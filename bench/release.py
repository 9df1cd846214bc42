"""This code beside an earlier commit, in turns, on the same hosts and with the same libraries."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from bench.measure import medians, timed
from bench.playbook import WORKLOAD
from tests.lab import Lab
from tests.lab.furnished import stage_sample

RELEASE = "f4046b9"
REPOSITORY = Path(__file__).parents[1]


def compare(commits, runs):
    with tempfile.TemporaryDirectory(prefix="fleet-bench-") as top:
        trees = {commit: _unpack(commit, Path(top, commit)) for commit in [*commits, "HEAD"]}
        with Lab() as lab:
            lab.fleet("up", stage_sample(lab, "a3-2node"))
            _side_by_side("status", trees, ["status"], runs * 10)
            lab.fleet("down")
        with Lab() as lab:
            _, addresses = lab.crowd(16)
            inventory = lab.inventory("hosts", hosts={f"h{n}": {"address": at} for n, at in enumerate(addresses)})
            _side_by_side("the playbook on 16 hosts", trees, ["run", WORKLOAD / "play.yaml", "-i", inventory], runs * 5)


def _unpack(commit, folder):
    folder.mkdir()
    archive = subprocess.check_output(["git", "archive", commit], cwd=REPOSITORY)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    return folder


def _side_by_side(title, trees, words, runs):
    """`python -m fleet` takes the package from its working folder."""
    argv = [sys.executable, "-m", "fleet", *map(os.fspath, words)]
    commands = {commit: lambda tree=tree: timed(argv, cwd=tree)[0] for commit, tree in trees.items()}
    for command in commands.values():  # an untimed run writes the byte code, and the playbook's files
        command()
    print(f"{title}:\n")
    found = medians(commands, runs)
    for commit in list(trees)[:-1]:
        print(f"HEAD takes {found['HEAD'].seconds / found[commit].seconds:.2f} times as long as {commit}")
    print()
