"""Write src/api-types.ts from the OpenAPI schema of the viewer's endpoints. With --check, only compare the two.

The file is committed, so that building the viewer needs no Django.
"""

import argparse
import json
import os
import subprocess
from pathlib import Path

import django

FRONTEND_DIRECTORY = Path(__file__).resolve().parent.parent
OUTPUT_PATH = FRONTEND_DIRECTORY / "src" / "api-types.ts"
ROUTE_PREFIXES = ("api/reads/", "api/sessions/<uuid:session_id>/display-check/")
CONVERTER_COMMAND = [
    FRONTEND_DIRECTORY / "node_modules" / ".bin" / "json2ts",
    "--bannerComment=/** Generated from readerstudy/reading/schema.py by `make api-types`. Do not edit. */",
    "--no-additionalProperties",
    "--style.printWidth=120",
]


def build_json_schema() -> str:
    """Return a JSON Schema document for the union of the request and response bodies under `ROUTE_PREFIXES`."""
    os.environ["DJANGO_SETTINGS_MODULE"] = "readerstudy.site.settings"
    django.setup()
    from drf_spectacular.generators import SchemaGenerator
    from drf_spectacular.settings import patched_settings

    from readerstudy.reading.urls import urlpatterns

    patterns = [pattern for pattern in urlpatterns if str(pattern.pattern).startswith(ROUTE_PREFIXES)]
    # Unlike 3.0, OpenAPI 3.1 is valid JSON Schema. The hook would add a schema named like JavaScript's `Error`.
    with patched_settings({"OAS_VERSION": "3.1.0", "POSTPROCESSING_HOOKS": []}):
        schemas = SchemaGenerator(patterns=patterns).get_schema(public=True)["components"]["schemas"]
    references = [{"$ref": f"#/$defs/{name}"} for name in schemas]
    document = json.dumps({"title": "ApiObject", "anyOf": references, "$defs": schemas})
    return document.replace("#/components/schemas/", "#/$defs/")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="exit with status 1 if the file is out of date")
    arguments = parser.parse_args()
    types = subprocess.check_output(CONVERTER_COMMAND, input=build_json_schema(), encoding="utf-8")
    if not arguments.check:
        OUTPUT_PATH.write_text(types, encoding="utf-8")
    elif OUTPUT_PATH.read_text(encoding="utf-8") != types:
        raise SystemExit(f"{OUTPUT_PATH} differs from the OpenAPI schema. Run `make api-types`.")


if __name__ == "__main__":
    main()
