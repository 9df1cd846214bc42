- hosts: all
  roles: [server]
