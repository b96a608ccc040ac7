"""The exception that request handlers raise to send an error response."""


class HttpError(Exception):
    """An HTTP status and message, sent as HTML, an OperationOutcome or JSON, depending on the route."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.message = message


def make_not_found_error() -> HttpError:
    """Return the 404 error for both missing and out-of-scope records, so that existence is not leaked."""
    return HttpError(404, "There is no such record, or your roles do not cover it.")
