"""A decision maker's controllers: those of its command line, and those added since."""

import secrets
import threading
from collections.abc import Iterable, Mapping
from typing import Any

from bitbandit_decision_maker.request.round_request import DEFAULT_CONTROLLER
from bitbandit_decision_maker.store.tables import sites
from bitbandit_protocol.errors import Conflict, Invalid, Unknown
from bitbandit_protocol.limits import MAX_SITES
from bitbandit_protocol.link.tags import LinkKey
from bitbandit_serving.link.peers import Peer
from bitbandit_serving.storage.database import Database

_ALL, _INSERT = sites.select(), sites.insert()
_SALT_BYTES = 16
_SHOWN_NAMES = 10


class Sites:
    """`added` and `removed` are replaced whole, so any thread may read them."""

    def __init__(self, database: Database, fixed: Iterable[str], key: LinkKey) -> None:
        self._database, self._key, self._lock = database, key, threading.RLock()
        self.fixed = list(fixed) or [DEFAULT_CONTROLLER]
        self.added: dict[str, Peer] = {}
        self.removed: set[str] = set()
        self._rows: dict[str, tuple[str | None, bytes | None]] = {}
        self.refresh()

    def refresh(self) -> None:
        """Another replica may have changed them."""
        with self._lock:
            with self._database.transaction() as transaction:
                rows = {name: (url, salt) for name, url, salt in transaction.rows(_ALL)}
            rows = {name: row for name, row in rows.items() if name not in self.fixed}
            if rows != self._rows:
                self.added = {
                    name: self.added[name]
                    if self._rows.get(name) == (url, salt)
                    else Peer(url, self._key.for_site(salt))
                    for name, (url, salt) in rows.items()
                    if salt
                }
                self.removed, self._rows = rows.keys() - self.added, rows

    def key_for(self, name: str) -> LinkKey:
        if name in self.removed:
            return self._key.for_site(secrets.token_bytes(_SALT_BYTES))
        return site.key if (site := self.added.get(name)) else self._key

    def named(self, name: str | None) -> str:
        if name is None:
            name = self.fixed[0] if len(self.fixed) == 1 else DEFAULT_CONTROLLER
        if name not in self.fixed and name not in self.added:
            self.refresh()
            if name not in self.added:
                known = [*self.fixed, *self.added][:_SHOWN_NAMES]
                raise Invalid(
                    f"controller must be one of the sites, such as {known}, not {name!r:.80}"
                )
        return name

    def put(self, name: str, url: str | None) -> bool:
        """Returns whether it is new. One that is there keeps its key, and its URL if given none."""
        with self._lock:
            self._refuse_if_fixed(name)
            if (is_new := name not in self.added) and len(self.added) >= MAX_SITES:
                raise Invalid(f"there are already {MAX_SITES} sites, which is the limit")
            url = url if is_new or url else self.added[name].url
            self._write(
                name, url, secrets.token_bytes(_SALT_BYTES) if is_new else self._rows[name][1]
            )
            return is_new

    def remove(self, name: str) -> None:
        with self._lock:
            self._refuse_if_fixed(name)
            if name not in self.added:
                raise Unknown(f"there is no site named {name!r}")
            self._write(name, None, None)

    def restore(self, saved: Iterable[Mapping[str, Any]]) -> None:
        """From a backup. A site that is here, or was removed here, stays as it is."""
        with self._lock:
            self.refresh()
            with self._database.transaction() as transaction:
                for row in saved:
                    if row["name"] not in self._rows and row["name"] not in self.fixed:
                        transaction.write(_INSERT, **row)
            self.refresh()

    def _refuse_if_fixed(self, name: str) -> None:
        if name in self.fixed:
            raise Conflict(f"the site {name!r} comes from the decision maker's own options")
        if self._database.shared:
            self.refresh()

    def _write(self, name: str, url: str | None, salt: bytes | None) -> None:
        with self._database.transaction() as transaction:
            transaction.put(sites, name=name, url=url, salt=salt)
        self.refresh()
