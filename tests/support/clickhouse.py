"""Debian's clickhouse-server on loopback, as a cluster with the shipped schema."""

import base64
import json
import re
import socket
import subprocess
import urllib.error
import urllib.request
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Optional

from support.daemon import eventually
from support.programs import TOP

SERVER = TOP / "build/clickhouse/usr/sbin/clickhouse-server"  # ./bootstrap test unpacks it
USER, PASSWORD = "pusher", "s3cret: #é\\'\"%41"
CONFIG = """<yandex>
<logger><level>warning</level><console>1</console></logger>
<listen_host>127.0.0.1</listen_host><http_port>{http}</http_port><tcp_port>{tcp}</tcp_port>
<path>{directory}/data/</path><users_config>users.xml</users_config>
<timezone>UTC</timezone><mark_cache_size>67108864</mark_cache_size>
<remote_servers><backtrail>{shards}</backtrail></remote_servers>
</yandex>"""
SHARD = "<shard><replica><host>127.0.0.1</host><port>{}</port></replica></shard>"
ACCESS = "<networks><ip>127.0.0.1</ip></networks><quota>default</quota>"
# The pusher's profile allows every kind of silent loss.
USERS = f"""<yandex>
<profiles><default><max_memory_usage>1000000000</max_memory_usage></default>
<lax><skip_unavailable_shards>1</skip_unavailable_shards>
<input_format_allow_errors_num>1000</input_format_allow_errors_num></lax></profiles>
<quotas><default/></quotas>
<users><default><password/><profile>default</profile>{ACCESS}</default>
<{USER}><password>{PASSWORD}</password><profile>lax</profile>{ACCESS}</{USER}></users>
</yandex>"""


def statements(name: str) -> list[str]:
    text = re.sub(r"(?m)^--.*\n", "", (TOP / "fleet" / name).read_text())
    return [statement for statement in text.split(";") if statement.strip()]


class Shard:
    def __init__(self, directory: Path, http: int, tcp: int, all_tcp: list[int]):
        self.directory, self.url = directory, f"http://127.0.0.1:{http}"
        self.process: Optional["subprocess.Popen[bytes]"] = None
        directory.mkdir()
        (directory / "users.xml").write_text(USERS)
        (directory / "config.xml").write_text(
            CONFIG.format(http=http, tcp=tcp, directory=directory, shards="".join(map(SHARD.format, all_tcp))))

    def start(self) -> None:
        if self.process:
            return
        with open(self.directory / "log", "ab") as log:
            self.process = subprocess.Popen([SERVER, f"--config-file={self.directory}/config.xml"], stdout=log,
                                            stderr=log, cwd=self.directory)
        eventually(self.answers)

    def answers(self) -> bool:
        assert self.process and self.process.poll() is None, (self.directory / "log").read_text()
        try:
            return self.run("SELECT 1") == "1\n"
        except urllib.error.URLError:
            return False

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()
        self.process = None

    def run(self, statement: str) -> str:
        request = urllib.request.Request(f"{self.url}/?output_format_json_quote_64bit_integers=0", statement.encode(),
                                         {"Authorization": "Basic " + base64.b64encode(b"default:").decode()})
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=300) as reply:
                return reply.read().decode()
        except urllib.error.HTTPError as error:
            raise AssertionError(error.read().decode()) from None

    def rows(self, query: str) -> list[dict[str, Any]]:
        return json.loads(self.run(f"{query} FORMAT JSON"))["data"]


class Cluster(ExitStack):
    """Two shards. Pushes and queries go to the first. Nothing merges, so every repeat stays in sight."""

    def __init__(self, directory: Path):
        super().__init__()
        ports = [self.reserve_port() for _ in range(4)]
        self.shards = [Shard(directory / f"shard{i}", ports[i], ports[2 + i], ports[2:]) for i in range(2)]
        self.url, self.rows = self.shards[0].url, self.shards[0].rows
        for shard in self.shards:
            self.callback(shard.kill)

    def reserve_port(self) -> int:
        """It stays bound, without listening, so that nobody takes it while its server is down."""
        holder = self.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return holder.getsockname()[1]

    def start(self) -> None:
        for shard in self.shards:
            shard.start()
            shard.run("SYSTEM STOP MERGES")

    def reset(self) -> None:
        self.start()
        for shard in self.shards:
            for statement in ["DROP DATABASE IF EXISTS backtrail", *statements("schema.sql"), "SYSTEM STOP MERGES"]:
                shard.run(statement)

    def count(self, final: str = "FINAL") -> int:
        return self.rows(f"SELECT count() AS n FROM backtrail.sessions {final}")[0]["n"]

    def ask(self, name: str, **replacements: str) -> list[dict[str, Any]]:
        """A shipped query, with other words for its examples."""
        (query,) = statements(name)
        for old, new in replacements.items():
            assert old in query
            query = query.replace(old, new)
        return self.rows(query)
