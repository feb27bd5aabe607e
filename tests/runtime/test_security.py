"""What another user of the same machine can do with a running cluster."""

import asyncio
import json
import sys
import urllib.request
from contextlib import contextmanager

import psutil
import pytest
from distributed import Client, Security
from distributed.core import rpc

from runtime.fixtures import free_ports
from runtime.launching import mpiexec, running

pytestmark = pytest.mark.cluster

# Holds a cluster open, and notes every address that a rank's Python binds or connects to.
SCRIPT = """
import json, os, sys, time
from pathlib import Path

def note(event, arguments):
    if event in ("socket.connect", "socket.bind", "socket.sendto") and isinstance(arguments[1], tuple):
        print("address", arguments[1][0], flush=True)

sys.addaudithook(note)
import traceprism
from traceprism.runtime.placement import current_client
from traceprism.support.atomic import write_json

@traceprism.collective
def hold(settings):
    client = current_client()
    addresses = [client.scheduler.address, *client.nthreads()]
    write_json(Path("cluster.json"), [addresses, client.security.tls_client_cert, client.security.tls_client_key])
    while not Path("release").exists():
        time.sleep(0.05)

hold(traceprism.load_settings(None, sys.argv[1:]))
"""


@contextmanager
def held_cluster(folder, *overrides):
    with running(*mpiexec(2), sys.executable, "-c", SCRIPT, *overrides, cwd=folder) as command:
        command.reach((folder / "cluster.json").exists)
        sockets = [own for process in command.family() for own in process.net_connections()]
        listening = {tuple(own.laddr) for own in sockets if own.status == psutil.CONN_LISTEN}
        yield *json.loads((folder / "cluster.json").read_text()), listening
        (folder / "release").touch()
        done = command.finish()
    assert done.returncode == 0, done.stderr
    assert set(done.stdout.replace("address", " ").split()) == {"127.0.0.1"}


def read_logs(address, security, timeout):
    async def ask():
        async with rpc(address, connection_args=security.get_connection_args("client"), timeout=timeout) as server:
            return await server.get_logs()

    return asyncio.run(ask())


def credentials(authority, cert, key):
    return Security(require_encryption=True, tls_ca_file=authority, tls_client_cert=cert, tls_client_key=key)


def test_only_the_runs_credentials_open_the_cluster(tmp_path):
    with held_cluster(tmp_path) as (addresses, cert, key, listening):
        assert listening == {("127.0.0.1", int(address.rpartition(":")[2])) for address in addresses}  # no HTTP
        assert len(addresses) == 3

        with Client(addresses[0], security=credentials(cert, cert, key), set_as_default=False) as client:
            assert client.submit(abs, -7).result() == 7
        for address in addresses:
            assert read_logs(address, credentials(cert, cert, key), timeout=60) is not None

        other = Security.temporary()
        trusting = credentials(cert, other.tls_client_cert, other.tls_client_key)  # it is the server that refuses
        for scheme, security in (("tcp", Security()), ("tls", other), ("tls", trusting)):
            with pytest.raises(OSError):
                Client(addresses[0].replace("tls", scheme), security=security, set_as_default=False, timeout=0.5)
            for address in addresses:
                with pytest.raises(OSError):
                    read_logs(address.replace("tls", scheme), security, timeout=0.5)


def test_the_dashboard_opens_on_request_on_the_loopback(tmp_path):
    [port] = free_ports(1)
    with held_cluster(tmp_path, f"run.dashboard={port}") as (addresses, _, _, listening):
        assert ("127.0.0.1", port) in listening
        assert len(listening) == len(addresses) + 1
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://127.0.0.1:{port}/json/identity.json", timeout=60
        ) as page:
            assert len(json.load(page)["workers"]) == 2
