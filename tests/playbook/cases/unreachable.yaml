- hosts: all
  gather_facts: false
  tasks:
    - block:
        - {command: touch /w/first, ignore_errors: true}
      rescue:
        - {debug: {}}
      always:
        - {debug: {}}
    - {set_fact: {r_left: "{{ ansible_play_hosts }}"}}
