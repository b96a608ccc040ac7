"""Every Prometheus metric. No label holds patient data."""

from prometheus_client import Counter, Gauge, Histogram

MESSAGES = Counter("afterward_messages", "Messages handled.", ["topic"])
REJECTED = Counter(
    "afterward_rejected", "Records dead-lettered to fhir.rejected, by source topic.", ["topic"]
)
LAG = Gauge("afterward_lag_messages", "Consumer lag of the topic's service, in messages.", ["topic"])
LAST_EVENT = Gauge(
    "afterward_last_event_timestamp_seconds", "Record time of the last FHIR event consumed here."
)
EVALUATIONS = Counter("afterward_evaluations", "Snapshots published.")
EVALUATION_ERRORS = Counter(
    "afterward_evaluation_faults", "Charts whose evaluation failed and was postponed."
)
TOPIC_LOSSES = Counter(
    "afterward_topic_losses", "Times that a topic was recreated, or lost messages that a service needs."
)
DATABASE_REWINDS = Counter(
    "afterward_ledger_rewinds", "Times that the database had reverted to an older state."
)
ERASED_FACTS = Counter("afterward_erased_facts", "Facts dropped since they predate their patient's erasure.")
CHARTS_PENDING = Gauge("afterward_charts_waiting", "Charts that are due for evaluation.")
EVENT_TO_TASK = Histogram(
    "afterward_event_to_task_seconds",
    "Latency from a FHIR event's record time until its effect was committed to the database.",
    buckets=(0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300, 3600),
)
TRANSIENT_ERRORS = Counter(
    "afterward_outages", "Attempts that failed with a transient error and will be retried.", ["worker"]
)
OUTBOX_PENDING = Gauge("afterward_outbox_waiting", "Records yet to be written to the hospital's server.")
OUTBOX_REJECTED = Gauge("afterward_outbox_refused", "Records that the hospital's server rejected.")
OUTBOX_AGE = Gauge("afterward_outbox_oldest_seconds", "Age of the oldest pending outbox record.")
MODEL_ERRORS = Gauge("afterward_model_faults", "Programs whose files in the model directory cannot be used.")
PROGRAM_DISABLED = Gauge(
    "afterward_program_off", "1 while the model directory has no version of the program.", ["program"]
)
PATIENT_FETCHES = Counter(
    "afterward_patient_fetches_total",
    "Fetches of one patient from a source: fetched, unmatched, failed or abandoned.",
    ["source", "outcome"],
)
SOURCE_FAILURES = Gauge(
    "afterward_source_failures",
    "A source's searches, exports or patient fetches whose last attempt failed.",
    ["source", "mode"],
)
HTTP_REJECTIONS = Counter(
    "afterward_http_refusals",
    "Requests and connections rejected: `too_large`, `capacity`, `read_timeout` or `connection_limit`.",
    ["reason"],
)
HL7V2_MESSAGES = Counter(
    "afterward_hl7v2_messages",
    "HL7 v2 messages that the gateway received: `accepted`, `rejected`, or `skipped` as unused.",
    ["outcome"],
)
MLLP_CONNECTIONS = Gauge("afterward_mllp_connections", "Open MLLP connections.")
MLLP_ERRORS = Counter(
    "afterward_mllp_errors",
    "MLLP connections closed (`not_allowed`, `tls`, `connection_limit`, `idle_timeout`) and invalid frames "
    "(`too_large`, `unframed`, `incomplete`).",
    ["reason"],
)
NOTIFICATIONS_LOST = Counter(
    "afterward_notifications_lost", "Subscription events whose notification never arrived."
)
UNMAPPED_INPUT = Counter(
    "afterward_not_understood", "Unrecognized codes, units and values that were dropped.", ["kind"]
)
RECORD_MATCHES = Counter(
    "afterward_record_matches",
    "Patients with another's record number and birth date, `joined` or `conflicting`, in each evaluation.",
    ["outcome"],
)
DIAGNOSES_UNKNOWN = Gauge(
    "afterward_diagnoses_unknown", "1 while over 5% of recent diagnoses have no recognized code."
)
ALARM = Gauge(
    "afterward_alarm", "1 while an alarm about the feed or the alert rate is active.", ["alarm", "subject"]
)
_MODEL_LABELS = ["program", "role"]
MODEL_ASSESSMENTS = Gauge(
    "afterward_model_assessments", "Assessments in the current and previous month.", _MODEL_LABELS
)
MODEL_ALERT_RATE = Gauge(
    "afterward_model_alert_rate", "Fraction of recent assessments at or above the threshold.", _MODEL_LABELS
)
MODEL_MISSING = Gauge(
    "afterward_model_missing_rate",
    "Fraction of recent assessments that lack an important input.",
    _MODEL_LABELS,
)
MODEL_DRIFT = Gauge(
    "afterward_model_drift",
    "Population stability index of recent risks against the first months.",
    _MODEL_LABELS,
)
MODEL_EVENTS = Gauge(
    "afterward_model_events", "Outcomes in the last six months that have matured.", _MODEL_LABELS
)
MODEL_AUC = Gauge(
    "afterward_model_auc", "AUC in the last six matured months. Absent with too few outcomes.", _MODEL_LABELS
)
MODEL_CALIBRATION = Gauge(
    "afterward_model_calibration",
    "Observed / expected outcomes in the last six matured months. Absent with too few outcomes.",
    _MODEL_LABELS,
)
