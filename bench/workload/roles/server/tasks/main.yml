# Only `file` and `template` are fleet's own tasks.
- apt: {name: lab-tool}
- group: {name: "{{ account }}"}
- user: {name: "{{ account }}", group: "{{ account }}", groups: docker, append: true}
- file: {path: "{{ folder }}/release", state: directory}
- get_url: {url: "{{ mirror }}/tree.tar.gz", dest: "{{ folder }}/tree.tar.gz", mode: "0644"}
- unarchive: {src: "{{ folder }}/tree.tar.gz", dest: "{{ folder }}/release", remote_src: true}
- git: {repo: /srv/repo, dest: "{{ folder }}/fork", version: v2}
- pip: {name: lab-lib, extra_args: --no-index --find-links /srv --break-system-packages}
- template: {src: t.j2, dest: "{{ folder }}/settings"}
  vars: {h: "{{ inventory_hostname }}", n: 0}
  notify: Restart
- blockinfile: {path: /etc/security/limits.conf, block: "{{ account }} - memlock unlimited"}
- blockinfile: {path: /etc/profile, block: "export SERVING={{ folder }}"}
- replace: {path: /etc/login.defs, regexp: '^UMASK\s+022', replace: UMASK 027}
- find: {paths: "{{ folder }}/release", patterns: "*.py"}
  register: found
- slurp: {src: "{{ found.files[0].path }}"}
- service: {name: lab-daemon, state: started}
