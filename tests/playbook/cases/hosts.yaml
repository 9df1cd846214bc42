all:
  vars: {ansible_user: root, level: all}
  children:
    lab:
      vars: {level: lab, ports: [1, 2], flag: yes}
      children:
        web:
          vars: {level: web}
          hosts:
            n[1:2]: {ansible_host: "10.77.0.1{{ inventory_hostname[1] }}", own: 7, words: a b}
        db:
          hosts:
            n3: {ansible_host: 10.77.0.13, ansible_port: 22, level: host}
