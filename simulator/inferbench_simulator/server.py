"""The HTTP listener that the engine and the exporter share."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

BACKLOG = 4096  # A load generator opens all its connections at once.

log = logging.getLogger(__name__)


@asynccontextmanager
async def listening(app: web.Application, host: str, port: int) -> AsyncIterator[int]:
    """Serve `app` and give the port. A handler is cancelled as soon as its client hangs up."""
    runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=0.05)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port, backlog=BACKLOG).start()
        port = runner.addresses[0][1]
        log.info("Listening on %s port %d", host, port)
        yield port
    finally:
        await runner.cleanup()
