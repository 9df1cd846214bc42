"""Processes as the inventory wants them and as hosts report them, for tests that need no host."""

from fleet.lifecycle.specs import InstanceSpec
from fleet.lifecycle.state import ObservedProcess

CRASH = {"how": "exited", "status": 1, "ago": 5, "ran": 60}


def spec(id="a.0.0", host="h1", argv=("serve",), ports=(8001,), devices=(), kind="serve", **settings):
    role, instance, rank = id.split(".")
    return {
        "id": id,
        "label": role,
        "role": role,
        "kind": kind,
        "instance": int(instance),
        "rank": int(rank),
        "host": host,
        "address": host,
        "port": ports[0] if ports else None,
        "ports": list(ports),
        "devices": list(devices),
        "order": 0,
        "settings": {"argv": list(argv), "env": {}, **settings},
    }


def wanted(*specs, after=(), awaits_install=False):
    return InstanceSpec(specs[0]["id"].rpartition(".")[0], list(specs), lambda _: {}, after, awaits_install)


def report(spec, state="ready", **fields):
    """What a host says of a process that was started with this spec."""
    alive = state in ("starting", "ready")
    return {
        "id": spec["id"],
        "attempt": 1,
        "tries": 1,
        "state": state,
        "why": "",
        "ending": None if alive else CRASH,
        "alive": alive,
        "tidy": False,
        "pid": None,
        "pids": [],
        "devices": spec["devices"],
        "ports": spec["ports"],
        "age": 1,
        "owner": "me",
        "spec": spec,
        **fields,
    }


def seen(spec, state="ready", **fields):
    return ObservedProcess(spec["host"], **report(spec, state, **fields))
