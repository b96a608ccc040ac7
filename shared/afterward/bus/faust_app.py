"""A Faust app whose single agent queues a topic's records for another thread."""

import asyncio
import logging
import threading
from collections.abc import Mapping
from contextlib import suppress
from queue import Queue
from tempfile import TemporaryDirectory
from typing import Any

import faust
from aiokafka import TopicPartition
from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaError
from aiokafka.helpers import create_ssl_context
from faust.auth import OAuthCredentials
from faust.transport.drivers import aiokafka as driver
from faust.types import TP
from msgspec import Struct

from afterward.bus.base import PartitionOffsets, Record
from afterward.bus.kafka_config import METADATA_REFRESH_MS, build_kafka_python_config
from afterward.bus.kafka_oauth import TokenProvider
from afterward.settings import Settings

_MAX_QUEUED_EVENTS = 5000
_PROGRESS_INTERVAL_SECONDS = 0.5
_STOP_TIMEOUT_SECONDS = 10


class FetchProgress(Struct):
    """Faust has fetched up to these offsets and is idle, so it will deliver no record below them."""

    offsets: PartitionOffsets


type FaustEvent = tuple[int, Record] | FetchProgress


class _ConsumerThread(driver.AIOKafkaConsumerThread):
    def _create_worker_consumer(self, transport: Any) -> Any:
        consumer = super()._create_worker_consumer(transport)
        # Faust has no setting for this, and would deliver a sender's aborted transactions.
        consumer._isolation_level = "read_committed"
        return consumer

    async def _commit(self, offsets: Mapping[TP, int]) -> bool:
        """Commit `offsets`, ignoring Kafka errors as `Consumer.commit` allows.

        Faust's own method crashes the app when a commit coincides with a rebalance.
        """
        with suppress(KafkaError):
            await self._ensure_consumer().commit(
                {TopicPartition(*tp): offset for tp, offset in offsets.items()}
            )
        return True

    def on_crash(self, msg: str, *fmt: Any, **kwargs: Any) -> None:
        """Suppress Faust's traceback, which would corrupt the JSON log. `FaustApp.error` has the error."""


class _Consumer(driver.Consumer):
    def _new_consumer_thread(self) -> _ConsumerThread:
        return _ConsumerThread(self, loop=self.loop, beacon=self.beacon)


class _Transport(driver.Transport):
    Consumer = _Consumer


class _App(faust.App):
    def _new_transport(self) -> _Transport:
        return _Transport(self.conf.broker_consumer, self)


