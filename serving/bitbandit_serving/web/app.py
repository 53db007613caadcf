"""The FastAPI app that both services start from: its docs page, and errors as problems."""

from importlib.metadata import version

from fastapi import FastAPI, Request, Response, Security
from fastapi.exceptions import RequestValidationError
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.types import Lifespan

from bitbandit_protocol.errors import Invalid, Refusal
from bitbandit_protocol.rest.media import PROBLEM_TYPE
from bitbandit_protocol.rest.messages import Problem
from bitbandit_serving.options import Options
from bitbandit_serving.web.problems import problem, problem_for

# The guard checks the key. This only gives the OpenAPI page a place to enter it.
_BEARER = HTTPBearer(auto_error=False)


def new_app(title: str, description: str, options: Options, lifespan: Lifespan[FastAPI]) -> FastAPI:
    content = {PROBLEM_TYPE: {"schema": Problem.model_json_schema()}}
    app = FastAPIOffline(
        title=title,
        description=description,
        version=version("bitbandit"),
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        # Every address is relative, so that a proxy may put the service under any path.
        servers=[{"url": "."}],
        static_url="/assets/docs",
        dependencies=[Security(_BEARER)] if options.api_key else [],
        responses={"4XX": {"description": "Refused. Nothing changed.", "content": content}},
    )
    for kind in (Refusal, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, _error_reply)

    @app.get("/docs", include_in_schema=False)
    async def docs_page() -> Response:
        return get_swagger_ui_html(
            title=title,
            openapi_url="openapi.json",
            swagger_js_url="assets/docs/swagger-ui-bundle.js",
            swagger_css_url="assets/docs/swagger-ui.css",
            swagger_favicon_url="assets/docs/favicon.png",
        )

    return app


async def _error_reply(_: Request, error: Exception) -> Response:
    if isinstance(error, Refusal):
        return problem_for(error)
    if isinstance(error, RequestValidationError):
        faults = (f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors())
        return problem_for(Invalid("; ".join(faults)))
    if isinstance(error, HTTPException):
        return problem(error.status_code, "no-such-call", error.detail, dict(error.headers or {}))
    return problem(500, "internal", "the service failed; its log has the cause")
