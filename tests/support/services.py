"""PostgreSQL, Redis, S3 and nginx of a test's own, on loopback."""

import glob
import http.client
import itertools
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import psutil
import psycopg

from support.ports import reserved_port

PASSWORD = "hunter2-secret"
_PLACES = ["/usr/sbin", *sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)]
_AS_ROOT = os.geteuid() == 0


def _find(*names):
    path = os.pathsep.join([*_PLACES, os.environ["PATH"]])
    found = next(filter(None, (shutil.which(name, path=path) for name in names)), None)
    assert found, f"{names[0]} is missing: apt-get install postgresql redis-server nginx-light"
    return found


def _signal_all(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


class Service:
    """A server with a folder and a port, which it keeps over restarts. Enter it with `with`."""

    quit_signal = signal.SIGKILL
    account = None

    def __enter__(self):
        with ExitStack() as stack:
            self.port = stack.enter_context(reserved_port())
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="manywire-")))
            self._process = None
            stack.callback(self.stop)
            self.command = self.prepare()
            self.start()
            self._held = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._held.close()

    def start(self):
        """Start it, unless it is running, and wait until it answers."""
        if self._process:
            return
        with open(log := self.folder / "log", "ab") as output:
            self._process = subprocess.Popen(
                self.command, cwd=self.folder, stdout=output, stderr=output, user=self.account
            )
        deadline = time.monotonic() + 60
        while True:
            with suppress(OSError, psycopg.OperationalError):
                self.probe()
                return
            assert self._process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.03)

    def stop(self):
        """End it as a crash would."""
        if process := self._process:
            self._process = None
            process.send_signal(self.quit_signal)
            process.wait()

    def restart(self):
        self.stop()
        self.start()

    def processes(self):
        """Give its first process, and then that one's children."""
        parent = psutil.Process(self._process.pid)
        return [parent, *parent.children()]

    @contextmanager
    def frozen(self):
        """Keep its connections open, and answer none of them, for the length of a block."""
        self._process.send_signal(signal.SIGSTOP)  # First, so that it has no further children.
        processes = self.processes()
        try:
            _signal_all(processes, signal.SIGSTOP)
            yield
        finally:
            _signal_all(reversed(processes), signal.SIGCONT)

    def probe(self):
        socket.create_connection(("127.0.0.1", self.port)).close()


class Postgres(Service):
    quit_signal = signal.SIGQUIT
    account = "nobody" if _AS_ROOT else None  # PostgreSQL refuses to run as root.
    _names = itertools.count()

    def __init__(self, *, fsync=False):
        # A killed server keeps its commits without fsync, since the machine stays up.
        self._fsync = fsync

    def prepare(self):
        (self.folder / "password").write_text(PASSWORD)
        if self.account:
            shutil.chown(self.folder, self.account)
        flags = "-D data -U manywire -A password --pwfile password -E UTF8 --no-locale --no-sync"
        subprocess.run(
            [_find("initdb"), *flags.split()],
            cwd=self.folder,
            user=self.account,
            check=True,
            stdout=subprocess.DEVNULL,
        )
        flags = f"-D data -h 127.0.0.1 -p {self.port} -c fsync={self._fsync} -c shared_buffers=16MB"
        return [_find("postgres"), *flags.split(), "-k", ""]

    def url(self, database="postgres"):
        return f"postgresql://manywire:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self, options=""):
        """Give the URL of an empty database."""
        name = f"chats{next(self._names)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return self.url(name)

    def probe(self):
        psycopg.connect(self.url(), connect_timeout=5).close()


class Redis(Service):
    def prepare(self):
        flags = f"--bind 127.0.0.1 --port {self.port} --requirepass {PASSWORD}"
        return [_find("redis-server", "valkey-server"), *flags.split(), "--save", ""]

    def url(self, database=0):
        return f"redis://:{PASSWORD}@127.0.0.1:{self.port}/{database}"


class S3(Service):
    """moto's server, which speaks S3's protocol."""

    _names = itertools.count()

    def prepare(self):
        self.url = f"http://127.0.0.1:{self.port}"
        return [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(self.port)]

    def new_bucket(self):
        """Return the `s3://` URL of an empty bucket, and the environment that reaches it."""
        name = f"chats{next(self._names)}"
        with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request("PUT", f"/{name}")
            assert connection.getresponse().status == 200
        keys = {"ACCESS_KEY_ID": "manywire", "SECRET_ACCESS_KEY": PASSWORD}
        settings = {"ENDPOINT": self.url, "ALLOW_HTTP": "true", "REGION": "us-east-1", **keys}
        return f"s3://{name}/files", {f"AWS_{key}": value for key, value in settings.items()}


class Nginx(Service):
    """Takes the inside of an `http` block, in which `listen 80` stands for its own port."""

    def __init__(self, site):
        self._site = site

    def prepare(self):
        self.url = f"http://127.0.0.1:{self.port}"
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (self.folder / "nginx.conf").write_text(
            f"""daemon off; master_process off; pid nginx.pid; error_log stderr;
            events {{ worker_connections 4096; }}
            http {{
                access_log off;
                {" ".join(f"{kind}_temp_path {kind};" for kind in kinds)}
                {self._site.replace("listen 80;", f"listen 127.0.0.1:{self.port};")}
            }}"""
        )
        return [_find("nginx"), "-p", self.folder, "-c", "nginx.conf", "-e", "stderr"]


def nginx_before(url, settings=""):
    """Give an nginx that proxies to one server, with its defaults and these `location` settings."""
    return Nginx(f"server {{ listen 80; location / {{ proxy_pass {url}; {settings} }} }}")
