- hosts: all
  gather_facts: false
  vars: {settings: {b: 2, a: x, c: false}}
  tasks:
    - {file: {path: /w/a/b, state: directory, mode: "0750", owner: alice}, register: r_folder}
    - {file: path=/w/a/b state=directory mode=0750, register: r_folder_again}
    - {file: {path: /w/a/b/t, state: touch, mode: 0600}, register: r_touch}
    - {file: {path: /w/a, recurse: true, mode: "u=rwX,g+rX,o-rwx", group: bob}, register: r_recurse}
    - {file: {path: /w/none}, register: r_absent_file, ignore_errors: true}
    - {file: {path: /w/old, state: directory}, register: r_not_folder, ignore_errors: true}
    - {file: {src: "{{ item }}", dest: /w/link, state: link}, loop: [old, old, none, /w/a], register: r_link, ignore_errors: true}
    - {file: {src: /w/a, dest: /w/old, state: link}, register: r_no_force, ignore_errors: true}
    - {copy: {src: plain.txt, dest: /w/a}, register: r_copy}
    - {copy: {src: plain.txt, dest: /w/a/plain.txt, mode: "0600"}, register: r_mode_only}
    - {copy: {content: "新\n", dest: /w/old, backup: true}, loop: [1, 2], register: r_content}
    - {copy: {content: other, dest: /w/old, force: false}, register: r_kept}
    - {copy: {content: "{{ settings }}", dest: /w/json}}
    - {copy: {content: x, dest: /w/no/such}, register: r_no_folder, ignore_errors: true}
    - {copy: {src: big.bin, dest: /w/made/}, loop: [1, 2], register: r_big}
    - {copy: {src: "{{ item }}", dest: /w/trees, mode: "0640"}, loop: [tree, tree/]}
    - {template: {src: app.j2, dest: /w/app, mode: "0440"}, loop: [1, 2], register: r_template}
    - {stat: {path: "{{ item }}"}, loop: [/w/app, /w/link, /w/none], register: r_stat}
    - {fetch: {src: /w/made/big.bin, dest: fetched}, loop: [1, 2], register: r_fetch}
    - {fetch: {src: /w/app, dest: fetched/flat/, flat: true}, register: r_flat}
    - {fetch: {src: /w/none, dest: fetched}, register: r_fetch_missing, ignore_errors: true}
    - {file: {path: /w/trees/sub, state: absent}, loop: [1, 2], register: r_remove}
