from_file: "{{ level }}-file"
