- hosts: all
  gather_facts: false
  environment: {TAG: play, N: 1}
  tasks:
    - {command: 'echo "a  b" $HOME ~ > x', register: r_words}
    - {ansible.builtin.command: {argv: [printf, '%s\n\n', "你 好"]}, register: r_argv}
    - {command: pwd chdir=/w, register: r_chdir}
    - {command: cat, args: {stdin: text}, register: r_stdin}
    - {command: touch /w/new creates=/w/ol*, register: r_creates}
    - {command: touch new, args: {chdir: /w, removes: absent}, register: r_removes}
    - {command: no-such-program, register: r_missing, ignore_errors: true}
    - shell: |
        echo $TAG $N a=b
        echo oops >&2
        exit 3
      environment: {TAG: task}
      register: r_failed
      ignore_errors: true
    - {shell: 'echo ${BASH_VERSION:+bash}', args: {executable: /bin/bash}, register: r_bash}
    - {shell: 'printf "\173\173 7*7 \175\175"', register: r_data}
    - {copy: {content: "{{ r_data.stdout }}", dest: /w/data}}
    - {shell: exit 1, register: r_judged, failed_when: r_judged.rc > 1, changed_when: false}
    - {shell: echo bad, register: r_condemned, failed_when: "'bad' in r_condemned.stdout", ignore_errors: true}
    - {script: hello.sh "a b" c, args: {chdir: /w}, register: r_script}
    - {script: {cmd: hello.sh, creates: /w/made}, register: r_script_skipped}
    - {shell: echo x >> /w/count; wc -l < /w/count, register: r_until, until: r_until.stdout == '2', delay: 0}
    - {command: "true", register: r_never, until: false, retries: 2, delay: 0, ignore_errors: true}
    - {command: "false", register: r_retries, retries: 1, delay: 0, ignore_errors: true}
    - {command: "test {{ item }} != 2", loop: [1, 2, 3], when: item < 3, register: r_loop, ignore_errors: true}
    - {command: echo secret, no_log: true, register: r_secret}
