"""The socket meter, summed over the replicas that share a database."""

import uuid
from dataclasses import astuple
from typing import Any

import sqlalchemy as sa
from pydantic_core import from_json, to_json

from bitbandit_decision_maker.store.tables import replicas
from bitbandit_serving.link.sockets import PACKETS_ARE_MEASURED, Traffic
from bitbandit_serving.storage.database import Database

_OTHERS = sa.select(replicas.c.traffic).where(replicas.c.replica != sa.bindparam("replica"))


class SocketTotals:
    def __init__(self, database: Database) -> None:
        self._database, self._replica = database, uuid.uuid4().hex
        self._published = Traffic()

    def publish(self, mine: Traffic) -> None:
        if self._database.shared and mine != self._published:
            with self._database.transaction(durable=False) as transaction:
                traffic = to_json(astuple(mine))
                transaction.put(replicas, replica=self._replica, traffic=traffic)
            self._published = mine

    def view(self, mine: Traffic) -> dict[str, Any]:
        with self._database.transaction() as transaction:
            others = transaction.rows(_OTHERS, replica=self._replica)
        total = sum((Traffic(*from_json(traffic)) for (traffic,) in others), mine)
        return {
            "socket_bytes_to_controller": total.sent_bytes,
            "socket_bytes_from_controller": total.received_bytes,
            "ip_overhead": {
                "packets": total.packets,
                "packets_are": "measured" if PACKETS_ARE_MEASURED else "estimated",
                "header_bytes": total.packet_header_bytes,
                "header_bytes_are": "estimated",
            },
        }
