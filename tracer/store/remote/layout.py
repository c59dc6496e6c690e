"""Where recordings lie in a bucket: `host=H/date=D/recording=R/TABLE/FIRST-LAST.parquet`.

Anyone who can write to the bucket chooses its names, so only those of this form are used.
"""

import fnmatch
import hashlib
import re
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from tracer.model.errors import TracerError
from tracer.store.manifest import Manifest
from tracer.store.manifest_file import MANIFEST_NAME
from tracer.store.remote.bucket import Bucket
from tracer.store.schema import TABLES

PARALLEL_REQUESTS = 8
RECORDING_ID = re.compile(r"([0-9]{4})([0-9]{2})([0-9]{2})T[0-9]{6}Z-[0-9a-f]{12}")

_PARTS = {
    "host": re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}"),
    "date": re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}"),
    "recording": RECORDING_ID,
}
_SEGMENT = re.compile(rf"(?:{'|'.join(TABLES)})/[0-9]{{10}}-[0-9]{{10}}\.parquet")


@dataclass(frozen=True, order=True)
class Place:
    """A recording's name in any bucket."""

    host: str
    recording: str

    @classmethod
    def of(cls, manifest: Manifest) -> "Place":
        """From what never changes, so a moved or copied folder is still the same recording."""
        lasting = (manifest.host, manifest.started_ns, manifest.clock_offset_ns, manifest.target)
        digest = hashlib.sha256(ascii(lasting).encode()).hexdigest()[:12]
        started = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(manifest.started_ns // 10**9))
        host = re.sub(r"^[.-]|[^A-Za-z0-9_.-]", "_", manifest.host[:100]) or "_"
        return cls(host, f"{started}-{digest}")

    @property
    def first_day(self) -> str:
        return RECORDING_ID.sub(r"\1-\2-\3", self.recording)

    def day_of(self, time_ns: int) -> str:
        return max(self.first_day, time.strftime("%Y-%m-%d", time.gmtime(time_ns // 10**9)))

    def key(self, day: str, name: str = "") -> str:
        return f"host={self.host}/date={day}/recording={self.recording}/{name}".rstrip("/")


@dataclass(frozen=True)
class Stored:
    """Where an object of a recording lies, and how large it is."""

    day: str
    size: int


def split_url(url: str) -> tuple[str, dict[str, str]]:
    """The URL that uploads went to, and the patterns that follow it, by `host` and so on."""
    parts = url.split("/")
    if len(parts) > 3 and not parts[-1]:
        parts.pop()
    patterns: dict[str, str] = {}
    while len(parts) > 3 and (field := parts[-1].partition("="))[1] and field[0] in _PARTS:
        if field[0] in patterns:
            raise TracerError(f"{url} has two {field[0]}= parts.", "Give a URL for each.")
        patterns[field[0]] = field[2]
        parts.pop()
    return "/".join(parts), patterns


def find_recordings(bucket: Bucket, patterns: Mapping[str, str]) -> list[Place]:
    def below(key: str, part: str) -> list[str]:
        return fnmatch.filter(_values(bucket, key, part), patterns.get(part, "*"))

    def of_host(host: str) -> set[Place]:
        return {
            Place(host, recording)
            for day in below(f"host={host}", "date")
            for recording in below(f"host={host}/date={day}", "recording")
        }

    with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
        return sorted(place for found in pool.map(of_host, below("", "host")) for place in found)


def list_objects(bucket: Bucket, place: Place, since: str = "") -> dict[str, Stored]:
    """By their names within the recording. Of the manifests, that of the latest day."""
    days = sorted(_values(bucket, f"host={place.host}", "date"))
    return {
        name: Stored(day, size)
        for day in days
        if day >= max(since, place.first_day)
        for name, size in bucket.sizes(place.key(day)).items()
        if name == MANIFEST_NAME or _SEGMENT.fullmatch(name)
    }


def _values(bucket: Bucket, key: str, part: str) -> list[str]:
    pairs = (name.partition("=") for name in bucket.folders(key))
    return [value for field, _, value in pairs if field == part and _PARTS[part].fullmatch(value)]
