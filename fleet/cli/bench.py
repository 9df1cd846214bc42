"""fleet bench: how fast the service is."""

from __future__ import annotations

from typing import Annotated

import typer

import fleet
from fleet.cli import measuring
from fleet.cli.common import Json, Name, Which, print_json
from fleet.cli.measuring import Concurrency, Dataset, InputLen, OutputLen, Prefix, Rate, Report, Seconds, Slo


def command(
    workload: Annotated[str | None, typer.Argument(metavar="[WORKLOAD]", help="A name under `workloads`.")] = None,
    which: Which = None,
    name: Name = None,
    input_len: InputLen = None,
    output_len: OutputLen = None,
    prefix: Prefix = None,
    dataset: Dataset = None,
    concurrency: Concurrency = None,
    rate: Rate = None,
    seconds: Seconds = None,
    slo: Slo = None,
    report: Report = None,
    as_json: Json = False,
) -> None:
    """Measure throughput and latency. Exits 1 if the run is not valid, or if no load meets the SLO."""
    from fleet.cli.view import View, watched

    view = View(stderr=as_json)
    deployment = fleet.find(which, name=name, on_event=view, on_prompt=view.paused)
    with watched(deployment, view, "The load has stopped, and nothing was stored."):
        run = deployment.bench(
            workload,
            input_len=input_len,
            output_len=output_len,
            prefix=prefix,
            dataset=dataset,
            concurrency=concurrency,
            rate=rate,
            seconds=seconds,
            slo=slo,
            report=report,
        )
    if as_json:
        print_json(measuring.as_document(run))
    else:
        measuring.draw(run)
    raise typer.Exit(0 if run.best else 1)
