- hosts: all
  gather_facts: false
  vars: {r_log: [], in_play: play, shadowed: play}
  pre_tasks:
    - set_fact: {r_before: "{{ [base_default, web_var, late_default | default('none')] }}"}
  roles:
    - base
    - base
    - {role: web, number: 81, in_set_fact: parameter}
    - {role: web, number: 81, in_set_fact: parameter}
    - {role: web, vars: {number: 82}, when: inventory_hostname != 'n2'}
    - repeats
    - repeats
    - elsewhere
  tasks:
    - set_fact: {r_after: "{{ [number, web_var, shadowed, role_name | default('none')] }}"}
    - {import_role: {name: base, tasks_from: other}, vars: {base_default: imported}}
    - include_role: {name: late}
      loop: [1, 2]
      loop_control: {loop_var: turn}
    - set_fact: {r_private: "{{ late_default | default('none') }}"}
    - include_role: {name: "{{ 'la' ~ 'te' }}", public: true, vars_from: more, apply: {environment: {TAG: applied}}}
      vars: {turn: 3}
      when: inventory_hostname != 'n3'
    - set_fact: {r_public: "{{ [late_default | default('none'), late_var | default('none')] }}"}
      when: inventory_hostname != 'n3'
    - {debug: {}, changed_when: true, notify: "web : reload"}
  handlers:
    - {name: own, listen: anything, set_fact: {r_log: "{{ r_log + ['play handler'] }}"}}
