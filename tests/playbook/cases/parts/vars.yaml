filed: {a: "{{ played }}"}
