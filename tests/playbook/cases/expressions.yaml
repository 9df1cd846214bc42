- hosts: n1
  gather_facts: false
  vars:
    numbers: [3, 1, 2, 3]
    people: [{name: a, age: 30}, {name: b, age: 20}]
    tree: {a: {x: 1}, b: 2}
    lazy: {good: 1, bad: "{{ nothing }}"}
    broken: "{{ nothing }}"
    raw: !unsafe "{{ kept }}"
  tasks:
    - set_fact:
        r_types: ["{{ 1 }}", "{{ '1' }}", "{{ 1 }}{{ 2 }}", "{{ numbers }}", " {{ 1 }}", "[{{ 1 }}]", "{{ none }}", "a{{ none }}"]
        r_blocks: ["{% if true %}{{ 1 }}{% endif %}", "{% if true %}1{% endif %}", "x {{ tree }}", "{{ 1 }}\n", "a {{ 1 }}\n"]
        r_empty: ["{% if false %}1{% endif %}", "{{ '' }}"]
        r_yaml: [0644, yes, 1.50, "yes"]
        r_undefined: ["{{ a.b.c | default(1) }}", "{{ broken | default(2) }}", "{{ lazy.good }}", "{{ broken is defined }}"]
        r_raw: ["{{ raw }}", "x{{ raw }}", "{{ '{{' }} a }}"]
        r_omit: {a: "{{ nothing | default(omit) }}", b: 1}
        r_lists:
          - "{{ numbers | unique | sort }}"
          - "{{ ['a', 'A'] | unique }}"
          - "{{ numbers | map('string') | join(',') }}"
          - "{{ numbers | select('gt', 1) | length }}"
          - "{{ people | selectattr('age', '>', 25) | map(attribute='name') }}"
          - "{{ numbers | difference([1]) | sort }} {{ numbers | intersect([3]) }} {{ numbers | union([9]) | sort }}"
          - "{{ [1, [2, [3, none]]] | flatten }} {{ [1, [2, [3]]] | flatten(1) }}"
          - "{{ [1, 2] | zip('ab') | list }}"
          - "{{ [1, 2] | product([3]) | list }}"
          - "{{ range(3) | list }} {{ numbers | max }} {{ numbers | sum }} {{ numbers | reverse | first }}"
          - "{{ ['a', 'b'] | map('extract', tree) }}"
        r_maps:
          - "{{ tree | combine({'a': {'y': 2}}) }}"
          - "{{ tree | combine({'a': {'y': 2}}, recursive=true) }}"
          - "{{ tree | dict2items }}"
          - "{{ people | items2dict(key_name='name', value_name='age') }}"
          - "{{ tree.keys() | list }}"
        r_text:
          - "{{ tree | to_json }} {{ tree | to_nice_json }} {{ tree | to_yaml }} {{ tree | to_nice_yaml }}"
          - "{{ '{\"a\": [1]}' | from_json }}"
          - "{{ 'a: 1' | from_yaml }}"
          - "{{ '你好' | b64encode }} {{ '5L2g' | b64decode }} {{ 'a' | hash('sha256') }} {{ \"it's\" | quote }}"
          - "{{ '/a/b.c' | basename }} {{ '/a/b.c' | dirname }} {{ ('b.c' | splitext)[1] }} {{ ['/a', 'b'] | path_join }}"
          - "{{ 'a,b' | split(',') }} {{ '4' | int + 1 }} {{ 'a' | upper }} {{ '%02d' | format(3) }} {{ 1 | type_debug }}"
          - "{{ ['yes', 'no', 'True', 1, 0] | map('bool') }} {{ true | ternary('a', 'b') }} {{ 1 | mandatory }}"
          - "{{ lookup('env', 'HOME') }} {{ lookup('file', 'plain.txt') }}"
        r_patterns:
          - '{{ "npu12" | regex_replace("(\d+)", "<\1>") }}'
          - '{{ "npu12" | regex_search("\d+") }}'
          - '{{ "npu12" | regex_search("([a-z]+)(\d+)", "\2") }}'
          - '{{ "npu12" | regex_search("x") }}'
          - '{{ "a1 b2" | regex_findall("\d") }} {{ "a.b" | regex_escape }}'
          - "{{ 'a\nb'.split('\n') }}"
        r_tests: >-
          {{ ['abc' is match('b'), 'abc' is search('B', ignorecase=true), '1.10' is version('1.9', '>'),
              '8.0.RC1' is version('8.0.RC2', 'lt'), [1] is subset([1, 2]), [1] is superset([2]), [1] is contains(1),
              [1, 0] is any, [1, 0] is all, '' is truthy, 0 is falsy, tree is mapping, 'a' is string] }}
    - debug: {msg: "{{ numbers }}"}
      register: r_debug
    - debug: {var: tree.a}
      register: r_var
    - set_fact: r_words=1 r_message="{{ r_debug.msg }}" r_yes=yes
      when: ["'a\\tb' | length == 3", r_debug is succeeded, r_debug is not changed]
    - assert: {that: [numbers | length == 4, "1 > 2"]}
      register: r_assert
      ignore_errors: true
    - debug: {msg: "{{ broken }}"}
      register: r_broken
      ignore_errors: true
    - debug:
      when: numbers
      register: r_not_boolean
      ignore_errors: true
