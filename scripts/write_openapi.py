"""Write the server's OpenAPI document, from which `make lint` derives the page's types."""

import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from tracer.api.app import Service, create_app
from tracer.api.routes.targets import create_targets_router
from tracer.api.server.access import Access


def require_all_fields(document: dict[str, Any]) -> None:
    """Mark fields with defaults as required too, since the server always sends them."""
    for schema in document["components"]["schemas"].values():
        if "properties" in schema:
            schema["required"] = list(schema["properties"])


def main(output: Path) -> None:
    service = replace(Service.of([]), routers=[create_targets_router(lambda _: None)])
    document = create_app(service, Access("never-served")).openapi()
    require_all_fields(document)
    output.parent.mkdir(exist_ok=True)
    output.write_text(json.dumps(document))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
