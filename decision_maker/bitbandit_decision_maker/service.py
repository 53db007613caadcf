"""Putting the decision maker's service together."""

from functools import partial
from typing import Any

from bitbandit_decision_maker.api.backup import add_backup_routes
from bitbandit_decision_maker.api.bandits import add_bandit_routes, add_round_routes
from bitbandit_decision_maker.api.logs import add_log_routes
from bitbandit_decision_maker.api.metrics import bandit_metrics
from bitbandit_decision_maker.api.sites import add_site_routes
from bitbandit_decision_maker.dashboard.routes import add_dashboard
from bitbandit_decision_maker.store.endpoint import DecisionMaker
from bitbandit_decision_maker.store.socket_totals import SocketTotals
from bitbandit_decision_maker.warm_up import warm_up
from bitbandit_protocol.link.tags import LinkKey
from bitbandit_serving.options import Options
from bitbandit_serving.web.server import Server

_ABOUT = "Sees contexts, learns, and sends each round's actions within a budget of bits."


def decision_maker_server(options: Options) -> Server:
    key = LinkKey((options.link_key or "").encode())
    end = DecisionMaker(options.data_dir, list(options.peers), key, options.database_url)
    warm_up()
    end.resume()
    server = Server("bitbandit decision maker", _ABOUT, end, options)
    add_round_routes(server, end)
    add_bandit_routes(server, end)
    add_site_routes(server, end)
    add_log_routes(server, end)
    add_backup_routes(server, end)
    add_dashboard(server, end)
    server.metrics.sources.append(partial(bandit_metrics, end.database))
    totals = SocketTotals(end.database)
    if end.database.shared:
        server.chores.append(
            lambda: server.workers.run(partial(totals.publish, server.socket_meter.traffic()))
        )

    @server.app.get("/v1/wire", tags=["link"])
    async def show_wire() -> dict[str, Any]:
        """Every TCP payload byte between the services since start, counted at the socket."""
        return await server.workers.run(partial(totals.view, server.socket_meter.traffic()))

    return server