class FaustApp:
    """Runs Faust in a thread until it is stopped or crashes. It never commits automatically."""

    def __init__(self, settings: Settings, topic: str, group: str) -> None:
        self.events: Queue[FaustEvent] = Queue(_MAX_QUEUED_EVENTS)
        self.partitions: frozenset[int] = frozenset()
        """The assigned partitions. Each rebalance creates a new object."""
        self.error: BaseException | None = None
        self._settings, self._topic_name = settings, settings.kafka_prefix + topic
        self._group = settings.kafka_prefix + group
        self._pending_commits: dict[TP, int] = {}
        self._active_partitions: set[int] = set()
        self._loop, self._commit_requested, self._stopping = asyncio.new_event_loop(), asyncio.Event(), False
        # These loggers can quote a record. Our subclasses log under this module's name.
        for name in ("faust", "mode", "aiokafka", "asyncio", __name__):
            logging.getLogger(name).setLevel(logging.CRITICAL + 1)
        self._thread = threading.Thread(target=self._run_thread, name="faust", daemon=True)
        self._thread.start()

    def commit(self, partition_offsets: PartitionOffsets) -> None:
        """Schedule a commit of `partition_offsets` on the app's event loop, without blocking."""
        offsets = {TP(self._topic_name, partition): offset for partition, offset in partition_offsets.items()}
        self._loop.call_soon_threadsafe(lambda: self._pending_commits.update(offsets))
        self._loop.call_soon_threadsafe(self._commit_requested.set)

    def stop(self) -> None:
        """Flush pending commits and stop the app, waiting at most `_STOP_TIMEOUT_SECONDS`."""
        self._stopping = True
        self._loop.call_soon_threadsafe(self._commit_requested.set)
        self._thread.join(_STOP_TIMEOUT_SECONDS)
        if not self._thread.is_alive():
            self._loop.close()

    def _run_thread(self) -> None:
        """Run the app in this thread until it ends, storing any exception in `error`."""
        asyncio.set_event_loop(self._loop)
        try:
            # Faust requires a data directory, and leaves it empty.
            with TemporaryDirectory(prefix="afterward-faust-") as directory:
                self._app = self._build_app(directory)
                self._loop.run_until_complete(self._serve_app(self._app))
        except BaseException as error:
            self.error = self.error or error

    def _build_app(self, directory: str) -> Any:
        """Return a Faust app, with `directory` as its data directory, whose agent fills `events`."""
        settings, config = self._settings, build_kafka_python_config(self._settings)
        app: Any = _App(
            self._group,
            loop=self._loop,
            broker=[f"kafka://{server}" for server in config["bootstrap_servers"]],
            broker_credentials=_build_credentials(config),
            broker_client_id=config["client_id"],
            broker_session_timeout=settings.takeover_seconds,
            broker_heartbeat_interval=min(1, settings.takeover_seconds / 4),
            broker_request_timeout=settings.takeover_seconds + 10,
            broker_rebalance_timeout=settings.takeover_seconds,
            consumer_metadata_max_age_ms=METADATA_REFRESH_MS,
            datadir=directory,
            stream_wait_empty=False,
            table_standby_replicas=0,  # round-robin assignment, so native services can share the group
            topic_allow_declare=False,
            topic_disable_leader=True,
            web_enabled=False,
        )
        # Never acknowledged: Faust also acknowledges what it skips in a rebalance, and would commit past it.
        topic = app.topic(self._topic_name, key_serializer="raw", value_serializer="raw", acks=False)

        async def forward_records(stream: Any) -> None:
            async for event in stream.events():
                message = event.message
                time = max(0, round((message.timestamp or 0) * 1000))
                await self._enqueue_event(
                    (
                        message.partition,
                        Record(message.offset, time, message.key, message.value, message.headers),
                    )
                )
                self._active_partitions.add(message.partition)

        async def record_assignment(_app: Any, topic_partitions: set[TP], **_: object) -> None:
            self.partitions = frozenset(topic_partition.partition for topic_partition in topic_partitions)

        async def clear_assignment(*_: object, **__: object) -> None:
            self.partitions = frozenset()

        app.agent(topic, name="forward_records")(forward_records)
        app.on_partitions_assigned.connect(record_assignment, weak=False)
        app.on_partitions_revoked.connect(clear_assignment, weak=False)
        return app

    async def _enqueue_event(self, event: FaustEvent) -> None:
        """Put `event` on the `events` queue, sleeping while the queue is full."""
        while self.events.full():
            self._active_partitions |= self.partitions
            await asyncio.sleep(0.01)
        self.events.put_nowait(event)

    async def _serve_app(self, app: Any) -> None:
        """Run the app with its progress and commit tasks until one of them ends, then stop the app."""
        tasks = [
            asyncio.create_task(coroutine)
            for coroutine in (
                _run_until_stopped(app),
                self._report_fetch_progress(app),
                self._commit_offsets(app),
            )
        ]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            self.error = done.pop().exception() or app.crash_reason or ConnectionAbortedError()
        finally:
            for task in tasks:
                task.cancel()
            await app.stop()

    async def _commit_offsets(self, app: Any) -> None:
        """Commit the scheduled offsets on each wake-up, until the app is stopping and none remain."""
        while not self._stopping or self._pending_commits:
            await self._commit_requested.wait()
            self._commit_requested.clear()
            commits, self._pending_commits = self._pending_commits, {}
            if commits:
                await app.consumer._commit(commits)

    async def _report_fetch_progress(self, app: Any) -> None:
        """Periodically queue a `FetchProgress` for the partitions that delivered no record meanwhile."""
        while True:
            offsets = {}
            with suppress(KafkaError, TimeoutError):
                async with asyncio.timeout(_PROGRESS_INTERVAL_SECONDS):
                    offsets = {
                        partition: await app.consumer.position(TP(self._topic_name, partition))
                        for partition in self.partitions
                    }
            self._active_partitions.clear()
            await asyncio.sleep(_PROGRESS_INTERVAL_SECONDS)
            await self._enqueue_event(
                FetchProgress(
                    {
                        partition: offset
                        for partition, offset in offsets.items()
                        if partition not in self._active_partitions
                    }
                )
            )


async def _run_until_stopped(app: Any) -> None:
    await app.start()
    await app.wait_until_stopped()


class _AsyncTokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """Adapts a `TokenProvider` to aiokafka."""

    def __init__(self, provider: TokenProvider) -> None:
        self._provider = provider

    async def token(self) -> str:
        return await asyncio.to_thread(self._provider.token)

    def extensions(self) -> dict[str, str]:
        return self._provider.extensions()


def _build_credentials(config: Mapping[str, Any]) -> Any:
    """Return Faust's credentials for the kafka-python `config`, or None for a plaintext connection."""
    context = None
    if config["security_protocol"].endswith("SSL"):
        context = create_ssl_context(
            cafile=config.get("ssl_cafile"),
            certfile=config.get("ssl_certfile"),
            keyfile=config.get("ssl_keyfile"),
            password=config.get("ssl_password"),
        )
        context.check_hostname = config.get("ssl_check_hostname", True)
        if ciphers := config.get("ssl_ciphers"):
            context.set_ciphers(ciphers)
    if provider := config.get("sasl_oauth_token_provider"):
        return OAuthCredentials(oauth_cb=_AsyncTokenProvider(provider), ssl_context=context)
    if "sasl_mechanism" not in config:
        return context and faust.SSLCredentials(context)
    return faust.SASLCredentials(
        username=config["sasl_plain_username"],
        password=config["sasl_plain_password"],
        mechanism=config["sasl_mechanism"],
        ssl_context=context,
    )
