- hosts: all
  gather_facts: false
  tasks:
    - lineinfile: {path: /w/old, line: end}
    - {lineinfile: {path: /w/old, line: end}, register: r_again}
    - lineinfile: {path: /w/old, regexp: ^a=, line: a=4}
    - lineinfile: {path: /w/old, regexp: ^a=, line: a=0, firstmatch: true, mode: "0600"}
    - lineinfile: {path: /w/old, regexp: ^c=, line: c=1, insertafter: ^a=}
    - lineinfile: {path: /w/old, line: top, insertbefore: BOF}
    - lineinfile: {path: /w/old, line: 中, insertbefore: ^b}
    - lineinfile: {path: /w/old, line: tail, insertbefore: ^nowhere}
    - lineinfile: {path: /w/old, regexp: '^b=(\d)', line: 'b=\g<1>0', backrefs: true}
    - lineinfile: {path: /w/old, regexp: ^z, line: z, backrefs: true}
    - lineinfile: {path: /w/old, search_string: as, line: "[x]"}
    - {lineinfile: {path: /w/old, regexp: ^t, state: absent}, register: r_removed}
    - {lineinfile: {path: /w/none, line: x}, register: r_missing, ignore_errors: true}
    - {lineinfile: {path: /w/none, line: x, state: absent}, register: r_nothing}
    - {lineinfile: {path: /w/new/file, line: x, create: true}, register: r_created}
