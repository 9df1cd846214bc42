- hosts: all
  gather_facts: false
  any_errors_fatal: true
  tags: fatal
  tasks:
    - block:
        - {fail: {}, when: inventory_hostname == 'n2'}
        - {command: touch /w/not-reached}
      rescue:
        - {command: touch /w/rescued}
    - block:
        - {fail: {}, when: inventory_hostname == 'n2'}
        - {command: touch /w/not-reached}
      always:
        - {command: touch /w/always}
- hosts: web
  gather_facts: false
  tags: once
  tasks:
    - {fail: {}, run_once: true}
    - {command: touch /w/not-reached}
- hosts: all
  gather_facts: false
  serial: 1
  tags: serial
  tasks:
    - {fail: {}, when: inventory_hostname == 'n2'}
    - {command: touch /w/reached}
