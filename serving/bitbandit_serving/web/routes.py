"""Routes for the calls of every round, where FastAPI's reading of parameters costs too much."""

import inspect
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import ValidationError, create_model


class QuickRoute(APIRoute):
    """Checks all of a call's parameters with one model, which is made from the same signature.

    The endpoint takes `request`, and values from the path, the query and headers. It returns a
    `Response`.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        endpoint, declared = self.endpoint, self.dependant
        fields: dict[str, Any] = {
            name: (each.annotation, ... if each.default is each.empty else each.default)
            for name, each in inspect.signature(endpoint).parameters.items()
            if name != "request"
        }
        model = create_model(endpoint.__name__, **fields)
        in_query = {each.name for each in declared.query_params}
        headers = {each.name: each.alias for each in declared.header_params}

        async def handler(request: Request) -> Response:
            given = dict(request.path_params)
            if request.scope["query_string"]:
                given |= {
                    name: text for name, text in request.query_params.items() if name in in_query
                }
            for name, header in headers.items():
                if (text := request.headers.get(header)) is not None:
                    given[name] = text
            try:
                values = vars(model.model_validate(given))
            except ValidationError as error:
                faults = [
                    {**fault, "loc": [headers.get(name := str(fault["loc"][0]), name)]}
                    for fault in error.errors()
                ]
                raise RequestValidationError(faults) from None
            reply: Response = await endpoint(request=request, **values)
            return reply

        return handler


def quick(
    app: FastAPI, method: str, path: str, **options: Any
) -> Callable[[Callable[..., Any]], None]:
    """A decorator like `app.get` or `app.post`."""
    return partial(
        app.router.add_api_route, path, methods=[method], route_class_override=QuickRoute, **options
    )
