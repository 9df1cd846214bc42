"""MindIE-Motor's user_config.json and env.json, as the command lines that Motor would make of them."""

from __future__ import annotations

from fleet.importers.hardware import named_in
from fleet.importers.model import Docker, Note, ParsedLaunch, Setup, Source, substituted, whole
from fleet.importers.programs import arguments_in
from fleet.importers.servers import ENGINES, SIZE_FLAGS
from fleet.importers.tables import Table
from fleet.inventory.values import as_text, flag_name
from fleet.plan.command_line import KV_EXTRA, as_map, connectors_in

COORDINATOR_PORT = 1025
MAX_RANKS = 1024
_SECTIONS = {"encode": "e", "prefill": "p", "decode": "d", "union": "hybrid"}
_OLD_KEYS = {
    "model_path": "model",
    "model_name": "served-model-name",
    "npu_mem_utils": "gpu-memory-utilization",
    "enable_ep": "enable-expert-parallel",
    "dp_rpc_port": "data-parallel-rpc-port",
    "cp_kv_cache_interleave_size": "cp-kv-cache-interleave-size",
}
_OLD_SGLANG_KEYS = {
    "model_path": "model-path",
    "model_name": "served-model-name",
    "npu_mem_utils": "mem-fraction-static",
}
_MOTORS_OWN = "it configures Motor or Kubernetes, which fleet does without"


def read_motor(config: Table, env: Table) -> Source:
    deploy = config["motor_deploy_config"]
    sections = {name: table for name in _SECTIONS if (table := config[f"motor_engine_{name}_config"])}
    if not sections:
        raise config.error("has no motor_engine_*_config section", "Give the user_config.json of Motor 2.0 or later.")
    source = Source(deploy["job_id"].text(""), [], [])
    flags = {name: _flags(name, section, source.notes) for name, section in sections.items()}
    for name, section in sections.items():
        _wire_kv(name, flags)
        source.launches += _launches(name, section, flags[name], deploy, env, source.notes)
        source.notes += section.unread(_MOTORS_OWN)

    if "Store" in str([own.get("kv-transfer-config") for own in flags.values()]):
        pool = config["kv_cache_pool_config"] or config["kv_cache_store_config"]
        source.pool = {"backend": pool["backend"].text("mooncake"), "config": pool.typed()}
        source.pool["config"].pop("backend", None)
    if len(source.launches) > 1:
        api = config["motor_coordinator_config"].data().get("api_config")
        port = whole(api.get("coordinator_api_infer_port") if isinstance(api, dict) else None, COORDINATOR_PORT)
        source.proxy = {"port": port}
        config.seen.discard(("motor_coordinator_config",))
        source.notes.append(
            Note(config.place, "guess", "roles.proxy", "a proxy takes the place of Motor's coordinator")
        )
    for table in (config, env):
        table.seen.add(("version",))
        source.notes += table.unread("no engine here uses it, or " + _MOTORS_OWN)
    source.notes += deploy.unread(_MOTORS_OWN)
    return source


def _engine(section: Table) -> str:
    if (engine := section["engine_type"].text("vllm")) not in ENGINES:
        raise section["engine_type"].error(f"is '{engine}'", "fleet runs vllm and sglang.")
    return engine


def _flags(name: str, section: Table, notes: list[Note]) -> dict[str, object]:
    engine, older = _engine(section), section["model_config"]
    names = {f"{size}_size": flag for size, flag in SIZE_FLAGS[engine].items()}
    names |= _OLD_KEYS if engine == "vllm" else _OLD_SGLANG_KEYS
    flags: dict[str, object] = {}
    for table in (older, older["parallel_config"], older[f"{name}_parallel_config"], section["parallel_config"]):
        flags |= {names[key]: table[key].value for key in table.data() if key in names}
        notes += table.unread("Motor makes no flag of it")
    flags = Table(flags, section.places).typed()
    for key, value in section["engine_config"].typed().items():
        flags[flag_name(key)] = value
        if value is False:
            notes.append(section["engine_config"][key].note("false gives no flag in Motor"))
    return arguments_in(_words(flags), engine).flags


def _words(flags: dict[str, object]) -> list[str]:
    words = []
    for name, value in flags.items():
        if value is True:
            words.append(f"--{name}")
        elif value is not False and value not in (None, []):
            words += [f"--{name}", *map(as_text, value if isinstance(value, list) else [value])]
    return words


def _with_negations(flags: dict[str, object]) -> dict[str, object]:
    """A flag that is false becomes the switch --no-FLAG."""
    spelt: dict[str, object] = {}
    for name, value in flags.items():
        if value is False:
            spelt[f"no-{name}"] = True
        else:
            spelt[name] = value
    return spelt


