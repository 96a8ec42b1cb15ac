"""The routes of the review page."""

from collections.abc import Callable
from pathlib import Path

import msgspec
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from livecls.audio.decode import read_clip
from livecls.audio.samples import RATE_HZ
from livecls.corrections.apply import (
    apply_corrections,
    count_corrections,
    find_clip,
    revert_corrections,
)
from livecls.errors import LiveclsError
from livecls.event_store.corrections import EventKey, Verdict, write_correction
from livecls.labels import validate_user_label
from livecls.servers.review.access import AccessMiddleware
from livecls.servers.review.log_view import EventFilter, LogView
from livecls.servers.review.spectrogram import compute_spectrogram


class _VerdictRequest(msgspec.Struct, forbid_unknown_fields=True):
    verdict: Verdict | None
    true_label: str | None = None


def create_app(view: LogView, *, host: str, token: str | None) -> Starlette:
    """Return the application for `view`. `host` and `token` are as in `AccessMiddleware`."""

    def get_events(request: Request) -> Response:
        event_filter = msgspec.convert(dict(request.query_params), EventFilter, strict=False)
        return _encode_json(view.fetch_page(event_filter))

    def get_sources(request: Request) -> Response:
        return _encode_json(view.fetch_sources(request.query_params.get("text", "")))

    def find_clip_path(request: Request) -> Path:
        if path := find_clip(view.fetch_label_and_clip(_parse_key(request))[1]):
            return path
        raise HTTPException(404, "The clip was deleted, moved or edited.")

    def get_audio(request: Request) -> Response:
        return FileResponse(find_clip_path(request), media_type="audio/wav")

    def get_spectrogram(request: Request) -> Response:
        levels = compute_spectrogram(read_clip(find_clip_path(request), rate_hz=RATE_HZ))
        return Response(levels, media_type="application/octet-stream")

    def store_verdict(key: EventKey, body: _VerdictRequest) -> Response:
        if body.true_label is not None:
            true_label = validate_user_label(body.true_label)
            is_right = true_label == view.fetch_label_and_clip(key)[0]
            body = _VerdictRequest("right") if is_right else _VerdictRequest("wrong", true_label)
        write_correction(view.path, key, body.verdict, body.true_label)
        return _encode_json(body)

    async def put_verdict(request: Request) -> Response:
        body = msgspec.json.decode(await request.body(), type=_VerdictRequest)
        return await run_in_threadpool(store_verdict, _parse_key(request), body)

    def create_route(path: str, get_value: Callable[[], object], method: str = "GET") -> Route:
        return Route(path, lambda _: _encode_json(get_value()), methods=[method])

    routes = [
        Route("/api/events", get_events),
        Route("/api/events/{key}/audio", get_audio),
        Route("/api/events/{key}/spectrogram", get_spectrogram),
        Route("/api/events/{key}/verdict", put_verdict, methods=["PUT"]),
        Route("/api/sources", get_sources),
        create_route("/api/revision", view.get_revision),
        create_route("/api/corrections", lambda: count_corrections(view.path)),
        create_route("/api/apply", lambda: apply_corrections(view.path), "POST"),
        create_route("/api/revert", lambda: revert_corrections(view.path), "POST"),
        Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
    ]
    return Starlette(
        routes=routes,
        middleware=[Middleware(AccessMiddleware, host=host, token=token)],
        exception_handlers={
            error_type: lambda _, error: PlainTextResponse(str(error), 400)
            for error_type in (LiveclsError, msgspec.MsgspecError, OSError, UnicodeError)
        },
    )


def _parse_key(request: Request) -> EventKey:
    try:
        return EventKey.parse(request.path_params["key"])
    except ValueError:
        raise HTTPException(404, "That is not an event's key.") from None


def _encode_json(value: object) -> Response:
    return Response(msgspec.json.encode(value), media_type="application/json")
