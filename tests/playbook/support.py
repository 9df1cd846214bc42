import textwrap

from fleet.playbook.hosts import Hosts
from fleet.playbook.loader import load_playbook
from fleet.playbook.runner import RunOptions, run_plays
from fleet.ssh import Pool
from fleet.tasks.builtin import TASKS


def write(folder, text, name="play.yaml"):
    (folder / name).write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
    return folder / name


def play(folder, *tasks):
    return write(folder, "- hosts: all\n  gather_facts: false\n  tasks:\n" + "".join(f"  - {task}\n" for task in tasks))


def run(folder, tasks, *, names=("a",), more=None, play="", **options):
    """Runs tasks on hosts that are all the controller itself. Returns the recap and the events."""
    body = textwrap.indent(textwrap.dedent(tasks), "  ")
    path = write(folder, f"- hosts: all\n  gather_facts: false\n  {play}\n  tasks:\n{body}")
    hosts, events = Hosts({name: {} for name in names}, {"all": list(names)}, {}), []
    recap = run_plays(
        load_playbook(path, {**TASKS, **(more or {})}), hosts, Pool({}), RunOptions(**options), events.append
    ).recap
    return recap, events


def texts(events):
    return [event.text for event in events if event.kind == "result"]
