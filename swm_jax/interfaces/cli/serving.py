"""The subcommands that answer others: a browser, or an assistant."""

import logging
import os
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from swm_jax.interfaces.cli.model_flags import ModelFlags, with_model_flags
from swm_jax.interfaces.cli.options import CalibrationFile, Watchlist
from swm_jax.support.errors import SwmError

log = logging.getLogger(__name__)

Ledger = Annotated[
    Path | None, Option(metavar="FILE", help="Show this ledger's track record. It is only read.")
]


@with_model_flags("memory_control", "dry_run", "input_price", "output_price")
def serve(
    flags: ModelFlags,
    demo: Annotated[
        Path | None, Argument(help="Serve the models and markets of this `swm demo` folder.")
    ] = None,
    calibration: CalibrationFile = None,
    records: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="Offer the markets in this file of records. May be repeated."),
    ] = None,
    corpus: Annotated[
        Path | None,
        Option(metavar="FILE", help="Offer the markets in this corpus, in place of --records."),
    ] = None,
    watchlist: Watchlist = None,
    ledger: Ledger = None,
    host: Annotated[
        str, Option(help="The address to listen on. Any but a loopback address needs SWM_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[
        int, Option(min=0, max=65535, help="The port to listen on. 0 picks a free one.")
    ] = 8000,
    allow_host: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Also answer to this host name, which needs SWM_TOKEN."),
    ] = None,
) -> None:
    """Serve a page for the brief, forecasts and what-ifs, and a JSON API. Ctrl-C stops it.

    Example: swm serve runs/demo, or for real markets, swm serve --corpus corpus.db
    """
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise SwmError("The page needs FastAPI. In the clone, run pip install '.[app]'.")
    from swm_jax.interfaces.web import server
    from swm_jax.models.loading import PairFolder

    _check(watchlist, ledger)
    access = server.choose_access(host, allow_host or ())
    if demo:
        if flags.world_model or flags.models:
            raise SwmError(
                "Give either a demo's folder or a model (--models, --world-model), not both."
            )
        PairFolder(demo.expanduser()).check()
        flags.models = str(demo)
    if (named := flags.named[0]) and not (records or corpus):
        # If the models are a demo's, offer that demo's markets.
        own = PairFolder(Path(named).expanduser()).markets
        records = [str(own)] * own.exists()
    from swm_jax.corpus.lookup import open_markets
    from swm_jax.interfaces.answers import Answers
    from swm_jax.interfaces.web.routes import make_app

    with server.listen(host, port) as listener, open_markets(records or (), corpus) as markets:
        swm = flags.load(calibration)
        log.info("Preparing the models.")
        swm.warm_up()
        app = make_app(Answers(swm, markets, watchlist, ledger), access)
        print(f"The page is at {server.address_of(listener)}", flush=True)
        server.make_server(app).run([listener])


@with_model_flags("memory_control", "dry_run", "input_price", "output_price")
def mcp(
    flags: ModelFlags,
    corpus: Annotated[
        Path | None, Option(metavar="FILE", help="Offer the markets in this corpus.")
    ] = None,
    watchlist: Watchlist = None,
    ledger: Ledger = None,
    calibration: CalibrationFile = None,
) -> None:
    """Let an assistant search markets, simulate, explain and brief, over standard input and output.

    It changes no corpus and no ledger. The models load at the first question that needs them.

    Example: swm mcp --corpus corpus.db
    """
    if not find_spec("mcp"):
        raise SwmError("This needs the MCP SDK. In the clone, run pip install '.[mcp]'.")
    from swm_jax.corpus.lookup import open_markets
    from swm_jax.interfaces.answers import Answers
    from swm_jax.interfaces.mcp import make_server

    _check(watchlist, ledger)
    with open_markets((), corpus) as markets:
        make_server(Answers(lambda: flags.load(calibration), markets, watchlist, ledger)).run()
        # The assistant has gone. Python would wait for a download or a model's batch to end, and
        # the caches lose nothing if they are cut off.
        os._exit(0)


def _check(watchlist: Path | None, ledger: Path | None) -> None:
    """Both files are read again for each brief, but a fault in one should show at the start."""
    from swm_jax.corpus.watchlist import read_watchlist
    from swm_jax.inference.ledger import read_ledger

    if watchlist:
        read_watchlist(watchlist)
    if ledger:
        read_ledger(ledger)
