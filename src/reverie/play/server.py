"""The web server: the page's files, and a WebSocket for each tab."""

import asyncio
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from aiohttp import WSCloseCode, WSMsgType, web
from aiohttp.typedefs import Handler
from pydantic import ValidationError

from reverie.play.tab import Request, Tab
from reverie.runtime import stopping

MOST_TABS = 4
_PAGE = Path(__file__).with_name("page")
_FILES = {"/": "index.html"} | {f"/{file.name}": file.name for file in _PAGE.iterdir()}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src data:; connect-src 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


@web.middleware
async def _own_pages_only(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Another site's page shows in the Origin, or in the Host if its name was pointed here."""
    origin = f"http://{request.host}"
    if (
        request.host.partition(":")[0] not in ("127.0.0.1", "localhost")
        or request.headers.get("Origin", origin) != origin
        or request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
    ):
        raise web.HTTPForbidden(text="Open the address that reverie play printed in a new tab.")
    return await handler(request)


async def _file(request: web.Request) -> web.StreamResponse:
    return web.FileResponse(_PAGE / _FILES[request.path], headers=_HEADERS)


class Server:
    """One thread does all the work of every tab, as games and OpenGL keep to theirs."""

    def __init__(self, name: str, new_tab: Callable[[], Tab]) -> None:
        self._name, self._new_tab = name, new_tab
        self._sockets, self._thread = set[web.WebSocketResponse](), ThreadPoolExecutor(1)

    async def serve(self, listener: socket.socket, on_ready: Callable[[], None]) -> None:
        """Serve until a signal arrives."""
        app = web.Application(middlewares=[_own_pages_only])
        app.add_routes([web.get("/socket", self._play), *(web.get(path, _file) for path in _FILES)])
        app.on_shutdown.append(self._say_goodbye)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=3)
        with self._thread:
            await self._call(self._compile)
            await runner.setup()
            try:
                await web.SockSite(runner, listener).start()
                on_ready()
                while not stopping.requested():
                    await asyncio.sleep(0.1)
            finally:
                await runner.cleanup()

    def _compile(self) -> None:
        """Compile now, so that the first key need not wait. A planner compiles when it acts."""
        tab = self._new_tab()
        try:
            tab.answer(Request(do="step"))
        finally:
            tab.close()

    async def _call(self, function: Callable[..., Any], *arguments: object) -> Any:
        return await asyncio.get_running_loop().run_in_executor(self._thread, function, *arguments)

    async def _say_goodbye(self, _: web.Application) -> None:
        for channel in list(self._sockets):
            await channel.close(code=WSCloseCode.GOING_AWAY)

    async def _play(self, request: web.Request) -> web.StreamResponse:
        channel = web.WebSocketResponse(heartbeat=30, timeout=1, compress=False, max_msg_size=2**14)
        await channel.prepare(request)
        if len(self._sockets) >= MOST_TABS:
            text = f"{MOST_TABS} tabs are playing already. Close one, and reload this page."
            await channel.send_json({"error": text})
            await channel.close()
            return channel
        self._sockets.add(channel)
        try:
            await self._converse(channel)
        except ConnectionError:
            pass  # the tab was closed in mid-answer
        finally:
            self._sockets.discard(channel)
        return channel

    async def _converse(self, channel: web.WebSocketResponse) -> None:
        tab: Tab = await self._call(self._new_tab)
        try:
            await channel.send_json({"setup": await self._call(tab.describe, self._name)})
            async for message in channel:
                if message.type != WSMsgType.TEXT:
                    continue
                try:
                    request = Request.model_validate_json(message.data)
                except ValidationError as error:
                    await channel.send_json({"error": str(error)})
                else:
                    await channel.send_json({"view": await self._call(tab.answer, request)})
        finally:
            self._thread.submit(tab.close)
