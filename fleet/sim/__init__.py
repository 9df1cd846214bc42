"""`--sim`: one rewrite of the inventory, and a furnished folder for each host behind an SSH server on loopback."""

from fleet.sim.pool import SimulatedPool
from fleet.sim.premises import retire, wake
from fleet.sim.simulation import simulate

__all__ = ["SimulatedPool", "retire", "simulate", "wake"]
