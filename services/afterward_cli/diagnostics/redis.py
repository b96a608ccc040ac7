"""Checks Redis's connection, scripting, memory and persistence settings."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

from redis import AuthenticationError, RedisError, ResponseError

from afterward_cli.diagnostics.check_result import (
    CheckResult,
    check_clock_skew,
    report_error,
    report_ok,
    report_warning,
)
from afterward_cli.diagnostics.rebuild import check_rebuild_due
from afterward_cli.wiring.cluster import ClusterDeployment

_WARNING_MEMORY_FRACTION = 0.9
_PROBE_SCRIPT = "return redis.call('EXISTS', ARGV[1]) + #cmsgpack.pack(1) + #struct.pack('B', 1)"
"""Like the state store's scripts, it uses `cmsgpack`, `struct` and an undeclared key."""


def check_redis(deployment: ClusterDeployment) -> Iterator[CheckResult]:
    """Check that Redis is a reachable primary that runs scripts, evicts nothing and persists its data."""
    store = deployment.resources.enter_context(closing(deployment.open_store()))
    try:
        info = store.client.info()
        server_time, _ = store.client.time()
    except AuthenticationError:
        yield report_error(
            "Authentication failed.", "Correct AFTERWARD_REDIS_URL; percent-encode the password."
        )
        return
    except RedisError as error:
        yield report_error(
            f"Cannot use it: {error}",
            "Check that it runs, and AFTERWARD_REDIS_URL. For TLS: rediss://...?ssl_ca_certs=FILE",
        )
        return
    yield report_ok(f"Connected to Redis {info['redis_version']}.")
    yield check_clock_skew(server_time)
    if not deployment.settings.get_required("redis_url").startswith(("rediss:", "unix:")):
        yield report_warning("Patient data travels unencrypted.", "Outside one host, use rediss://.")
    if int(str(info["redis_version"]).partition(".")[0]) < 7:
        yield report_error("This version is too old.", "Upgrade to Redis 7 or later.")
    if info.get("cluster_enabled") or info["role"] != "master":
        yield report_error(
            "It is a replica, or part of a Redis Cluster.", "Set AFTERWARD_REDIS_URL to a single primary."
        )
    yield from _check_scripting(store.client)
    yield from _check_memory(info)
    yield from _check_persistence(store.client, info)
    if info["maxmemory_policy"] == "noeviction":
        store.get_offsets()  # Raises if keys were evicted since the last rebuild.
        yield from check_rebuild_due(store, deployment.site)


def _check_scripting(client: Any) -> Iterator[CheckResult]:
    try:
        client.register_script(_PROBE_SCRIPT)(args=["afterward:doctor"])
    except ResponseError as error:
        yield report_error(
            f"It rejects Lua scripts, so no event can be stored: {error}",
            "Grant the user `+@scripting ~afterward:*`, on a server that is neither sharded nor serverless.",
        )


def _check_memory(info: Any) -> Iterator[CheckResult]:
    if (policy := info["maxmemory_policy"]) == "noeviction":
        yield report_ok("It evicts nothing.")
    else:
        yield report_error(
            f"When full it would evict keys ({policy}), so the services refuse to use it.",
            "Set `maxmemory-policy noeviction` in its configuration.",
        )
    if (
        used_fraction := info["used_memory"] / (info["maxmemory"] or float("inf"))
    ) > _WARNING_MEMORY_FRACTION:
        report = report_error if used_fraction >= 1 else report_warning
        yield report(f"Its memory is {used_fraction:.0%} full.", "Raise `maxmemory`.")


def _check_persistence(client: Any, info: Any) -> Iterator[CheckResult]:
    remediation = "Run `redis-cli config set appendonly yes`, and set the same in its configuration."
    if "err" in (info.get("aof_last_write_status"), info.get("rdb_last_bgsave_status")):
        yield report_error("Its last write to disk failed.", "Free some disk space, and read its log.")
    if info.get("aof_enabled"):
        yield report_ok("It logs each write to disk.")
        return
    try:
        snapshot_schedule = client.config_get("save").get("save")
    except RedisError:  # Managed services disable CONFIG.
        yield report_warning(
            "It has no append-only file, and does not say whether it saves snapshots.", remediation
        )
        return
    if snapshot_schedule:
        yield report_warning("It saves only snapshots, so a restart reads much of Kafka again.", remediation)
    else:
        yield report_error("It saves nothing, so a restart empties the state store.", remediation)
