"""`reverie play`: open the agent, listen, and say where."""

import asyncio
import contextlib
import functools
import os
import socket
import sys
import threading
import webbrowser
from collections.abc import Iterator
from typing import TextIO, cast

from reverie.agents import agent_file, loading
from reverie.agents.agent_file import SavedAgent
from reverie.agents.protocols import Overrides
from reverie.core.errors import InputError
from reverie.core.settings import Values, flatten
from reverie.envs.factory import EnvFactory
from reverie.evaluation import eval_env
from reverie.play.dream import DreamingAgent
from reverie.play.real_game import RealGame
from reverie.play.server import Server
from reverie.play.tab import Tab
from reverie.runtime import stopping


def play(agent: str, port: int, browser: bool, env: str | None, settings: Values) -> None:
    with _results_only() as results:
        saved, factory, absence = _opened(agent, env, flatten(settings))
        dreaming = DreamingAgent(saved)
        with _listener(port) as listener:
            address = f"http://127.0.0.1:{listener.getsockname()[1]}/"

            def announce() -> None:
                print(address, file=results, flush=True)
                print("Open that address to play. Ctrl-C stops.", file=sys.stderr)
                if browser:  # a browser in the terminal would not return
                    threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()

            server = Server(agent, functools.partial(Tab, saved, dreaming, factory, absence))
            asyncio.run(server.serve(listener, announce))
    stopping.check()


def _opened(
    agent: str, env: str | None, settings: Values
) -> tuple[SavedAgent, EnvFactory | None, str]:
    """The agent, and its real environment or else why there is none. A named one must work."""
    command = ["reverie", "play", agent]
    named = env or any(key.startswith("env.") for key in settings)
    agent_file.locate(agent)  # a controller has no model
    try:
        prepared = eval_env.prepare(agent, env, settings, command)
        saved, factory = cast(SavedAgent, prepared.agent), prepared.factory
    except InputError as error:
        if named:
            raise
        saved = loading.open_agent(agent, Overrides(settings, command=command))
        return saved, None, str(error) if saved.env.id else "This agent learned from logs alone."
    if factory.traits.hardware:
        if named:
            raise InputError("play never moves hardware. Leave out --env, or name a simulator.")
        return saved, None, "Its environment is hardware, which play never moves."
    if named:
        RealGame(saved, factory).close()
    return saved, factory, ""


def _listener(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InputError(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Choose another "
            "--port, or leave it out to get a free one."
        ) from None


@contextlib.contextmanager
def _results_only() -> Iterator[TextIO]:
    """The real standard output. Meanwhile, what a game prints goes to standard error."""
    sys.stdout.flush()
    with os.fdopen(os.dup(1), "w") as results:
        os.dup2(2, 1)
        try:
            yield results
        finally:
            sys.stdout.flush()
            os.dup2(results.fileno(), 1)
