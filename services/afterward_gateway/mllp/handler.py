"""Storing the content of an MLLP frame, and choosing its acknowledgments."""

import threading
from collections import OrderedDict

from afterward.bus.base import Producer
from afterward.bus.dead_letter_message import truncate_record
from afterward.fhir.bundles import Rejection
from afterward.hl7v2.document_parser import DocumentParser
from afterward.settings import Settings
from afterward.site_config.schema import Site
from afterward_gateway.acknowledgments import MessageHeader, build_ack, select_ack_codes
from afterward_gateway.ingest_batch import IngestBatch, PayloadTooLargeError
from afterward_gateway.mllp.framing import Frame

MAX_NEGATIVE_ACKS = 3
"""A frame that is rejected more often gets a positive ACK, since some engines resend until they get one."""
_MAX_TRACKED_REJECTIONS = 4096
_DEAD_LETTER_BYTES = 1000
"""Less than any frame that exceeds a limit, so that its dead letter is always truncated."""


class FrameHandler:
    """Publishes the messages of frames to `publisher`. Thread-safe."""

    def __init__(self, publisher: Producer, site: Site, settings: Settings) -> None:
        self._publisher, self._site = publisher, site
        self._max_frame_bytes = settings.mllp_max_frame_bytes
        self._force_original = settings.mllp_ack_mode == "original"
        self._thread_local = threading.local()
        self._rejection_counts: OrderedDict[int, int] = OrderedDict()
        self._rejection_lock = threading.Lock()

    def expects_ack(self, frame: Frame) -> bool:
        """Return whether the sender of `frame` waits for a positive ACK, and so resends without one."""
        header = MessageHeader.parse(frame.data)
        return bool(select_ack_codes(header, is_success=True, force_original=self._force_original))

    def handle_frame(self, frame: Frame, peer_address: str) -> list[bytes]:
        """Publish or dead-letter each message of `frame`, and return its ACKs once all are durable.

        A frame of several messages is acknowledged once, under the first one's MSH-10. Raises
        `TransientError` during an outage.
        """
        if not frame.data.strip():  # An ACK for a keep-alive would be taken for that of the next message.
            return []
        header = MessageHeader.parse(frame.data)
        control_id = header.get_field(10)[:64].decode("ascii", "replace")
        origin = f"MLLP from {peer_address}" + (f", MSH-10 {control_id}" if control_id else "")
        result = self._build_batch(frame, origin).publish(self._publisher)
        reason = result.errors[0][1] if result.rejected else ""
        if reason and self._count_rejection(frame) > MAX_NEGATIVE_ACKS:
            reason = ""
        codes = select_ack_codes(header, is_success=not reason, force_original=self._force_original)
        return [build_ack(header, code, reason) for code in codes]

    def _build_batch(self, frame: Frame, origin: str) -> IngestBatch:
        """Return a batch with the messages of `frame`, or with one dead letter if it exceeds a limit."""
        if not hasattr(self._thread_local, "parser"):
            self._thread_local.parser = DocumentParser(self._site)
        batch = IngestBatch(origin, (), self._thread_local.parser, is_backfill=False)
        if frame.is_too_large:
            reason = f"the frame exceeds AFTERWARD_MLLP_MAX_FRAME_BYTES, {self._max_frame_bytes:,} bytes"
        else:
            try:
                batch.add_hl7v2_messages(frame.data)
            except PayloadTooLargeError as error:
                batch, reason = IngestBatch(origin, (), None, is_backfill=False), str(error)
            else:
                return batch
        batch.add_hl7v2_rejection(Rejection(reason, truncate_record(frame.data, _DEAD_LETTER_BYTES)))
        return batch

    def _count_rejection(self, frame: Frame) -> int:
        """Record a rejection of `frame`, and return how often it has been rejected recently."""
        fingerprint = hash(frame.data)
        with self._rejection_lock:
            count = self._rejection_counts[fingerprint] = self._rejection_counts.pop(fingerprint, 0) + 1
            if len(self._rejection_counts) > _MAX_TRACKED_REJECTIONS:
                self._rejection_counts.popitem(last=False)
        return count
