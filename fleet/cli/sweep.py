"""fleet sweep: which settings are best."""

from __future__ import annotations

import shlex
from dataclasses import asdict
from typing import Annotated

import typer

import fleet
from fleet.cli.common import InventoryArgument, Json, Name, Overrides, Sim, console, print_json, table
from fleet.cli.measuring import SIMULATED, Concurrency, Dataset, InputLen, OutputLen, Prefix, Rate, Report, Seconds, Slo
from fleet.text import counted, plain


def command(
    inventory: InventoryArgument,
    workload: Annotated[str | None, typer.Argument(metavar="[WORKLOAD]", help="A name under `workloads`.")] = None,
    tries: Annotated[
        list[str] | None, typer.Option("--try", metavar="KEY=A,B", help="Values to try for any key of --set.")
    ] = None,
    splits: Annotated[bool, typer.Option("--splits", help="Also find the best split of prefill and decode.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only check the candidates and count the loads.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with a sweep that was interrupted.")] = False,
    overrides: Overrides = None,
    sim: Sim = False,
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
    """Find the best settings in few weight loads. It restarts the service, and ends with it as it was."""
    from fleet.cli.view import View, watched

    view = View(stderr=as_json)
    deployment = fleet.load(inventory, set=overrides or (), name=name, sim=sim, on_event=view, on_prompt=view.paused)
    left = "The service may still have a candidate's settings. --resume goes on from here, and puts it back."
    with watched(deployment, view, left):
        done = deployment.sweep(
            tries or (),
            workload=workload,
            splits=splits,
            dry_run=dry_run,
            resume=resume,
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
        print_json(asdict(done))
    else:
        _draw(done, dry_run)
    raise typer.Exit(0 if done.best or dry_run else 1)


def _draw(done: fleet.Sweep, dry_run: bool) -> None:
    out, rows = console(), []
    for one in done.candidates:
        figure = "skipped" if one.problem else "" if one.requests_per_s is None else f"{one.requests_per_s:.2f}"
        rows.append([one.part, one.run or "", figure, "\n".join(one.set) or "as written"])
    out.print()
    out.print(table(["MEASURES", "RUN", "REQUESTS/S", "SETTINGS"], rows), soft_wrap=False)
    for one in done.candidates:
        if one.problem:
            out.print(plain(f"! {' '.join(one.set) or one.part}: {one.problem}"), style="yellow")
    if dry_run:
        return
    if done.best:
        figure = f"{done.best.requests_per_s:.2f} requests/s end to end, in run {done.best.run}"
        out.print(f"\nBest after {counted(done.loads, 'load')} of the weights: {figure}", style="bold green")
        for setting in done.best.set:
            out.print(plain(f"  --set {shlex.quote(setting)}"))
        if not done.best.set:
            out.print("  the inventory as written")
    else:
        out.print("\n✗ No candidate has a valid run that meets the SLO.", style="bold red")
    if done.simulated:
        out.print(f"  {SIMULATED}", style="yellow")
