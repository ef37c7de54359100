from typing import IO, Any

from rest_framework.exceptions import ParseError
from rest_framework.parsers import JSONParser
from rest_framework.utils.json import strict_constant

from readerstudy.common.bounded_json import parse_json


class BoundedJSONParser(JSONParser):
    """Limits a request body's nesting depth and the length of its integers."""

    def parse(self, stream: IO[Any], media_type: str | None = None, parser_context: Any = None) -> Any:
        try:
            return parse_json(stream.read(), parse_constant=strict_constant)
        except ValueError as error:
            raise ParseError(f"The request body cannot be read as JSON: {error}.") from error
