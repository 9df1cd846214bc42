- hosts: all
  gather_facts: false
  vars: {settings: {}}
  tasks:
    - {command: touch /w/a, register: r_command}
    - {command: touch /w/a creates=/w/a, register: r_creates}
    - {command: touch /w/real, check_mode: false, register: r_real}
    - {script: hello.sh}
    - {file: {path: /w/d, state: directory}}
    - {file: {path: /w/old, mode: "0777"}}
    - {file: {path: /w/old, state: absent}}
    - {copy: {content: x, dest: /w/old}}
    - {copy: {src: big.bin, dest: /w/d/}}
    - {template: {src: app.j2, dest: /w/app}}
    - {lineinfile: {path: /w/old, line: "{{ item }}"}, loop: [b=2, new], register: r_line}
    - {stat: {path: /w/old}, register: r_stat}
    - {uri: {url: "http://127.0.0.1:8000"}}
    - {wait_for: {port: 9}}
    - {fetch: {src: /w/old, dest: fetched}}
    - {set_fact: {r_checking: "{{ ansible_check_mode }}"}}
