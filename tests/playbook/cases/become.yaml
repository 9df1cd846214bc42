- hosts: all
  gather_facts: false
  become: true
  tasks:
    - {shell: whoami; echo $HOME, register: r_root}
    - {copy: {content: x, dest: /w/by-root}}
    - become: false
      block:
        - {command: whoami, register: r_self}
        - {copy: {content: x, dest: /w/by-carol}}
        - {lineinfile: {path: /w/old, line: x}, register: r_denied, ignore_errors: true}
