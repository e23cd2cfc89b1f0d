"""Debian's nginx, as a server to compare with or to post to."""

import subprocess
from pathlib import Path

from harness import eventually
from harness.machine import free_port
from harness.mail import listens

# As in Debian's own nginx.conf.
SETTINGS = """
    {modules} daemon off; user root; worker_processes auto; pid nginx.pid; error_log stderr;
    worker_rlimit_nofile 8192; events {{ worker_connections 4096; }}
    http {{ sendfile on; tcp_nopush on; access_log off; server {{ listen 127.0.0.1:{port}; {directives} }} }}
"""


def start_nginx(folder: Path, cleanup, directives: str, modules: tuple = ()) -> str:
    """Gives its URL."""
    port = free_port()
    loading = "".join(f"load_module /usr/lib/nginx/modules/{name}.so;" for name in modules)
    (folder / "nginx.conf").write_text(SETTINGS.format(port=port, directives=directives, modules=loading))
    server = subprocess.Popen(["/usr/sbin/nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"])
    cleanup.callback(server.wait)
    cleanup.callback(server.terminate)
    eventually(lambda: listens(port), "nginx")
    return f"http://127.0.0.1:{port}/"
