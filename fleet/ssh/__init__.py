"""Connections to hosts, and the helper at their far end. paramiko is imported when the first one is made."""

from fleet.remote.shell import Completed
from fleet.ssh.caller import Caller, Controller, InProcess, Items
from fleet.ssh.errors import HostKeyRefused, LoginFailed, RemoteError, SudoPasswordRejected
from fleet.ssh.link import Link, Stream
from fleet.ssh.pool import Pool
from fleet.ssh.waiting import Patience

__all__ = [
    "Caller",
    "Completed",
    "Controller",
    "HostKeyRefused",
    "InProcess",
    "Items",
    "Link",
    "LoginFailed",
    "Patience",
    "Pool",
    "RemoteError",
    "Stream",
    "SudoPasswordRejected",
]
