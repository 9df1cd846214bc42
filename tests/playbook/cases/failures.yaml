- hosts: all
  gather_facts: false
  vars: {r_log: []}
  tasks:
    - block:
        - block:
            - {name: inner, fail: {msg: why}, when: inventory_hostname != 'n3'}
            - {set_fact: {r_log: "{{ r_log + ['block'] }}"}}
          always:
            - {set_fact: {r_log: "{{ r_log + ['inner always'] }}"}}
      rescue:
        - {set_fact: {r_log: "{{ r_log + [ansible_failed_task.name, ansible_failed_result.msg] }}"}}
      always:
        - {set_fact: {r_log: "{{ r_log + ['always'] }}"}}
    - {debug: {}, changed_when: true, notify: mark}
    - block:
        - {command: "false", when: inventory_hostname == 'n1'}
      rescue:
        - {fail: {}}
        - {command: touch /w/not-reached}
      always:
        - {command: touch /w/always}
    - {set_fact: {r_left: "{{ [ansible_play_hosts, ansible_play_batch, ansible_play_hosts_all] }}"}}
  handlers:
    - {name: mark, command: touch /w/handled}