def _wire_kv(name: str, flags: dict[str, dict[str, object]]) -> None:
    """Overwrite what Motor overwrites: the role, the engine id and both size blocks."""
    outer = flags[name].get("kv-transfer-config")
    if name not in ("prefill", "decode") or not isinstance(outer, dict):
        return
    connectors = connectors_in(outer)
    for connector in (outer, *connectors):
        connector["kv_role"] = "kv_producer" if name == "prefill" else "kv_consumer"
        connector.pop("engine_id", None)
    extra = as_map(connectors[0].get(KV_EXTRA))
    connectors[0][KV_EXTRA] = extra
    for side in ("prefill", "decode"):
        if side in flags:
            sizes = {f"{size}_size": whole(flags[side].get(flag)) or 1 for size, flag in SIZE_FLAGS["vllm"].items()}
            extra[side] = {key: size for key, size in sizes.items() if (key, size) != ("pp_size", 1)}


def _launches(
    name: str, section: Table, flags: dict[str, object], deploy: Table, env: Table, notes: list[Note]
) -> list[ParsedLaunch]:
    engine, prefix = _engine(section), _SECTIONS[name]
    instances = deploy[f"{prefix}_instances_num"].count(1, least=0, most=64)
    pods = deploy[f"single_{prefix}_instance_pod_num"].count(1, most=64)
    pod_size = deploy[f"{prefix}_pod_npu_num"]
    dp, tp, pp = (whole(flags.get(SIZE_FLAGS[engine][size])) or 1 for size in ("dp", "tp", "pp"))
    if dp * instances > MAX_RANKS:
        raise section.error(f"asks for more than {MAX_RANKS} DP ranks", "Check its data-parallel size.")
    if pod_size and engine == "vllm" and pod_size.count() * pods > dp * tp * pp:
        notes.append(pod_size.note("fleet takes only the chips that the parallel sizes need"))
    if engine == "sglang" and name in ("prefill", "decode"):
        flags = {**flags, "disaggregation-mode": name}
    external = engine == "vllm" and dp >= max(pods, 2) and section["enable_multi_endpoints"].text("true") != "false"
    tables = [env["motor_common_env"], env[f"motor_engine_{name}_env"]]
    variables = {key: table[key] for table in tables for key in table.data()}
    values: dict[str, str | None] = {key: substituted(value.text(""), {}) for key, value in variables.items()}
    places = {key: value.place for key, value in variables.items()}
    label = deploy[f"pd_heterogeneous_{name}_label_value"].text("") if deploy["enable_pd_heterogeneous"] else ""
    hardware = named_in(f"{deploy['hardware_type'].text('')} > {label}")
    if label:
        notes.append(deploy[f"pd_heterogeneous_{name}_label_value"].note(f"give the {name} role hosts with {label}"))
    setup = _setup(deploy)

    launches = []
    for instance in range(instances):
        for pod, own in _ranks(engine, dp, pods, external):
            argv = [engine, "serve", *_words(_with_negations({**flags, **own}))]
            node = f"{name} {instance} {pod}"
            place = section["engine_config"].place
            launches.append(ParsedLaunch(argv, values, place, setup, node=node, hardware=hardware, places=places))
    return launches


def _ranks(engine: str, dp: int, pods: int, external: bool) -> list[tuple[int, dict[str, object]]]:
    """Each process of an instance: its pod, and the flags that give it its place."""
    if external:
        return [(rank * pods // dp, {"data-parallel-rank": rank}) for rank in range(dp)]
    if pods == 1:
        return [(0, {})]
    ranks: list[dict[str, object]]
    if engine == "vllm" and dp >= pods:
        local = dp // pods
        ranks = [{"data-parallel-size-local": local, "data-parallel-start-rank": pod * local} for pod in range(pods)]
    else:
        ranks = [{"nnodes": pods, "node-rank": pod} for pod in range(pods)]
    if engine == "vllm":
        for follower in ranks[1:]:
            follower["headless"] = True
    return list(enumerate(ranks))


def _setup(deploy: Table) -> Setup:
    image, weights = deploy["image_name"], deploy["weight_mount_path"]
    if not image:
        deploy.seen.discard((*deploy.path, "weight_mount_path"))
        return Setup()
    folder = weights.text("").rstrip("/")
    return Setup(dockers=[Docker(image.text(), image.place, {"mounts": [f"{folder}:{folder}"]} if folder else {})])
