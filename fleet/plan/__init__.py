"""Inventory to instances and processes. Pure: nothing here touches a host."""

from fleet.plan.build import make_plan, plan_around, wants_free
from fleet.plan.model import Expanding, Gate, Instance, Kind, Milestone, Plan, Process, Sizes
from fleet.plan.script import render_script
from fleet.plan.view import layout, shown

__all__ = [
    "Expanding", "Gate", "Instance", "Kind", "Milestone", "Plan", "Process", "Sizes",
    "layout", "make_plan", "plan_around", "render_script", "shown", "wants_free",
]  # fmt: skip
