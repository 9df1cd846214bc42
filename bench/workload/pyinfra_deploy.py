from pyinfra import host
from pyinfra.operations import files, server

b = f"/tmp/w20/{host.name}"
for i in range(5):
    files.directory(path=f"{b}/d{i}")
for i in range(5):
    files.template(src="t.j2", dest=f"{b}/d{i}/f", h=host.name, n=i)
for i in range(10):
    server.shell(commands=[f"uname -r; test -d {b}/d{i % 5}"])
