- hosts: all
  gather_facts: false
  tasks:
    - {set_fact: {r_untagged: 1}}
    - {set_fact: {r_a: 1}, tags: a}
    - {set_fact: {r_ab: 1}, tags: [a, b]}
    - {set_fact: {r_always: 1}, tags: always}
    - {set_fact: {r_always_b: 1}, tags: "always,b"}
    - {set_fact: {r_never: 1}, tags: [never, hidden]}
    - {block: [set_fact: {r_inherited: 1}], tags: a}
    - {import_tasks: parts/tasks.yaml, vars: {given: 1}, tags: c}
