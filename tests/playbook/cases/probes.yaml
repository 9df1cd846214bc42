- hosts: all
  gather_facts: false
  vars: {url: "http://127.0.0.1:8000"}
  tasks:
    - {uri: {url: "{{ url }}/a", return_content: true, headers: {X-Tag: t}}, register: r_get}
    - {uri: {url: "{{ url }}", method: POST, body: {a: [1]}, body_format: json}, register: r_post}
    - {uri: {url: "{{ url }}", method: POST, body: {a: b c}, body_format: form-urlencoded}, register: r_form}
    - {uri: {url: "{{ url }}/missing"}, register: r_missing, ignore_errors: true}
    - {uri: {url: "{{ url }}/missing", status_code: [200, 404]}, register: r_expected}
    - {uri: {url: "http://127.0.0.1:9"}, register: r_refused, ignore_errors: true}
    - {wait_for: {port: 8000}, register: r_port}
    - {wait_for: {port: 9, state: stopped}, register: r_stopped}
    - {wait_for: {port: 9, timeout: 1}, register: r_timeout, ignore_errors: true}
    - {wait_for: {path: /w/old, search_regex: '^b=(\d)'}, register: found}
    - {set_fact: {r_found: "{{ found.match_groups }}"}}
