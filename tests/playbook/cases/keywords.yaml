- hosts: all
  gather_facts: false
  force_handlers: true
  module_defaults:
    ansible.builtin.copy: {mode: "0600"}
  tasks:
    - {setup: {filter: "ansible_distribution*"}, register: found}
    - set_fact: {r_filtered: "{{ [ansible_distribution, ansible_kernel is defined] }}"}
    - setup: {filter: [pkg_mgr, kernel]}
    - set_fact: {r_facts: "{{ [ansible_pkg_mgr, ansible_facts.kernel, ansible_distribution] }}"}
    - {copy: {src: /w/old, dest: /w/copied, remote_src: true}, register: r_copied, throttle: 1}
    - {copy: {src: /w/old, dest: /w/copied, remote_src: true}, register: r_same}
    - {copy: {src: /w/none, dest: /w/copied, remote_src: true}, register: r_missing, ignore_errors: true}
    - shell: mkdir -p /w/tree/sub && echo a > /w/tree/sub/a
    - {copy: {src: /w/tree, dest: /w/into, remote_src: true, mode: preserve}, register: r_tree}
    - {copy: {src: /w/tree/, dest: /w/contents, remote_src: true, mode: preserve}}
    - {action: command hostname, register: r_action}
    - {local_action: {module: command, cmd: echo here}, register: r_local}
    - {command: echo there, connection: local, register: r_connection}
    - {set_fact: {r_delegated: true}, delegate_to: n3, delegate_facts: true, run_once: true}
    - pause: {seconds: 1}
    - wait_for_connection: {timeout: 20}
    - {command: echo polled, async: 20, poll: 1, register: polled}
    - {shell: sleep 30, async: 1, poll: 1, register: late, ignore_errors: true}
    - {shell: "sleep 2; echo left | tee /w/left", async: 20, poll: 0, register: job}
    - {async_status: {jid: "{{ job.ansible_job_id }}"}, register: done, until: done is finished, retries: 20, delay: 1}
    - async_status: {jid: "{{ job.ansible_job_id }}", mode: cleanup}
    - {async_status: {jid: "{{ job.ansible_job_id }}"}, register: gone, ignore_errors: true}
    - {blockinfile: {path: /w/old, block: a}, async: 20, poll: 1, register: module}
    - set_fact:
        r_async: "{{ [polled.stdout_lines, polled.rc, late is failed, job is finished, job is started] }}"
        r_status: "{{ [done.stdout, done is changed, gone is failed, module is changed] }}"
- hosts: all
  gather_facts: false
  force_handlers: true
  max_fail_percentage: 40
  tasks:
    - {debug: {}, changed_when: true, notify: forced}
    - {fail: {}, when: inventory_hostname == 'n1'}
    - copy: {content: x, dest: /w/below-the-limit}
  handlers:
    - {name: forced, copy: {content: x, dest: /w/forced}}
