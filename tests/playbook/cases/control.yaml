- hosts: all
  gather_facts: false
  vars: {r_log: [], gate: true}
  pre_tasks:
    - {debug: {}, changed_when: true, notify: second}
  tasks:
    - {debug: {}, changed_when: inventory_hostname != 'n2', notify: [second, topic]}
    - {debug: {}, notify: unused}
    - meta: flush_handlers
    - {set_fact: {r_log: "{{ r_log + [item] }}"}, with_items: [[1, 2], 3]}
    - set_fact: {r_log: "{{ r_log + [[at, one.key]] }}"}
      loop: "{{ {'a': 1, 'b': 2} | dict2items }}"
      loop_control: {loop_var: one, index_var: at, label: "{{ one.key }}"}
    - {debug: {}, loop: [], register: r_empty}
    - {debug: {}, loop: "{{ nothing }}", when: nothing is defined, register: r_guarded}
    - {debug: {}, loop: [1], when: false, register: r_all_skipped}
    - {command: hostname, run_once: true, register: r_once}
    - {set_fact: {r_first: "{{ inventory_hostname }}"}, run_once: true}
    - {debug: {}, run_once: true, when: inventory_hostname == 'n2', register: r_once_skipped}
    - {shell: "echo {{ inventory_hostname }} > /w/{{ inventory_hostname }}", delegate_to: n3}
    - {command: cat files/plain.txt, delegate_to: localhost, run_once: true, register: r_local}
    - {import_tasks: parts/tasks.yaml, vars: {given: 5}, when: gate}
  post_tasks:
    - {debug: {}, changed_when: true, notify: first, run_once: true}
  handlers:
    - {name: first, listen: topic, set_fact: {r_log: "{{ r_log + ['first'] }}"}, changed_when: true, notify: third}
    - {name: second, set_fact: {r_log: "{{ r_log + ['second'] }}"}}
    - {name: third, set_fact: {r_log: "{{ r_log + ['third'] }}"}}
    - {name: unused, fail: {}}
- hosts: all
  gather_facts: false
  serial: [1, 70%]
  tasks:
    - {set_fact: {r_batch: "{{ [ansible_play_batch, ansible_play_hosts] }}"}, run_once: true}
