"""Printing a result."""

import json
from typing import Any


def show(result: Any, as_json: bool) -> None:
    """Print a result record, for a person or for a program."""
    print(json.dumps(result.to_dict(), indent=2, allow_nan=False) if as_json else result)


def announce(sentence: str, facts: dict[str, Any], as_json: bool) -> None:
    print(json.dumps(facts, indent=2) if as_json else sentence)
