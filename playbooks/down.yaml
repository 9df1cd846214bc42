# What `fleet down` does, on the hosts that answer. The inventory's before_down and after_down hooks go around it.

- name: down
  hosts: all
  gather_facts: false
  tasks:
    - block:
        - name: Stop everything, last started first
          stop: {which: all}
      always:
        - name: Restore the kernel settings
          tune: {state: restored}
