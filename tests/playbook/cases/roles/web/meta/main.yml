dependencies:
  - base
  - {role: base, from_web: "{{ number }}"}
