# What known failures mean. The first signature that matches the cause's line gives the advice.
# transient: true if another attempt may pass, false if it would fail the same way, absent if that depends.
format: 1

harmless:
  - 'Failed to import (from )?(vllm\._C|Triton kernels|vllm_ascend_C)|Triton not installed'
  - 'Ignore import error|can be ignored|Bind cpus failed|resource_tracker|leaked (semaphore|shared_memory)'
  - "pip's dependency resolver does not|but you have .* incompatible|Ignored the following (yanked )?versions|KeyError: 'setuptools_scm'"
  - 'hostname of the client socket cannot be retrieved|Found ulimit of|destroy_process_group\(\) was not called'
  - 'from LD_PRELOAD cannot be preloaded|cannot set terminal process group|no job control|setlocale|^sysctl: |scaling_governor'
  - 'Unable to register cu\w+ factory|Error retrieving (safetensors|file list)|metrics exporter agent'
  - 'maximum context length is|is longer than the (maximum model|model.s context) length|ClientDisconnect'
  - 'Error in preprocessing prompt inputs|The model `.*` does not exist|^KeyboardInterrupt|DrvMngGetConsoleLogLevel'
  - '(?i)object_(not_found|already_exists)'
  - '^(-- |checking |Requirement already|Collecting |Downloading |copying |adding |creating )'

