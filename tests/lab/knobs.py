"""Plain files that stand where a host's kernel settings are."""

import contextlib
import functools
import uuid
from pathlib import Path

CPUS = Path("/sys/devices/system/cpu")
AT_BOOT = {"vm/swappiness": "60\n", "kernel/numa_balancing": "1\n", "kernel/ns_last_pid": "", "kernel/random/uuid": ""}
GOVERNOR = "ondemand"


@functools.cache
def _sysctls():
    found = {}
    for path in (*Path("/proc/sys/vm").rglob("*"), *Path("/proc/sys/kernel").rglob("*")):
        if path.is_file() and path.stat().st_mode & 0o004:
            with contextlib.suppress(OSError):
                found[str(path.relative_to("/proc/sys"))] = path.read_text()
    return found


def write_knobs(folder):
    files = {**_sysctls(), **AT_BOOT, "kernel/random/boot_id": f"{uuid.uuid4()}\n"}
    files["debug/sched/migration_cost_ns"] = "500000\n"
    cpus = list(CPUS.glob("cpu[0-9]*"))
    for cpu in cpus:
        files[f"cpu/{cpu.name}/cpufreq/scaling_governor"] = f"{GOVERNOR}\n"
        files[f"cpu/{cpu.name}/cpufreq/scaling_available_governors"] = f"{GOVERNOR} performance powersave\n"
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    (folder / "net").mkdir()
    # The rest of the CPUs' description stays real: vLLM reads it.
    for entry in (*CPUS.iterdir(), *(entry for cpu in cpus for entry in cpu.iterdir())):
        name = entry.relative_to(CPUS)
        if entry not in cpus and entry.name != "cpufreq":
            (folder / "cpu" / name).symlink_to(Path("/run/lab/cpu", name))
