"""Other people's programs, which tests run as they are."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest

from tests.rig import eventually


def program(name):
    """Its path, or a skip. Debian keeps servers in /usr/sbin, which is not on a user's PATH."""
    if not (path := shutil.which(name, path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")):
        pytest.skip(f"needs {name}")
    return path


def output_of(*words, **options):
    done = subprocess.run(words, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@contextmanager
def listening(words, port):
    with subprocess.Popen(words) as server:

        def accepts():
            assert server.poll() is None, f"{words[0]} did not start"
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            eventually(accepts)
            yield
        finally:
            server.terminate()


def nginx(folder, server_block, port):
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    paths = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
    file = folder / "nginx.conf"
    file.write_text(
        f"daemon off; master_process off; pid {folder}/nginx.pid; events {{}}\n"
        f"http {{ access_log off; {paths}\n{server_block} }}"
    )
    return listening([program("nginx"), "-e", "stderr", "-c", file], port)


def pgbouncer(folder, database, port):
    """In transaction mode, with fewer sessions than clients."""
    login = f"user={database.username}"
    if database.password:
        login += f" password={database.password}"
    file = folder / "pgbouncer.ini"
    file.write_text(
        f"[databases]\n* = host={database.host} port={database.port or 5432} {login}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = any\npool_mode = transaction\ndefault_pool_size = 3\n"
    )
    # It refuses to run as root.
    user = ["--user=nobody"] if os.geteuid() == 0 else []
    return listening([program("pgbouncer"), "--quiet", *user, file], port)
