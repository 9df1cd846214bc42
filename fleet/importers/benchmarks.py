"""A recipe's `benchmarks`, which AISBench runs, as workloads."""

from __future__ import annotations

import re

from fleet.errors import BadInput
from fleet.importers.model import Note
from fleet.importers.tables import Table
from fleet.inventory import Workload, workload_with
from fleet.inventory.values import typed

_UNITS = {"": 1, "k": 2**10, "m": 2**20}


def read_benchmarks(benchmarks: Table, notes: list[Note]) -> dict[str, dict[str, object]]:
    """Adds a note for each case, since none is carried whole."""
    if not isinstance(benchmarks.value, dict | None):
        notes.append(benchmarks.note("it is not a map of cases"))
        return {}
    workloads = {}
    for name in benchmarks.data():
        case = benchmarks[name]
        try:
            workload = _workload(case)
            workload_with(Workload(), workload)
        except BadInput as error:  # the servers can still be imported
            notes.append(case.note(error.message.rpartition(": ")[2]))
            continue
        workloads[re.sub(r"[^A-Za-z0-9_.-]+", "-", str(name)).strip("-_.")[:63] or "workload"] = workload
        reason = (
            "fleet makes prompts of the length in the data set's name, and runs for a time. The baseline is left out"
        )
        notes.append(Note(case.place, "changed", case.name, reason))
    return workloads


def _workload(case: Table) -> dict[str, object]:
    if case["case_type"].text("") != "performance":
        raise BadInput("it is not a performance case, and fleet does not score accuracy")
    data_set = case["dataset_path"].text("")
    length = re.search(r"(?i)[-_]in(\d+)([km]?)(?![a-z0-9])", data_set)
    if length is None:
        raise BadInput("the name of its data set does not give the prompts' length")
    workload: dict[str, object] = {
        "input_len": int(length[1]) * _UNITS[length[2].lower()],
        "output_len": typed(case["max_out_len"].value),
        "concurrency": typed(case["batch_size"].value),
        "rate": typed(case["request_rate"].value),  # 0 means no limit
    }
    if shared := re.search(r"(?i)prefix(\d+)", data_set):
        workload["prefix"] = int(shared[1]) / 100
    return {key: value for key, value in workload.items() if value}
