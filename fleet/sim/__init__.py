"""`--sim` rewrites the inventory, so that each host is a folder behind an SSH server on loopback."""

from fleet.sim.pool import SimulatedPool
from fleet.sim.server_control import retire, wake
from fleet.sim.simulation import simulate

__all__ = ["SimulatedPool", "retire", "simulate", "wake"]
