"""Browser sessions, stored in the database and identified by a cookie."""

import hmac
import secrets
import time
from dataclasses import replace
from hashlib import sha256

from starlette.requests import Request
from starlette.responses import Response

from afterward.database.connection import Database
from afterward.site_config.access import AccessSettings
from afterward.timestamps import HOUR
from afterward_worklist.auth.principal import Principal, create_local_principal, create_user_principal
from afterward_worklist.queries import sessions
from afterward_worklist.queries.sessions import Session, User

_TOUCH_INTERVAL_SECONDS = 30
_DRAFT_GRACE_SECONDS = 12 * HOUR
"""How long past `session_hours` an expired session can still save a draft."""


class SecureCookie:
    """An HttpOnly cookie that is also `Secure` and `__Host-` prefixed if the site uses HTTPS."""

    def __init__(self, name: str, access: AccessSettings) -> None:
        self._secure = access.uses_https
        # The prefix prevents a sibling subdomain from setting the cookie.
        self._name = f"__Host-{name}" if access.uses_https else name

    def read(self, request: Request) -> str:
        return request.cookies.get(self._name, "")

    def set(self, response: Response, value: str, max_age_seconds: int | None = None) -> None:
        # Lax, not Strict, so that the provider's redirect and a card's link arrive signed in.
        response.set_cookie(
            self._name, value, max_age_seconds, httponly=True, secure=self._secure, samesite="lax"
        )

    def clear(self, response: Response) -> None:
        self.set(response, "", 0)


class SessionManager:
    """Creates, resolves and deletes sessions. `token` is the local token, if there is one."""

    def __init__(self, database: Database, access: AccessSettings, token: str | None) -> None:
        self._database = database
        self._access = access
        self._token = token
        self.cookie = SecureCookie("afterward-session", access)

    def create_session(self, user: User | None) -> str:
        """Store a session for `user`, or for the local token if None, and return its cookie value."""
        kind, now = "person" if user else "local", time.time()
        cookie = f"{kind}.{secrets.token_urlsafe(32)}"
        subject = user.subject if user else None
        session = Session(digest=self._compute_digest(cookie), subject=subject, began=now, active=now)
        with self._database.write() as connection:
            if user:
                sessions.save_user(connection, user, now)
            sessions.create_session(connection, session, retention_cutoff=self._get_retention_cutoff(now))
        return cookie

    def get_principal(self, cookie: str, *, active: bool) -> Principal | None:
        """Return the principal of the session `cookie`, or None if it is unknown or expired.

        `active` resets the idle timeout. Roles are resolved on every call, so a change to the site file
        applies to existing sessions.
        """
        now = time.time()
        stored = self._read_session(cookie)
        if stored is None:
            return None
        session, principal = stored
        if self._is_expired(session, now):
            return None
        if active and now - session.active > _TOUCH_INTERVAL_SECONDS:
            with self._database.write() as connection:
                sessions.touch_session(connection, session.digest, now)
        return principal

    def get_expired_principal(self, cookie: str) -> Principal | None:
        """Return the principal of an expired session, or None if it is live, deleted or past retention."""
        now = time.time()
        stored = self._read_session(cookie)
        if stored is None:
            return None
        session, principal = stored
        if self._is_expired(session, now) and session.began >= self._get_retention_cutoff(now):
            return principal
        return None

    def _read_session(self, cookie: str) -> tuple[Session, Principal] | None:
        """Return the session `cookie` and its principal, whether or not it has expired, or None."""
        with self._database.read() as connection:
            session = sessions.read_session(connection, self._compute_digest(cookie))
            if session is None:
                return None
            user = sessions.read_user(connection, session.subject) if session.subject else None
        if session.subject is None:
            principal = create_local_principal()
        elif user and self._access.oidc:
            principal = create_user_principal(user, self._access)
        else:
            return None
        return session, replace(principal, csrf_token=hmac.new(cookie.encode(), b"form", sha256).hexdigest())

    def _is_expired(self, session: Session, now: float) -> bool:
        """Return whether `session` exceeded `session_hours` or, for a user's session, `idle_minutes`."""
        is_idle = session.subject is not None and now - session.active > self._access.idle_minutes * 60
        return is_idle or now - session.began > self._access.session_hours * HOUR

    def _get_retention_cutoff(self, now: float) -> float:
        """Return the start time before which a session can be deleted."""
        return now - self._access.session_hours * HOUR - _DRAFT_GRACE_SECONDS

    def revoke_roles(self, user: User) -> None:
        """Store the new groups of a known `user` who no longer has a role.

        This ends access in their other sessions, and stops tasks from being reassigned to them.
        """
        with self._database.write() as connection:
            if sessions.read_user(connection, user.subject):
                sessions.save_user(connection, user, time.time())

    def delete_session(self, cookie: str) -> None:
        with self._database.write() as connection:
            sessions.delete_session(connection, self._compute_digest(cookie))

    def _compute_digest(self, cookie: str) -> str:
        """Return the database key of the session `cookie`.

        The local token keys the digests of its own sessions, so replacing it invalidates them.
        """
        key = self._token if self._token and cookie.startswith("local.") else ""
        return hmac.new(key.encode(), cookie.encode(), sha256).hexdigest()
