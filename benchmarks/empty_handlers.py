"""A round's five HTTP calls with nothing behind them: the least that any design could take."""

import sys

import httpx
import uvicorn
from fastapi import FastAPI, Request, Response


def serve(port: int, peer_port: int) -> None:
    app, peer = FastAPI(), httpx.AsyncClient(base_url=f"http://127.0.0.1:{peer_port}")

    @app.post("/link")
    async def link(request: Request) -> Response:
        await request.body()
        return Response(status_code=204)

    @app.post("/v1/bandits/{name}/rounds")
    @app.post("/v1/bandits/{name}/rounds/1/rewards")
    async def forward(request: Request) -> Response:
        await request.body()
        await peer.post("/link", content=bytes(31))
        return Response(b'{"round":1}')

    @app.get("/v1/bandits/{name}/rounds/1")
    async def fetch() -> Response:
        return Response(b'{"actions":[]}')

    uvicorn.run(app, port=port, log_level="error", timeout_keep_alive=600)


if __name__ == "__main__":
    serve(*map(int, sys.argv[1:]))
