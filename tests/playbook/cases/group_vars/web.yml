from_file: "{{ level }}-file"
peer: "{{ hostvars.n3.level }}"
