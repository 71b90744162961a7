"""The base class and value types of every config model, ours and plugins' alike."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, SecretStr


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


Duration = Annotated[float, "seconds, written like 90s or 1h30m"]
Size = Annotated[int, "bytes, written like 512MiB or 2g"]
Url = Annotated[str, "http or https, with no trailing slash"]
Secret = Annotated[SecretStr, "env:NAME, file:PATH or the value"]
