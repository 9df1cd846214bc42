- hosts: lab
  vars: {played: play, extra: play, strong: play}
  vars_files: [parts/vars.yaml]
  tasks:
    - set_fact: {strong: fact, extra: fact, frozen: "{{ played }}"}
    - vars: {played: block, inner: block}
      block:
        - vars: {inner: task, strong: task}
          set_fact:
            r_order: "{{ [level, played, inner, strong, extra, typed, frozen, filed, from_extra_file | default(0)] }}"
            r_inventory: "{{ [own | default(0), words | default(0), ports, flag, from_file | default(0), ansible_host] }}"
            r_magic: "{{ [groups, group_names, inventory_hostname_short, ansible_play_hosts, ansible_check_mode] }}"
            r_others: "{{ groups.web | map('extract', hostvars, 'ansible_host') }} {{ hostvars.n1.strong }}"
            r_private: "{{ hostvars.n1.played is defined }}"
            r_facts:
              - "{{ [ansible_hostname, ansible_nodename, ansible_fqdn, ansible_architecture, ansible_kernel, ansible_system] }}"
              - "{{ [ansible_distribution, ansible_distribution_version, ansible_distribution_major_version] }}"
              - "{{ [ansible_distribution_release, ansible_os_family, ansible_memtotal_mb, ansible_python_version] }}"
              - "{{ [ansible_processor_vcpus, ansible_processor_nproc, ansible_all_ipv4_addresses, ansible_eth0.ipv4.address] }}"
              - "{{ [ansible_user_id, ansible_user_dir, ansible_user_uid, ansible_env.HOME, ansible_interfaces | sort] }}"
              - "{{ [ansible_facts.machine, ansible_facts['hostname'], ansible_date_time.date | length] }}"
- {hosts: "web:&lab:!n2", gather_facts: false, tasks: [set_fact: {r_a: "{{ ansible_play_hosts }}"}]}
- {hosts: "n*,!db", gather_facts: false, tasks: [set_fact: {r_b: "{{ ansible_play_hosts }}"}]}
- {hosts: "lab[1:]", gather_facts: false, tasks: [set_fact: {r_c: "{{ ansible_play_hosts }}"}]}
- {hosts: [db, "~n[12]"], gather_facts: false, tasks: [set_fact: {r_d: "{{ ansible_play_hosts }}"}]}
- {hosts: "lab[-1]", gather_facts: false, tasks: [set_fact: {r_e: "{{ ansible_play_hosts }}"}]}
- {hosts: nobody, gather_facts: false, tasks: [fail: {}]}
