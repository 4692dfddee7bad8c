"""A JSON file of a run folder, written whole and read with its format checked."""

import json
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict
from pydantic_core import PydanticSerializationError

from ringleader.cluster.files import write_atomically
from ringleader.configs.errors import UsageError

FORMAT = 1


class DamagedRecord(UsageError):
    """A record that is not what its writer left."""


class Record(BaseModel):
    # JSON has no NaN, and a score may be one.
    model_config = ConfigDict(defer_build=True, ser_json_inf_nan="strings")

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """The record, or None if there is none."""
        try:
            content = path.read_bytes()
            if not content.strip(b"\0 \n"):
                raise ValueError("it is empty")
            return cls.parse(json.loads(content), path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (ValueError, RecursionError, IsADirectoryError) as error:
            raise _damaged(path, error) from None

    @classmethod
    def read_if_whole(cls, path: Path) -> Self | None:
        """For a record that the reader can do without. A newer format is still refused."""
        try:
            return cls.read(path)
        except DamagedRecord:
            return None

    @classmethod
    def parse(cls, data: object, path: Path) -> Self:
        try:
            if isinstance(data, dict) and int(data.get("format", FORMAT)) > FORMAT:
                raise UsageError(
                    f"{path} has format {data['format']}, and this Ringleader reads formats up to "
                    f"{FORMAT}; upgrade Ringleader"
                )
            return cls.model_validate(data)
        except (ValueError, TypeError, OverflowError) as error:
            raise _damaged(path, error) from None

    def text(self) -> str:
        try:
            return self.model_dump_json(indent=1) + "\n"
        except PydanticSerializationError as error:
            if "surrogates" not in str(error):
                raise
            raise UsageError("a run's records cannot hold a name that is not UTF-8") from None

    def write(self, path: Path) -> None:
        write_atomically(path, self.text())


def restored_number(value: Any) -> Any:
    """For a number among a record's untyped values, where one that is not finite is text."""
    return float(value) if value in ("NaN", "Infinity", "-Infinity") else value


def _damaged(path: Path, error: Exception) -> DamagedRecord:
    return DamagedRecord(f"{path} is damaged: {str(error).splitlines()[0]}")
