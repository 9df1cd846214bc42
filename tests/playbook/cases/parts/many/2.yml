second: "{{ first + 1 }}"
