"""The programs that a role can run, one file each."""

from fleet.plan.engines import command, pool, proxies, sglang, vllm
from fleet.plan.engines.base import Engine

ENGINES: dict[str, Engine] = {"vllm": vllm, "sglang": sglang, "proxy": proxies, "pool": pool, "command": command}
