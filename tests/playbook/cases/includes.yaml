- hosts: all
  vars: {r_log: [], given: play}
  vars_files: ["parts/{{ ansible_system }}.yaml", [parts/none.yaml, parts/vars.yaml]]
  tasks:
    - {include_tasks: parts/log.yaml, vars: {given: include}}
    - {include_tasks: {file: "parts/{{ 'log' if inventory_hostname == 'n1' else 'gate' }}.yaml"}}
    - {include_tasks: {file: parts/log.yaml}, vars: {given: "{{ item }}"}, loop: [a, b], when: item != 'b' or own is defined}
    - {include_tasks: parts/gate.yaml, when: closed is not defined}
    - {include_tasks: parts/log.yaml, when: false}
    - include_tasks: parts/count.yaml
    - include_tasks: "{{ item }}"
      with_first_found: ["parts/{{ undefined_here }}.yaml", parts/none.yaml, parts/log.yaml]
    - block: [{include_tasks: parts/fail.yaml}]
      rescue: [{set_fact: {r_rescued: "{{ ansible_failed_task.name }}"}}]
    - {include_vars: parts/Linux.yaml, register: r_vars}
    - include_vars: {file: parts/Linux.yaml, name: r_named}
    - include_vars: {dir: parts/many}
    - {set_fact: {r_layers: "{{ [system_word, first, second] }}"}, vars: {system_word: task}}
    - {meta: end_host, when: inventory_hostname == 'n2'}
    - {set_fact: {r_left: "{{ inventory_hostname }}"}, changed_when: true, notify: never}
    - meta: noop
    - meta: reset_connection
    - {command: hostname, register: r_again}
    - {meta: end_play, when: inventory_hostname == 'n1'}
    - fail:
  handlers:
    - {name: never, fail: {}}
- hosts: all
  gather_facts: false
  serial: 1
  tasks:
    - set_fact: {r_next_play: "{{ ansible_system }}"}
    - meta: clear_facts
    - set_fact: {r_cleared: "{{ ansible_system is defined }}"}
    - {meta: end_batch, when: inventory_hostname == 'n1'}
    - set_fact: {r_batch: true}
    - meta: end_play
