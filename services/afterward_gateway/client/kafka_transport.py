"""Uploading directly to Kafka with kafka-python, as any of the hospital's producers might."""

from collections.abc import Sequence

from kafka import KafkaProducer, codec
from kafka.errors import KafkaError

from afterward.bus.base import Message, MessagesRejectedError
from afterward.bus.kafka_config import build_kafka_python_config
from afterward.errors import TransientError, UserError
from afterward.settings import Settings
from afterward.site_config.schema import Site
from afterward_gateway.client.chunks import UploadChunk
from afterward_gateway.ingest_batch import IngestBatch, IngestResult, PayloadTooLargeError

_TIMEOUT_MS = 10_000
_FRAMING_BYTES = 256
"""An upper bound on what a record batch adds to the key, value and headers of one message."""
_CODEC_PACKAGES = frozendict({"snappy": "python-snappy", "lz4": "lz4", "zstd": "zstandard"})


class KafkaTransport:
    """A `Transport` that splits Bundles and publishes their resources without parsing them.

    Validation is left to the feature service, which is certain to have the site file.
    """

    def __init__(self, settings: Settings, site: Site, *, is_backfill: bool) -> None:
        self._settings, self._site, self._is_backfill = settings, site, is_backfill
        self._producer: KafkaProducer | None = None
        self.name = f"Kafka at {settings.kafka_servers}"
        self._compression = None if settings.kafka_compression == "none" else settings.kafka_compression
        if self._compression in _CODEC_PACKAGES and not getattr(codec, f"has_{self._compression}")():
            raise UserError(
                f"`send` needs the package {_CODEC_PACKAGES[self._compression]} for {self._compression}. "
                "Install it, or set AFTERWARD_KAFKA_COMPRESSION to gzip or none for this command."
            )

    def upload(self, chunk: UploadChunk) -> IngestResult:
        """Publish the resources of `chunk` and return their counts."""
        batch = IngestBatch(chunk.origin, self._site.base_urls, None, is_backfill=self._is_backfill)
        try:
            for line_number, document in chunk.documents:
                if chunk.is_hl7v2:
                    batch.add_hl7v2_message(document, line_number)
                else:
                    batch.add_document(document.rstrip(), line_number if chunk.is_ndjson else None)
        except PayloadTooLargeError as error:
            raise UserError(f"{chunk.file} was rejected. {error}") from None
        return batch.publish(self)

    def publish(self, topic: str, messages: Sequence[Message]) -> None:
        """Send `messages` to `topic` and wait for acknowledgement.

        Raises `MessagesRejectedError` for those over the size limit, and `TransientError` for a Kafka error.
        """
        topic, max_bytes = self._settings.kafka_prefix + topic, self._settings.kafka_max_message_bytes
        reasons = {
            index: f"Message size too large for the limit of {max_bytes:,} bytes"
            for index, message in enumerate(messages)
            if _estimate_record_bytes(message) > max_bytes
        }
        try:
            producer = self._producer = self._producer or self._create_producer()
            futures = [
                producer.send(topic, message.value, message.key, list(message.headers))
                for index, message in enumerate(messages)
                if index not in reasons
            ]
            producer.flush()
            for future in futures:
                future.get()
        except KafkaError as error:
            self.close()
            raise TransientError(
                f"{self.name} did not accept the messages for {topic} ({type(error).__name__}); "
                "the services create the topic when they first start"
            ) from None
        if reasons:
            raise MessagesRejectedError(topic, reasons)

    def _create_producer(self) -> KafkaProducer:
        return KafkaProducer(
            **build_kafka_python_config(self._settings),
            allow_auto_create_topics=False,
            batch_size=min(2**19, self._settings.kafka_max_message_bytes // 2),
            compression_type=self._compression,
            linger_ms=1000,  # each batch is flushed
            max_request_size=self._settings.kafka_max_message_bytes,
            bootstrap_timeout_ms=_TIMEOUT_MS,
            max_block_ms=_TIMEOUT_MS,
            request_timeout_ms=2 * _TIMEOUT_MS,
            delivery_timeout_ms=3 * _TIMEOUT_MS,
            metrics_enabled=False,
        )

    def close(self) -> None:
        if self._producer:
            self._producer.close(timeout=1)
            self._producer = None


def _estimate_record_bytes(message: Message) -> int:
    """Return an upper bound on the size of an uncompressed record batch that holds only `message`."""
    header_bytes = sum(len(name) + len(value) for name, value in message.headers)
    return len(message.key or b"") + len(message.value) + header_bytes + _FRAMING_BYTES
