"""The subcommand that serves the what-if page."""

import logging
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from swm_jax.cli.options import Attributor, CalibrationFile, Template
from swm_jax.errors import SwmError

log = logging.getLogger(__name__)


def serve(
    demo: Annotated[
        Path | None, Argument(help="A folder from `swm demo`. By default runs/demo.")
    ] = None,
    world_model: Annotated[
        str | None, Option(metavar="MODEL", help="A world model's folder or hub id.")
    ] = None,
    attributor: Attributor = None,
    calibration: CalibrationFile = None,
    records: Annotated[
        list[str] | None, Option(metavar="FILE", help="Markets to offer. Repeatable.")
    ] = None,
    corpus: Annotated[Path | None, Option(metavar="FILE", help="Or those of a corpus.")] = None,
    host: Annotated[str, Option(help="Any but loopback needs SWM_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    allow_host: Annotated[
        list[str] | None, Option(metavar="NAME", help="Another name that it is reached by.")
    ] = None,
    template: Template = None,
) -> None:
    """Serve a page for forecasts and what-ifs, and a JSON API. Ctrl-C stops it.

    Example: swm serve runs/demo
    """
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise SwmError("The page needs FastAPI. In the clone, run pip install '.[app]'.")
    from swm_jax.app import server
    from swm_jax.workflows.demo_folder import DEFAULT, DemoFolder

    access = server.choose_access(host, allow_host or ())
    if demo and world_model:
        raise SwmError("Give either a demo's folder or --world-model, not both.")
    folder = DemoFolder(Path(world_model or demo or DEFAULT).expanduser())
    if not world_model or folder.world_model.is_dir():
        folder.check()
        world_model, attributor = str(folder.world_model), attributor or str(folder.attributor)
        if folder.calibration.exists():
            calibration = calibration or str(folder.calibration)
        if folder.markets.exists() and not corpus:
            records = records or [str(folder.markets)]
    from swm_jax.app.answers import Answers
    from swm_jax.app.routes import make_app
    from swm_jax.corpus.lookup import open_markets
    from swm_jax.inference.social_world_model import SocialWorldModel

    with server.listen(host, port) as listener, open_markets(records or (), corpus) as markets:
        swm = SocialWorldModel.load(world_model, attributor, template, calibration=calibration)
        log.info("Compiling the models.")
        for model in swm.models:
            model.compile()
        app = make_app(Answers(swm, markets), access)
        print(f"The page is at {server.address_of(listener)}", flush=True)
        server.make_server(app).run([listener])
