#!/usr/bin/env python3
"""Runs ClickHouse servers on loopback, as the shards of a store, until its input ends.

Usage: cluster.py [SHARDS [CERT KEY]]. It needs `clickhouse-server` on the PATH, and starts two by
default. With a certificate and its key in PEM files, they speak HTTPS.

Its first line of output is the shards' URLs, with commas between. The user `default` has no
password, and `guarded` has `open sesame`. Each line of input is a command, answered by `ok`:

    kill N     ends shard N, counted from 0, with SIGKILL
    start N    starts it again, with the same port and data
    pause N    freezes it with SIGSTOP
    resume N   lets it go on
"""

import ctypes
import http.client
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

CONFIG = """<yandex>
  <logger><level>warning</level><console>1</console></logger>
  <listen_host>127.0.0.1</listen_host>
  <http_port>{http}</http_port>
  <tcp_port>{native}</tcp_port>
  <path>{folder}/data/</path>
  <users_config>{folder}/users.xml</users_config>
  <timezone>UTC</timezone>
  <keep_alive_timeout>10</keep_alive_timeout>
  <mark_cache_size>67108864</mark_cache_size>
  <!-- Or merged parts pile up for eight minutes, and take long to remove at the end. -->
  <merge_tree><old_parts_lifetime>1</old_parts_lifetime></merge_tree>
  {tls}
</yandex>"""
TLS = """<https_port>{}</https_port><openSSL><server>
  <certificateFile>{}</certificateFile><privateKeyFile>{}</privateKeyFile>
  <verificationMode>none</verificationMode>
</server></openSSL>"""
PR_SET_PDEATHSIG = 1
ACCESS = "<networks><ip>127.0.0.1</ip></networks><profile>default</profile><quota>default</quota>"
USERS = f"""<yandex>
  <profiles><default>
    <max_threads>2</max_threads>
    <background_pool_size>4</background_pool_size>
    <background_schedule_pool_size>1</background_schedule_pool_size>
  </default></profiles>
  <users>
    <default><password></password>{ACCESS}</default>
    <guarded><password>open sesame</password>{ACCESS}</guarded>
  </users>
  <quotas><default></default></quotas>
</yandex>"""


class Shard:
    def __init__(self, folder: Path, ports: list[int], pem_files: list[str]) -> None:
        self.folder, (self.port, native, secure) = folder, ports
        self.url = f"https://127.0.0.1:{secure}" if pem_files else f"http://127.0.0.1:{self.port}"
        tls = TLS.format(secure, *(Path(file).resolve() for file in pem_files)) if pem_files else ""
        folder.mkdir()
        config = CONFIG.format(http=self.port, native=native, folder=folder, tls=tls)
        (folder / "config.xml").write_text(config)
        (folder / "users.xml").write_text(USERS)
        self.launch()

    def launch(self) -> None:
        command = ["clickhouse-server", f"--config-file={self.folder}/config.xml"]
        with open(self.folder / "log", "ab") as log:
            self.process = subprocess.Popen(
                command,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                # It must not outlive this script, however that ends.
                preexec_fn=lambda: ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL),
            )

    def wait(self) -> None:
        deadline = time.monotonic() + 120
        while self.process.poll() is None and time.monotonic() < deadline:
            connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=5)
            try:
                connection.request("GET", "/ping")
                if connection.getresponse().status == 200:
                    return
            except OSError:
                time.sleep(0.05)
            finally:
                connection.close()
        sys.exit(f"ClickHouse did not start:\n{(self.folder / 'log').read_text()}")

    def start(self) -> None:
        self.kill()
        self.launch()
        self.wait()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def pause(self) -> None:
        self.process.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self.process.send_signal(signal.SIGCONT)


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def main() -> None:
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 2
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with ExitStack() as cleanup:
        root = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="spanwire-cluster-")))
        ports, shards = free_ports(3 * count), []
        for number in range(count):
            shards.append(Shard(root / str(number), ports[number::count], sys.argv[2:4]))
            cleanup.callback(shards[-1].kill)
        for shard in shards:
            shard.wait()
        print(",".join(shard.url for shard in shards), flush=True)
        verbs = {"kill": Shard.kill, "start": Shard.start, "pause": Shard.pause, "resume": Shard.resume}
        for line in sys.stdin:
            verb, which = line.split()
            verbs[verb](shards[int(which)])
            print("ok", flush=True)


if __name__ == "__main__":
    main()