signatures:
  - kind: quantization-mismatch
    match: 'KeyError: .(model|visual|language_model|transformer)\.[\w.]*(embed_tokens|qkv|qkv_proj|q_proj)\.weight.$'
    transient: false
    advice: >-
      Most often the weights' quantization (AWQ, GPTQ, FP8) was read as ModelSlim's, which vllm-ascend cannot load.
      Use ModelSlim or unquantized weights; a ModelSlim folder must have no quantization_config in config.json.
  - kind: quantization-mismatch
    match: 'quantization is currently not supported|Cannot find the config file for|ModelSlim Quantization Config Not Found|does not match the quantization method|Unknown quantization method'
    transient: false
    advice: The quantization flag, the weights and the engine do not agree. `fleet check` says what the folder holds.
  - kind: missing-library
    match: 'lib(ascend_hal|drvdsmi_host|dcmi|c_sec)\.so.*cannot open'
    transient: false
    advice: The NPU driver's libraries are not visible. Mount /usr/local/Ascend/driver/lib64 and put it on LD_LIBRARY_PATH.
  - kind: missing-library
    match: 'lib(atb|hccl|ascendcl|acl\w*|opapi|mki)\.so.*cannot open'
    transient: false
    advice: CANN's environment is not set. Install the toolkit and NNAL, and list their set_env.sh scripts under `source`.
  - kind: missing-library
    match: 'cannot open shared object file|error while loading shared libraries'
    transient: false
    advice: Install that library, or add its folder to LD_LIBRARY_PATH under `env` (Mooncake's are in /usr/local/lib).
  - kind: missing-library
    match: 'cannot allocate memory in static TLS block'
    transient: false
    advice: Add the library that the line names to LD_PRELOAD under `env`.
  - kind: wrong-workdir
    match: 'cannot import name .* \(unknown location\)'
    transient: false
    advice: A checkout in the working directory hides the installed package. Set `workdir` to another folder.
  - kind: missing-module
    match: 'ModuleNotFoundError: |: No module named [\w.]+$'
    transient: false
    advice: Install the module in the engine's environment. If it is part of an installed package, the versions do not match.
  - kind: version-mismatch
    match: 'Transformers does not recognize this architecture|Model architectures .* are not supported'
    transient: false
    advice: The model is newer than the installed transformers or engine. Use a newer image, or upgrade under `install`.
  - kind: version-mismatch
    match: 'operator torchvision::\w+ does not exist|undefined symbol: |cannot import name |GLIBC(XX)?_[\d.]+. not found|numpy.dtype size changed'
    transient: false
    advice: Packages that must match do not. Install the engine, its plugin, torch, torch_npu and torchvision as one released set.
  - kind: wrong-chip-build
    match: "does not match the installed version's device type|Unsupported soc version|exec format error"
    transient: false
    advice: This build is for other hardware. Use the image for this chip and CPU (A3 tags end in -a3), or rebuild with its SOC_VERSION.
  - kind: missing-operator
    match: 'not in libopapi\.so|_OpNamespace.* has no attribute'
    transient: false
    advice: An operator is missing. Check that CANN's kernels and vllm-ascend's custom operators are built for this chip and CANN.
  - kind: device-busy
    match: 'less than desired GPU memory utilization|memory capacity is unbalanced'
    transient: true
    advice: Another process holds memory on the chip. `fleet check` names it; wait for it, or choose other `devices`.
  - kind: device-busy
    match: 'out of memory.*; [1-9]\d\.\d+ GiB total capacity; (\d\.\d+ GiB|[\d.]+ [MK]iB) already allocated; [^;]*; [\d.]+ [MK]iB free'
    transient: true
    advice: The chip is full though this process took little, so another one holds it. `fleet check` names it.
  - kind: device-busy
    match: 'Resource_Busy|dcmi module initialize failed\. ret is -80(05|20)|\bEL0005\b|device is used|[Tt]he resources are busy'
    transient: true
    advice: Another process or container has the device. `fleet check` names it; wait for it, or choose other `devices`.
  - kind: hbm-oom
    match: '(NPU|CUDA|HIP) out of memory|Memory_Allocation_Failure|\bEL0004\b'
    advice: The chip's memory is used up. Use more chips or smaller weights, or lower the batch size, context length or memory fraction.
  - kind: kv-cache-too-small
    match: 'No available memory for the cache blocks|To serve at least one request|larger than the maximum number of tokens that can be stored|Not enough memory\. Please try to increase'
    transient: false
    advice: Too little memory is left after the weights. Raise the memory fraction, lower the context length, or use more chips.
  - kind: device-invisible
    match: '[Ii]nvalid device ID|Invalid_Device|\b107001\b|No NPUs? (are |is )?(available|found)|Failed to infer device type|[Cc]an.t get ascend_hal device count|drvErr=87'
    transient: false
    advice: The process cannot see the chips that it asks for. Check `devices`, and the device nodes and driver mounts of its container.
  - kind: hccl-stale-process
    match: 'Failed to initialize the HCCP process|\bEJ0001\b'
    transient: true
    advice: An earlier process still has the chip. Wait ten seconds after it ends, then start again.
  - kind: hccl-port-conflict
    match: '\bEJ0003\b|Failed to bind the IP port|port .{0,40}(has|have) (already )?been bound'
    transient: true
    advice: Another job has HCCL's port. Wait for it, or give this one its own HCCL_IF_BASE_PORT and HCCL_NPU_SOCKET_PORT_RANGE.
  - kind: hccl-buffsize
    match: 'HCCL_BUFFSIZE\w* is too (SMALL|small)'
    transient: false
    advice: Raise HCCL_BUFFSIZE under `env` to at least the size in MB that the line computes.
  - kind: hccl-timeout
    match: '\bEI000[26]\b|Getting socket times out|[Ww]atchdog caught collective operation timeout'
    transient: true
    advice: >-
      A rank did not answer. Look for an earlier failure on the others, and run `fleet check` for NPU links and TLS.
      If ranks only start far apart, raise HCCL_CONNECT_TIMEOUT.
  - kind: gloo-interface
    match: 'Gloo connectFullMesh failed|Unable to find (address|interface) for|ifa != nullptr'
    advice: Gloo is on a NIC that is missing or does not reach the other hosts. Check each host's `address` and `nic`.
  - kind: kv-port-collision
    match: "Address already in use \\(addr='tcp://[^']*:[23]\\d{4}'"
    transient: true
    advice: >-
      If this is the KV port, Mooncake's transport may have drawn it at random.
      Set the role's `kv.port` to 18100 for prefill, or to 18200 for decode.
  - kind: port-in-use
    match: '[Aa]ddress already in use|EADDRINUSE|port is already allocated|held by a process that fleet did not start|地址已在使用'
    transient: true
    advice: Something else has the port. `fleet check` names it; stop that, or choose another `port`.
  - kind: wrong-address
    match: 'Cannot assign requested address'
    transient: false
    advice: The address to listen on is not one of this host's. Check the host's `address`.
  - kind: mooncake-transfer
    match: 'Connect timeout to: |Transfer slice failed|Process failed for slice|Failed to (send kv chunk|get kvcache)|Mooncake transfer failed|Failed to connect to target'
    advice: KV did not move between the NPUs. Run `fleet check` for links, TLS and card-to-card ping, and read the peer's log.
  - kind: pd-config-mismatch
    match: 'conflicting (tensor|data) parallel size|equal to the decode_tp_size|divisible by Decode TP|decode pp size must be 1|Conflict engine id|only supports PD-mixed mode'
    transient: false
    advice: The prefill and decode settings do not fit. Let fleet derive the KV config; `fleet check --offline` names the rule.
  - kind: unknown-connector
    match: 'Unsupported connector type'
    transient: false
    advice: This release has no connector of that name. Check `kv.connector`.
  - kind: proxy-hijack
    match: 'Squid Software|ProxyError|Unknown scheme for proxy URL|Using SOCKS proxy'
    transient: false
    advice: A request went through an HTTP proxy. Set http_proxy, https_proxy and all_proxy to null under `env`, or set no_proxy.
  - kind: shm-too-small
    match: 'exceeds memory available in /dev/shm|insufficient shared memory|[Nn]o space left.*(/dev/shm|psm_)'
    transient: false
    advice: Shared memory is too small. Raise `container.shm_size`, or make room in /dev/shm.
  - kind: disk-full
    match: '[Nn]o space left on device|Disk quota exceeded|设备上没有空间'
    transient: false
    advice: A disk, or /dev/shm, is full. Make room on the one that holds the path.
  - kind: graph-capture-streams
    match: '[Ss]tream resources? (are|is) insufficient|Insufficient_Stream|[Aa]lloc sq cq fail|\bEE1023\b'
    transient: false
    advice: Graph capture ran out of streams. Capture fewer sizes (cudagraph_capture_sizes), or set `enforce-eager`.
  - kind: bad-flag
    match: 'error: (unrecognized arguments|argument |ambiguous option|the following arguments are required)'
    transient: false
    advice: This release of the program does not take that flag or value. Correct it under `args`.
  - kind: model-path-missing
    match: "Repo id must be in the form|Invalid repository ID or local directory|Can't load the configuration of|does not appear to have a file named"
    transient: false
    advice: No model folder is at that path, as the engine sees it. Correct `model.path`, or mount the weights.
  - kind: remote-code
    match: 'trust_remote_code=True'
    transient: false
    advice: 'The model brings its own code. If you trust it, set `trust-remote-code: true` under `args`.'
  - kind: weights-corrupt
    match: 'SafetensorError|Error while deserializing header|PytorchStreamReader failed'
    transient: false
    advice: A weights file is cut short or damaged. `fleet check` names it; copy it again.
  - kind: weights-incomplete
    match: 'weights were not initialized from checkpoint|referenced in index but missing|Cannot find any model weights'
    transient: false
    advice: The checkpoint lacks tensors. Copy it again; if only MTP layers are missing, drop speculative decoding.
  - kind: tp-divisibility
    match: '\d+ is not divisible by \d+|must be divisible by tensor parallel size'
    transient: false
    advice: Choose a `tp` that divides the model's attention heads, a vision encoder's included.
  - kind: context-too-long
    match: 'greater than the derived (max_model_len|context_length)'
    transient: false
    advice: Lower the context length to what the model's config.json allows.
  - kind: engine-ready-timeout
    match: 'Timed out waiting for engines?\b'
    advice: Loading took longer than vLLM waits, or a rank never came. Read the other ranks' logs; raise VLLM_ENGINE_READY_TIMEOUT_S.
  - kind: rendezvous-timeout
    match: 'clients joined|client socket has timed out|Did not receive response from front-end|Failed to connect to GCS'
    transient: true
    advice: Not every rank arrived. Read the missing ranks' logs, and check that their hosts reach rank 0's address.
  - kind: ray-resources
    match: 'required \w+ exceeds the total number of available|exceeds available [GN]PUs|Cannot provide a placement group|No available node types'
    advice: Ray has fewer chips than the engine asks for. Check with `ray status` that every host has joined.
  - kind: pip-resolution
    match: '^Cannot install .* conflicting dependencies|^Could not find a version that satisfies'
    advice: pip found no versions that fit. Check the pins, and that the index has them for this Python and architecture.
  - kind: too-many-files
    match: 'Too many open files'
    transient: false
    advice: Raise the limit on open files (`ulimit -n`; for a container, `--ulimit nofile=65536` under `container.args`).
  - kind: cannot-start-thread
    match: '(pthread_create failed|Thread creation failed).*Operation not permitted'
    transient: false
    advice: >-
      Docker before 20.10.10 forbids the clone3 call, with which newer images (Ubuntu 22.04) start threads. Upgrade Docker,
      or add `--security-opt=seccomp=unconfined` to `container.args`.
  - kind: cannot-start-thread
    match: '(pthread_create failed|Thread creation failed|fork: retry|: fork).*Resource temporarily unavailable'
    advice: >-
      A limit on processes and threads is reached. Raise `ulimit -u`, systemd's TasksMax or the container's `--pids-limit`,
      or lower OMP_NUM_THREADS under `env`.
  - kind: cannot-start-thread
    match: "RuntimeError: can't start new thread"
    advice: >-
      Docker before 20.10.10 forbids the clone3 call, with which newer images (Ubuntu 22.04) start threads: upgrade Docker,
      or add `--security-opt=seccomp=unconfined` to `container.args`. Otherwise a limit on processes and threads is reached:
      raise `ulimit -u`, systemd's TasksMax or the container's `--pids-limit`.
  - kind: host-oom
    match: '[Oo]ut of memory: Kill|oom-kill|OOMKilled|running low on memory|std::bad_alloc|Killed signal terminated program'
    advice: The host or container ran out of RAM. See what else is using it; for a build, lower MAX_JOBS.
  - kind: engine-killed
    match: 'died unexpectedly|(^|\d )Killed($|  )|已杀死'
    advice: The process ended without a word, so by a signal. Look in `dmesg` for the OOM killer, and ask who else uses the host.
  - kind: docker
    match: 'Cannot connect to the Docker daemon|permission denied while trying to connect to the [Dd]ocker'
    transient: false
    advice: Start Docker on the host, and give this user access to it.
  - kind: docker
    match: 'cannot start docker: |\bdocker: (command not found|未找到命令)'
    transient: false
    advice: Docker is not installed on the host, or not on this user's PATH.
  - kind: docker-init
    match: '(docker-init|catatonit|/dev/init)\b.*(not found|[Nn]o such file)|container-init binary not found'
    transient: false
    advice: >-
      The host's container engine has no init program, which `--init` needs. Install tini there as docker-init
      (for Podman, catatonit), or take `--init` out of `container.args`.
  - kind: docker-too-old
    match: 'requires API version [\d.]+, but the Docker daemon|client version [\d.]+ is too new|only supported on a Docker daemon with experimental'
    transient: false
    advice: The host's Docker is too old for this. Take the option out of `container.args`, or upgrade Docker.
  - kind: bad-flag
    match: '^(Error: )?unknown (shorthand )?flag: '
    transient: false
    advice: >-
      This release of the program does not have that flag. If it is a flag of `docker run`, take it out of `container.args`
      or upgrade the host's Docker.
  # What the container itself lacks is reported as "starting container process" or "unable to start container process".
  - kind: docker-runtime
    match: 'Error response from daemon: (?!.*start(ing)? container process).*executable file not found|[Uu]nknown (or invalid )?runtime (specified|name)'
    transient: false
    advice: Docker on the host lacks the runtime or helper that the line names. Install it, or correct /etc/docker/daemon.json.
  - kind: missing-program
    match: ': command not found|: 未找到命令|executable file not found|exec: \S+: not found'
    transient: false
    advice: The program is not on PATH there. Check `image`, `source` and `python`.
