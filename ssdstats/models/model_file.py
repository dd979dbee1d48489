"""The model file: versioned JSON with a checksum, written whole or not at all."""

import hashlib
import json
import math
import os
import uuid
from pathlib import Path
from typing import Any

import numpy as np

from ssdstats.errors import SsdError
from ssdstats.frame.spec_record import Record
from ssdstats.version import __version__

FORMAT = "ssdstats model"
VERSION = 1
FilePath = str | os.PathLike[str]


def _as_json(value: Any) -> Any:
    """JSON has no NaN or infinity, so those become null, "inf" and "-inf"."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _as_json(own) for key, own in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_json, value))
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def _checksum(content: Record) -> str:
    """Of the values alone, so that a tool may lay the file out anew, or write 1.0 as 1."""
    values = json.loads(json.dumps(content), parse_int=float)
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def _path(path: FilePath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise SsdError(f"A model's path must be text or a Path, not a {type(path).__name__}.")
    return Path(path).expanduser()


def write_model_file(path: FilePath, content: Record) -> None:
    content = _as_json(content)
    header = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": f"ssdstats {__version__}",
        "sha256": _checksum(content),
    }
    text = json.dumps(header | {"content": content}, allow_nan=False)
    target = _path(path).resolve()
    draft = target.parent / f".{uuid.uuid4().hex}.tmp"
    try:
        with draft.open("x", encoding="ascii") as file:
            if target.is_file():  # A file that was made private stays so.
                draft.chmod(target.stat().st_mode)
            file.write(text + "\n")
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:  # It would name the draft.
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def read_model_file(path: FilePath) -> Record:
    """The content, in today's version."""
    data = _path(path).read_bytes()
    try:
        record = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise SsdError(
            f"{path} is damaged, or is not a saved model: it is not whole JSON ({error})."
        ) from None
    if not isinstance(record, dict) or record.get("format") != FORMAT:
        raise SsdError(f"{path} is not a model saved by ssdstats.")
    version = record.get("version")
    if isinstance(version, int) and version > VERSION:
        raise SsdError(
            f"{path} is in version {version} of the model format, which is newer than this "
            f"ssdstats reads ({VERSION}). Upgrade ssdstats."
        )
    if version != VERSION or record.get("sha256") != _checksum(record.get("content", {})):
        raise SsdError(f"{path} is damaged: it was changed after it was saved.")
    return record["content"]
