# What `fleet up` does. An inventory's `hooks` go before and after the plays of the same name.
# Nothing that runs is stopped until everything that replaces it is prepared and checked.
# `tune` runs on each host. Every other task runs once, for the whole deployment.

- name: claim
  <<: &everywhere {hosts: all, gather_facts: false, any_errors_fatal: true}
  tasks:
    - name: Lock the hosts and see what runs
      claim:
      register: found

- name: check
  <<: *everywhere
  tasks:
    - name: Check the inventory and the hosts
      check: {stage: hosts}
      when: found.anything_new and not ansible_check_mode
    - name: Start to read the weights into free memory
      warm:

- name: prepare
  <<: *everywhere
  tags: prepare  # `fleet check` makes a dry run of these
  tasks:
    - name: Get the image
      image:
    - name: Build the forks
      install:
    - name: Fetch the weights
      weights:
    - name: Fit the containers to the hosts
      container:

- name: check again
  <<: *everywhere
  tasks:
    - name: Decide what has to start
      decide:
      register: decided
    - name: Check the model and the launch environment
      check: {stage: environment}
      when: decided.starting and not ansible_check_mode
    - name: Record the deployment
      record:

- name: tune
  <<: *everywhere
  tasks:
    - name: Tune the kernel
      tune:

- name: launch
  <<: *everywhere
  tasks:
    - name: Stop what is outdated
      stop: {which: outdated}
    - name: Install the forks where there is no image
      install: {stage: live}
      register: installed
    - name: Check what was installed
      check: {stage: environment}
      when: installed.changed and not ansible_check_mode
    - name: Launch
      launch:

- name: verify
  <<: *everywhere
  tasks:
    - name: Send a real request
      verify:
