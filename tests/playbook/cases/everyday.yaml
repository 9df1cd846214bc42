# What public roles do most, beyond the other cases.
- hosts: all
  tasks:
    - set_fact:
        r_run: "{{ [ansible_limit, ansible_connection, ansible_inventory_sources, ansible_python.version.major] }}"
        r_other_facts: "{{ [ansible_selinux.status, ansible_facts['lsb'], ansible_userspace_bits] }}"
    - package_facts: {manager: auto}
    - getent: {database: passwd, key: root}
    - set_fact: {r_learnt: "{{ ['bash' in ansible_facts.packages, getent_passwd.root[4]] }}"}
    - {file: {path: /w/d, state: directory, mode: 0755}}
    - {blockinfile: {path: /w/old, block: a, mode: 0644, owner: "{{ nobody | default(omit) }}"}}
    - {replace: {path: /w/old, regexp: '^a=(\d)', replace: 'z=\1'}, register: r_replaced}
    - {find: {paths: /w, patterns: "ol*"}, register: found}
    - set_fact: {r_found: "{{ found.files | map(attribute='path') }}"}
    - {ping: , when: false, register: r_skipped}
    - {unarchive: {src: "http://127.0.0.1:8001/tree.tar.gz", dest: /w/d, remote_src: yes}, register: r_from_url}
    - {debug: , changed_when: true, notify: first}
  handlers:
    - {name: first, command: "true", notify: second}
    - {name: second, copy: {content: x, dest: /w/second}}
