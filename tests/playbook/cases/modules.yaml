# /srv holds a package repository, a wheel, a git repository and an archive, and is served on port 8001.
- hosts: all
  gather_facts: false
  collections: [community.general]
  tasks:
    - apt: {update_cache: true}
      changed_when: false
    - {apt: name=lab-tool, register: r_apt}
    - {apt: {name: [lab-tool], state: present}, register: r_apt_again}
    - {command: cp /usr/share/lab-tool/readme /w/from-apt}
    - {apt: name=no-such-package, register: r_apt_missing, ignore_errors: true}
    - {package: {name: lab-tool, state: absent}, register: r_package}
    - pip: {name: lab-lib, extra_args: --no-index -q --find-links /srv --break-system-packages --user}
      environment: {PYTHONUSERBASE: /tmp/pip, PIP_ROOT_USER_ACTION: ignore}
      register: r_pip
    - shell: cp /tmp/pip/lib/*/site-packages/lab_lib.py /w/ && rm -r /tmp/pip
    - {git: {repo: /srv/repo, dest: /tmp/clone, version: v1}, register: r_git}
    - {git: {repo: /srv/repo, dest: /tmp/clone, version: main}, register: r_git_moved}
    - shell: cp /tmp/clone/file /w/from-git && rm -r /tmp/clone
    - {get_url: {url: "http://127.0.0.1:8001/tree.tar.gz", dest: /w/, mode: "0640"}, register: r_get}
    - {get_url: {url: "http://127.0.0.1:8001/none", dest: /w/none}, register: r_get_missing, ignore_errors: true}
    - file: {path: "/w/{{ item }}", state: directory}
      loop: [there, here]
    - {unarchive: {src: /w/tree.tar.gz, dest: /w/there, remote_src: true}, register: r_unpacked}
    - {unarchive: {src: /w/tree.tar.gz, dest: /w/there, remote_src: true}, register: r_unpacked_again}
    - {unarchive: {src: tree.tar, dest: /w/here, list_files: true}, register: r_uploaded}
    - {unarchive: {src: tree.tar, dest: /w/here, creates: /w/old}, register: r_creates}
    - {unarchive: {src: tree.tar, dest: /w/none}, register: r_no_folder, ignore_errors: true}
    - {user: {name: dave, uid: 2100, groups: docker, home: /tmp/dave, comment: 戴夫}, register: r_user}
    - shell: grep dave /etc/passwd /etc/group > /w/dave
    - {user: {name: dave, state: absent, remove: true}, register: r_user_gone}
    - {blockinfile: {path: /w/old, block: "{{ item }}", insertafter: ^b=}, loop: [x, x, "y\nz"], register: r_block}
    - {blockinfile: {path: /w/old, block: dry}, check_mode: true, diff: true, register: r_dry}
    - {blockinfile: {path: /w/old, block: secret}, no_log: true, register: r_secret}
    - {community.general.ini_file: {path: /w/a.ini, section: npu, option: chips, value: 8}, register: r_ini}
    - {ini_file: path=/w/a.ini section=npu option=kind value=a3, register: r_ini_short}
    - {slurp: {src: /w/a.ini}, register: r_slurp, vars: {ansible_python_interpreter: /usr/bin/python3}}
    - {service: {name: lab-daemon, state: started}, register: r_service}
    - {service: {name: lab-daemon, state: stopped}, register: r_stopped}
    # Options that fleet's own tasks lack.
    - {file: {src: /w/old, dest: /w/hard, state: hard}, register: r_hard}
    - {lineinfile: {path: /w/old, line: bad, validate: "grep -qv . %s"}, register: r_invalid, ignore_errors: true}
    - {copy: {src: plain.txt, dest: /w/, validate: "test -s %s", mode: "0600"}, register: r_valid}
    - {copy: {content: "", dest: /w/empty, validate: "test -s %s"}, ignore_errors: true}
    - {template: {src: roles/web/templates/header.j2, dest: /w/header, validate: "test -s %s"}, vars: {number: 1}}
    - {command: {cmd: "printf 'a\n\n'", strip_empty_ends: false}, register: r_ends}
    - {shell: {cmd: cat, stdin: a, stdin_add_newline: false}, register: r_stdin}
    - setup: {gather_subset: ["!all", "!min", user]}
    - set_fact: {r_gathered: "{{ ansible_real_user_id }}"}
