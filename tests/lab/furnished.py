"""Lab hosts with the stand-ins of `fleet.sim` on them, and shipped inventories moved onto such hosts."""

import os
import stat
import tempfile
from pathlib import Path

from fleet.inventory import load_inventory, to_data, to_yaml
from fleet.plan import make_plan
from fleet.sim.host_files import write_host_files, write_model_files

INVENTORIES = Path(__file__).parents[2] / "inventories"
PYTHON = "/usr/bin/python3"
HOST_ONLY = ("dev/", "etc/", "usr/local/Ascend/driver/", "usr/local/dcmi/", "usr/local/bin/npu-smi")


def furnish_host(host, hardware="ascend-a3", model="/weights/model", quantization=None):
    """Gives a host stand-in engines, npu-smi, hccn_tool, CANN scripts, device nodes and a model folder."""
    write_host_files(host.path("/"), hardware, number=int(host.address.rpartition(".")[2]), python=PYTHON)
    for node in host.path("/dev").iterdir():
        if stat.S_ISREG(node.lstat().st_mode):  # Docker passes only real device nodes
            node.unlink()
            os.mknod(node, stat.S_IFCHR, os.stat("/dev/null").st_rdev)
            node.chmod(0o666)
    if model:
        write_model_files(host.path(model), quantization=quantization)
    return host


def standin_layer(hardware="ascend-a3"):
    """For `load_image`: what an engine's image holds. The driver and the devices must come from the host."""
    with tempfile.TemporaryDirectory() as folder:
        write_host_files(Path(folder), hardware, python=PYTHON)
        paths = {str(path.relative_to(folder)): path for path in Path(folder).rglob("*") if not path.is_dir()}
        return {
            name: path.readlink() if path.is_symlink() else path.read_bytes()
            for name, path in paths.items()
            if not name.startswith(HOST_ONLY)
        }


def stage_sample(lab, sample, *overrides, docker=True):
    """Boots the hosts of a shipped inventory, and returns a copy of it that names them.

    Only the addresses and the login change, and `install` goes, as its forks are on the internet.
    """
    inventory = load_inventory(INVENTORIES / f"{sample}.yaml", ["install=null", *overrides])
    plan, data = make_plan(inventory), to_data(inventory)
    data["ssh"] = lab.ssh()
    uses_images = any(process.image for process in plan.processes)
    hosts = lab.add_all(list(inventory.hosts), docker=docker if uses_images else False)
    for host in hosts:
        data["hosts"][host.name]["address"] = host.address
        nic = inventory.hosts[host.name].nic or inventory.nic
        for name in {nic.hccl, nic.gloo} - {None, "eth0", "lo"} if nic else ():
            host.add_nic(name, f"10.78.{len(host.out('ip -o link').splitlines())}.{host.address.rpartition('.')[2]}")
        _equip(host, plan.on(host.name))
    path = lab.folder / f"{sample}.yaml"
    path.write_text(to_yaml(data), encoding="utf-8")
    return path


def _equip(host, processes):
    images = {}
    for process in processes:
        furnish_host(host, process.hardware, model=None)
        mounts = [mount.split(":")[:2] for mount in (process.container.mounts if process.container else ())]
        for source, *_ in mounts:
            if not host.path(source).exists():
                host.path(source).mkdir(parents=True)
        for path in filter(None, (process.model.path, process.model.draft) if process.model else ()):
            outside = [mount[0] + path[len(mount[-1]) :] for mount in mounts if Path(path).is_relative_to(mount[-1])]
            quantization = "ascend" if process.args.get("quantization") in ("ascend", "modelslim") else None
            write_model_files(host.path([*outside, path][0]), quantization=quantization)
        if process.image:
            layer = images.setdefault(process.image.name, standin_layer(process.hardware))
            harmless = next(Path("/usr/lib").glob("*/libutil.so.1")).read_bytes()
            preloaded = (process.env.get("LD_PRELOAD") or "").split(":")
            layer.update({path: harmless for path in preloaded if path.startswith("/")})
            layer.update({script: "" for script in process.source or () if script.lstrip("/") not in layer})
    for name, layer in images.items():
        host.load_image(name, [layer])
