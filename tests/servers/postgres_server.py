"""Starts a private PostgreSQL server on loopback, for the checks that stop, freeze and restart it."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psutil
import psycopg

PASSWORD = "open sesame"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def programs():
    """The folder of the server's programs. Debian keeps them off the PATH."""
    found = shutil.which("pg_ctl") or max(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), default=None)
    assert found, "These checks need PostgreSQL's server. Install it, or put its pg_ctl on the PATH."
    return Path(found).resolve().parent


class Server:
    def __init__(self):
        self.user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
        self.folder = Path(tempfile.mkdtemp(prefix="cbandit-postgres-"))
        self.port = free_port()
        (self.folder / "password").write_text(PASSWORD)
        if self.user:
            shutil.chown(self.folder, self.user)
            shutil.chown(self.folder / "password", self.user)
        options = ["--username=ann", "--pwfile=password", "--auth=scram-sha-256", "--no-sync", "--no-locale"]
        self.run("initdb", *options, "--encoding=UTF8")
        with (self.folder / "data" / "postgresql.conf").open("a") as settings:
            settings.write(
                f"listen_addresses = '127.0.0.1'\nport = {self.port}\nunix_socket_directories = ''\n"
            )
            settings.write("timezone = 'Pacific/Auckland'\nfsync = off\n")
        self.start()

    def run(self, program, *arguments):
        command = [programs() / program, "-D", self.folder / "data", *arguments]
        subprocess.run(command, user=self.user, cwd=self.folder, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        self.run("pg_ctl", "start", "--wait", "--log=log")

    def crash(self):
        self.run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def processes(self):
        postmaster = psutil.Process(int((self.folder / "data" / "postmaster.pid").read_text().split()[0]))
        return [postmaster, *postmaster.children()]

    def emptied(self):
        """Remove every table, and return the database's URL."""
        url = f"postgresql://ann:{PASSWORD.replace(' ', '%20')}@127.0.0.1:{self.port}/postgres"
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        return url

    def remove(self):
        try:
            self.crash()
        finally:
            shutil.rmtree(self.folder)
