- hosts: all
  gather_facts: false
  vars:
    users: [{name: a, keys: [1, 2]}, {name: b}]
    word: text
  tasks:
    - {debug: {}, register: r_dict, with_dict: {a: 1, b: [2]}}
    - {debug: {}, register: r_list, with_list: [[1, 2], 3]}
    - {debug: {}, register: r_one, with_items: "{{ word }}"}
    - {debug: {}, register: r_flattened, with_flattened: [[1, [2, [3]]], 4]}
    - {debug: {}, register: r_indexed, with_indexed_items: [a, b]}
    - {debug: {}, register: r_nested, with_nested: [[1, 2], [a, [b, c]]]}
    - {debug: {}, register: r_together, with_together: [[1, 2], [a]]}
    - {debug: {}, register: r_sub, with_subelements: ["{{ users }}", keys, {skip_missing: true}]}
    - {debug: {}, register: r_sequence, with_sequence: start=0 end=4 stride=2 format=npu%02d}
    - {debug: {}, register: r_counted, with_sequence: count=2}
    - {debug: {}, register: r_short, with_sequence: 2-4}
    - {debug: {}, register: r_glob, with_fileglob: ["*.txt", "none*"]}
    - {debug: {}, register: r_file, with_file: [plain.txt]}
    - {debug: {}, register: r_lines, with_lines: "printf 'a\\nb\\n'"}
    - {debug: {}, register: r_choice, with_random_choice: [only]}
    - {debug: {}, register: r_skip, with_first_found: [{files: [none], skip: true}]}
    - {debug: {}, register: r_paths, with_first_found: [{files: [none, log.yaml], paths: [none, parts]}]}
    - {set_fact: {r_extended: "{{ ansible_loop }}"}, loop: [a, b], loop_control: {extended: true, pause: 0.1}}
    - set_fact:
        r_lookups:
          - "{{ lookup('vars', 'wo' ~ 'rd') }}"
          - "{{ lookup('vars', 'none', default=1) }}"
          - "{{ query('varnames', '^wor') }}"
          - "{{ lookup('ansible.builtin.pipe', 'echo a') }}"
          - "{{ lookup('items', ['a', 'b']) }} {{ lookup('items', [1], wantlist=true) }}"
          - "{{ lookup('file', 'none', errors='ignore') }}"
          - "{{ lookup('env', 'NONE', default='x') }}"
          - "{{ lookup('first_found', ['none', 'files/plain.txt']) }}"
          - "{{ lookup('template', 'roles/web/templates/parts/line.j2', template_vars={'name': 1, 'role_name': 2}) }}"
          - "{{ lookup('password', '/dev/null length=9 chars=digits') is match('^[0-9]{9}$') }}"
          - "{{ lookup('password', '/dev/null', seed='x') }}"
          - "{{ lookup('password', 'secret') }}"
        r_filters:
          - "{{ 'a\n\nb' | comment }}"
          - "{{ ['c', 'cblock', 'erlang', 'xml'] | map('extract', {'c': 'a' | comment('c'), 'cblock': 'a' | comment('cblock'), 'erlang': 'a' | comment('erlang'), 'xml': 'a' | comment('xml')}) }}"
          - "{{ 'a' | comment(decoration='; ', prefix='', postfix_count=2) }}"
          - "{{ ['1.5 GB' | human_to_bytes, '2k' | human_to_bytes, 1536 | human_readable, 5 | human_readable] }}"
          - "{{ [9 | random(seed='x'), [1, 2, 3] | random(seed='x'), [1, 2, 3] | shuffle(seed='x')] }}"
          - "{{ ['a' | md5, 'a' | sha1, 'a' | checksum, 'a' | to_uuid] }}"
          - "{{ 'a' | password_hash('sha512', 'saltsalt') }}"
          - "{{ 'http://u:p@h:1/a?b#c' | urlsplit }}"
          - "{{ ['a%20b+c' | urldecode, '/a/../b' | normpath, '/a/b' | relpath('/a')] }}"
          - "{{ ['%Y' | strftime(86400, utc=true), ('2020-01-02 03:04:05' | to_datetime).day] }}"
          - "{{ [8 | log(2), 2 | pow(3), 9 | root, [1, 2] | symmetric_difference([2, 3]) | sort] }}"
          - "{{ [[1, 2] | zip_longest([3], fillvalue=0), [1, 2, 3] | combinations(2)] }}"
          - "{{ [users | subelements('keys', skip_missing=true), 'a: 1\n---\nb: 2' | from_yaml_all] }}"
          - "{{ {'a': [1, 2]} | combine({'a': [2, 3]}, list_merge='append_rp') }}"
          - "{{ ['/' is directory, '/' is file, '/' is exists, 'a' is abs, '/' is link] }}"
