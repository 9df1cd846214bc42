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
    - become_user: bob
      block:
        - {shell: whoami; echo $HOME, register: r_bob}
        - {lineinfile: {path: /w/by-bob, line: x, create: true}}
        - {blockinfile: {path: /w/block-by-bob, block: x, create: true}}
        - {command: whoami, become: false, register: r_not_become}
        - {command: whoami, vars: {ansible_become_user: alice}, register: r_variable}
    - {command: whoami, become_user: "{{ 'car' ~ 'ol' }}", register: r_same}
    - {blockinfile: {path: /w/block-by-root, block: x, create: true}}
