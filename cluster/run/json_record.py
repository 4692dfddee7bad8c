"""A JSON file of a run folder, written whole and read with its format checked."""

import json
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict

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
            data = json.loads(path.read_bytes())
            if isinstance(data, dict) and int(data.get("format", FORMAT)) > FORMAT:
                raise UsageError(
                    f"{path} has format {data['format']}, and this Ringleader reads formats up to "
                    f"{FORMAT}; upgrade Ringleader"
                )
            return cls.model_validate(data)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (ValueError, TypeError) as error:
            raise DamagedRecord(f"{path} is damaged: {str(error).splitlines()[0]}") from None

    def write(self, path: Path) -> None:
        write_atomically(path, self.model_dump_json(indent=1) + "\n")
