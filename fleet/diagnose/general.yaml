# Advice for a cause that no entry of signatures.yaml fits. These patterns are too broad to show that a line is an error,
# so they are tried only on the line that has been found.
format: 1

signatures:
  - kind: broken-code
    match: '^(Syntax|Indentation|Tab|Name)Error: '
    transient: false
    advice: The code has a mistake at that place. Correct it, or check that it is meant for this release of Python.
  - kind: broken-import
    match: '^ImportError: (?!.*(failed to map segment|[Cc]annot allocate|Stale file handle|Input/output error))'
    transient: false
    advice: A package is missing, damaged or of the wrong version in the engine's environment. Check `image` and `install`.
  - kind: broken-code
    match: "^AttributeError: (partially initialized module|module|type object) '.*has no attribute\
      |^TypeError: .*(unexpected keyword argument|required (positional|keyword-only) argument|positional arguments? but \\d\
      |multiple values for|instantiate abstract class|for \\|: 'type' and|'type' object is not subscriptable)"
    transient: false
    advice: Two pieces of code do not fit together. Check your edits, and that the engine, its plugin and Python are of matching versions.
  - kind: docker
    match: 'Error response from daemon: '
    advice: Docker on the host refused. Check the role's `container` keys, and read Docker's own log there.

  # How a process ended, where its log does not say why.
  - kind: host-oom
    match: '^kernel: '
    advice: >-
      The kernel killed it because the host, or its container, ran out of RAM. See what else uses the host's memory, and
      whether a memory limit is set.
  - kind: engine-killed
    match: '^The process .*\bSIGKILL\b'
    advice: Something killed it. Look in `sudo dmesg -T` on that host for the OOM killer, and ask who else uses the host.
  - kind: engine-killed
    match: '^The process .*\bSIG(TERM|INT|HUP|QUIT)\b'
    advice: Something other than fleet told it to stop. Ask who else uses the host, and whether Docker was restarted.
  - kind: engine-crashed
    match: '^The process .*\bSIG(SEGV|ABRT|BUS|ILL|FPE)\b'
    advice: Native code crashed. Set PYTHONFAULTHANDLER=1 under `env` to see where, and check that CANN, torch and torch_npu match.
  - kind: host-rebooted
    match: '^The process .*its host rebooted'
    transient: true
    advice: Run `fleet up` to start it again.
  - kind: engine-exited
    match: '^The process .*its supervisor died'
    advice: Something killed fleet's supervisor, so nothing more is on record. Ask who else uses the host.
  - kind: engine-exited
    match: '^The process (exited|was killed)'
    advice: Its log names no error. A server also ends quietly when someone sends it SIGTERM.
  - kind: engine-unhealthy
    match: '^The process runs, but '
    advice: Its log names no error. `fleet up` starts it again.
