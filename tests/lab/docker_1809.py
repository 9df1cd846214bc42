#!/usr/bin/python3 -IS
"""A stand-in for the `docker` command of release 18.09.0, in front of Debian's client and engine.

It refuses the commands and options that 18.09.0 lacks, speaks that release's API, and reports its version.
The names are those of docker/cli v18.09.0, in cli/command. `=` marks an option with a value.
"""

import os
import re
import subprocess
import sys

CLIENT = "/usr/bin/docker"
VERSION, API_VERSION = "18.09.0", "1.39"

LIMITS = """blkio-weight= cpu-period= cpu-quota= cpu-rt-period= cpu-rt-runtime= cpu-shares= c= cpus= cpuset-cpus=
    cpuset-mems= kernel-memory= memory= m= memory-reservation= memory-swap= restart="""
CREATE = f"""{LIMITS} add-host= attach= a= blkio-weight-device= cap-add= cap-drop= cgroup-parent= cidfile= device=
    device-cgroup-rule= device-read-bps= device-read-iops= device-write-bps= device-write-iops= disable-content-trust
    dns= dns-opt= dns-option= dns-search= entrypoint= env= e= env-file= expose= group-add= health-cmd= health-interval=
    health-retries= health-start-period= health-timeout= hostname= h= init interactive i ip= ip6= ipc= isolation=
    label= l= label-file= link= link-local-ip= log-driver= log-opt= mac-address= memory-swappiness= mount= name= net=
    net-alias= network= network-alias= no-healthcheck oom-kill-disable oom-score-adj= pid= pids-limit= platform=
    privileged publish= p= publish-all P read-only rm runtime= security-opt= shm-size= stop-signal= stop-timeout=
    storage-opt= sysctl= tmpfs= tty t ulimit= user= u= userns= uts= volume= v= volume-driver= volumes-from=
    workdir= w="""
CONTAINER = {
    "attach": "detach-keys= no-stdin sig-proxy",
    "commit": "author= a= change= c= message= m= pause p",
    "cp": "archive a follow-link L",
    "create": CREATE,
    "diff": "",
    "exec": "detach d detach-keys= env= e= interactive i privileged tty t user= u= workdir= w=",
    "export": "output= o=",
    "inspect": "format= f= size s",
    "kill": "signal= s=",
    "logs": "details follow f since= tail= timestamps t until=",
    "ls": "all a filter= f= format= last= n= latest l no-trunc quiet q size s",
    "pause": "",
    "port": "",
    "prune": "filter= force f",
    "rename": "",
    "restart": "time= t=",
    "rm": "force f link l volumes v",
    "run": f"{CREATE} detach d detach-keys= sig-proxy",
    "start": "attach a checkpoint= checkpoint-dir= detach-keys= interactive i",
    "stats": "all a format= no-stream no-trunc",
    "stop": "time= t=",
    "top": "",
    "unpause": "",
    "update": LIMITS,
    "wait": "",
}
IMAGE = {
    "build": """add-host= build-arg= cache-from= cgroup-parent= compress cpu-period= cpu-quota= cpu-shares= c=
        cpuset-cpus= cpuset-mems= disable-content-trust file= f= force-rm iidfile= isolation= label= memory= m=
        memory-swap= network= no-cache platform= progress= pull quiet q rm secret= security-opt= shm-size= squash ssh=
        stream tag= t= target= ulimit=""",
    "history": "format= human H no-trunc quiet q",
    "import": "change= c= message= m= platform=",
    "inspect": "format= f=",
    "load": "input= i= quiet q",
    "ls": "all a digests filter= f= format= no-trunc quiet q",
    "prune": "all a filter= force f",
    "pull": "all-tags a disable-content-trust platform=",
    "push": "disable-content-trust",
    "rm": "force f no-prune",
    "save": "output= o=",
    "tag": "",
}
SYSTEM = {
    "df": "format= verbose v",
    "events": "filter= f= format= since= until=",
    "info": "format= f=",
    "prune": "all a filter= force f volumes",
}
COMMANDS = {
    **{f"container {name}": options for name, options in CONTAINER.items()},
    **{f"image {name}": options for name, options in IMAGE.items()},
    **{f"system {name}": options for name, options in SYSTEM.items()},
    **{
        name: options for name, options in {**SYSTEM, **IMAGE, **CONTAINER}.items() if name not in ("df", "ls", "prune")
    },
    "images": IMAGE["ls"],
    "inspect": "format= f= size s type=",
    "ps": CONTAINER["ls"],
    "rmi": IMAGE["rm"],
    "version": "format= f=",
}
EXPERIMENTAL = {"checkpoint", "checkpoint-dir", "platform", "squash", "stream"}
OPTIONS_COME_FIRST = {"commit", "create", "exec", "run", "tag", "top"}


def refuse(message, status):
    print(message, file=sys.stderr)
    sys.exit(status)


def check_options(command, arguments):
    takes_value = {option.rstrip("="): option.endswith("=") for option in f"{COMMANDS[command]} help".split()}
    see_help = f"See 'docker {command} --help'."
    words = iter(arguments)
    for word in words:
        if word == "--":
            return
        if word.startswith("--"):
            name, equals, _ = word[2:].partition("=")
            if name not in takes_value or len(name) == 1:
                refuse(f"unknown flag: --{name}\n{see_help}", 125)
            if name in EXPERIMENTAL:
                refuse(f'"--{name}" is only supported on a Docker daemon with experimental features enabled', 1)
            if takes_value[name] and not equals:
                next(words, None)
        elif word.startswith("-"):
            for position, letter in enumerate(word[1:], start=1):
                if letter not in takes_value:
                    refuse(f"unknown shorthand flag: '{letter}' in -{word[position:]}\n{see_help}", 125)
                if takes_value[letter]:
                    if position == len(word) - 1:
                        next(words, None)
                    break
        elif command.split()[-1] in OPTIONS_COME_FIRST:
            return


def report_old_version(arguments):
    done = subprocess.run([CLIENT, *arguments], stdout=subprocess.PIPE, text=True)
    print(re.sub(r"\b20\.10\.\d+[\w+]*", VERSION, done.stdout).replace("1.41", API_VERSION), end="")
    sys.exit(done.returncode)


def main(arguments):
    os.environ["DOCKER_API_VERSION"] = API_VERSION
    if arguments in (["--version"], ["-v"]):
        report_old_version(arguments)
    length = 2 if arguments[:1] in (["container"], ["image"], ["system"]) else 1
    command = " ".join(arguments[:length])
    if command not in COMMANDS:
        refuse(f"docker: '{command}' is not a docker command.\nSee 'docker --help'", 1)
    check_options(command, arguments[length:])
    if command in ("version", "info", "system info"):
        report_old_version(arguments)
    os.execv(CLIENT, ["docker", *arguments])


if __name__ == "__main__":
    main(sys.argv[1:])
