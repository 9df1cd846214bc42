# Makes a new Ascend host ready for `fleet up`. The NPU driver and firmware are not part of it.
#
#     fleet run prepare-hosts -i lab.yaml -e weights_share=nas:/models --check --diff
#
# It needs Ansible's modules: pip install ".[ansible]". It never restarts Docker, since colleagues' containers may run.

- name: Prepare the hosts
  hosts: all
  become: true
  vars:
    is_debian: "{{ ansible_os_family == 'Debian' }}"
  pre_tasks:
    - name: Find out who logs in
      command: id -un
      become: false
      register: login
      changed_when: false
      check_mode: false
      tags: always

  tasks:
    - name: Docker
      tags: docker
      block:
        - name: Look for Docker
          shell: command -v dockerd
          register: dockerd
          changed_when: false
          failed_when: false
          check_mode: false
        - &refresh
          name: Refresh the list of packages
          apt: {update_cache: true}
          changed_when: false
          when: is_debian and dockerd.rc != 0
        - name: Install Docker
          package: {name: "{{ docker_package | default('docker.io' if is_debian else 'docker') }}"}
          ignore_errors: &dry "{{ ansible_check_mode }}"  # a dry run has not refreshed the list
          when: dockerd.rc != 0
        - name: Start Docker, now and at each boot
          service: {name: docker, state: started, enabled: true}
          when: ansible_service_mgr == 'systemd' and not (ansible_check_mode and dockerd.rc != 0)
        - name: Make the docker group
          group: {name: docker, system: true}
        - name: Let the users run Docker
          user: {name: "{{ item }}", groups: docker, append: true}
          loop: "{{ docker_users | default([login.stdout]) | reject('eq', 'root') }}"
          when: not (ansible_check_mode and dockerd.rc != 0)

    - name: Raise the limits of open files and locked memory
      tags: limits
      copy:
        dest: /etc/security/limits.d/90-fleet.conf
        mode: "0644"
        content: |
          {% for user in ('*', 'root') %}
          {{ user }} - nofile {{ open_files | default(1048576) }}
          {{ user }} - memlock unlimited
          {% endfor %}

    - name: Time
      tags: time
      vars:
        chrony: "{{ 'chrony' if is_debian else 'chronyd' }}"
      block:
        - name: Look for a service that keeps the time
          shell: command -v chronyd || command -v ntpd || systemctl is-active systemd-timesyncd
          register: clock
          changed_when: false
          failed_when: false
          check_mode: false
        - name: Use chrony, unless another service keeps the time and no servers are named
          when: clock.rc != 0 or time_servers is defined
          block:
            - <<: *refresh
              when: is_debian and 'chronyd' not in clock.stdout
            - name: Install chrony
              package: {name: chrony}
              ignore_errors: *dry
              when: "'chronyd' not in clock.stdout"
            - name: Name the time servers
              blockinfile:
                path: "{{ '/etc/chrony/chrony.conf' if is_debian else '/etc/chrony.conf' }}"
                marker: "# {mark} fleet"
                create: true
                mode: "0644"
                block: |
                  {% for server in [time_servers] | flatten %}
                  server {{ server }} iburst
                  {% endfor %}
              when: time_servers is defined
              notify: Restart chrony
            - name: Start chrony, now and at each boot
              service: {name: "{{ chrony }}", state: started, enabled: true}
              when: ansible_service_mgr == 'systemd' and not ansible_check_mode

    - name: Weights
      tags: weights
      when: weights_share is defined
      vars:
        folder: "{{ weights_path | default('/weights') }}"
        kind: "{{ weights_type | default('nfs') }}"
        options: "{{ weights_options | default('_netdev,nofail') }}"
      block:
        - name: See what is there
          shell: findmnt --noheadings --output SOURCE --mountpoint "$folder" || { ls -A "$folder" 2>&- | head -1; false; }
          environment: {folder: "{{ folder }}"}
          register: mounted
          changed_when: false
          failed_when: false
          check_mode: false
        - name: Never hide files, or another mount
          assert:
            that: mounted.stdout in ('', weights_share)
            fail_msg: "{{ folder }} is in use: it has {{ mounted.stdout }}. Empty it, or set weights_path."
            quiet: true
        - <<: *refresh
          when: is_debian and kind.startswith('nfs') and mounted.rc != 0
        - name: Install the NFS client
          package: {name: "{{ 'nfs-common' if is_debian else 'nfs-utils' }}"}
          ignore_errors: *dry
          when: kind.startswith('nfs') and mounted.rc != 0
        - name: Make the folder
          file: {path: "{{ folder }}", state: directory}
        - name: Mount it now
          command: {argv: [mount, -t, "{{ kind }}", -o, "{{ options }}", "{{ weights_share }}", "{{ folder }}"]}
          when: mounted.rc != 0
        - name: Mount it at each boot
          vars:
            escaped: "{{ folder | replace(' ', '\\040') }}"
          lineinfile:
            path: /etc/fstab
            create: true
            regexp: "^[^#\\s]+\\s+{{ escaped | regex_escape }}\\s"
            line: "{{ weights_share | replace(' ', '\\040') }} {{ escaped }} {{ kind }} {{ options }} 0 0"

  handlers:
    - name: Restart chrony
      service: {name: "{{ 'chrony' if is_debian else 'chronyd' }}", state: restarted}
      when: ansible_service_mgr == 'systemd' and not ansible_check_mode
