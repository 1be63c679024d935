"""The OpenAPI document as a page that needs no script."""

import json
from typing import Any

import jinja2


def api_page(openapi: dict[str, Any]) -> str:
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    return environment.get_template("api.html.jinja").render(api=openapi, dumps=json.dumps)
