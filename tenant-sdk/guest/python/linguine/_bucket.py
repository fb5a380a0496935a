"""Buckets: keys and values that outlive a call."""

import json
from collections.abc import Callable
from typing import Any


class BucketError(Exception):
    """The platform refused an operation on a bucket."""


class Bucket:
    """One of the manifest's `buckets`. It opens on first use, so it can be made at the top of a module."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._opened: Any = None

    def _call(self, operation: Callable[[Any], Any]) -> Any:
        from componentize_py_types import Err
        from linguine_runtime.phase import needs_server

        needs_server(f"the bucket {self.name}")
        unlisted = "access is denied: is it in `buckets` in linguine.toml?"
        try:
            from wit_world.imports import store
        except ImportError:
            raise BucketError(f"bucket {self.name}: {unlisted}") from None
        try:
            self._opened = self._opened or store.open(self.name)
            return operation(self._opened)
        except Err as error:
            raise BucketError(f"bucket {self.name}: {getattr(error.value, 'value', unlisted)}") from None

    def get(self, key: str) -> bytes | None:
        value: bytes | None = self._call(lambda bucket: bucket.get(_checked(key)))
        return value

    def get_json(self, key: str, default: Any = None) -> Any:
        value = self.get(key)
        return default if value is None else json.loads(value)

    def put(self, key: str, value: str | bytes) -> None:
        data = value.encode() if isinstance(value, str) else bytes(memoryview(value))
        self._call(lambda bucket: bucket.set(_checked(key), data))

    def put_json(self, key: str, value: Any) -> None:
        self.put(key, json.dumps(value))

    def delete(self, key: str) -> None:
        self._call(lambda bucket: bucket.delete(_checked(key)))

    def increment(self, key: str, delta: int = 1) -> int:
        """Adds to a counter, atomically, and returns its new value. A missing key counts from 0."""

        def add(bucket: Any) -> int:
            from wit_world.imports import atomics

            return atomics.increment(bucket, _checked(key), delta)

        if not isinstance(delta, int) or not 0 <= delta < 2**64:
            raise ValueError("increment takes a whole number, 0 or more")
        return int(self._call(add))

    def list(self, prefix: str = "") -> list[str]:
        """The keys that start with `prefix`, sorted."""

        def pages(bucket: Any) -> list[str]:
            page = bucket.list_keys(None)
            keys = list(page.keys)
            while page.cursor is not None:
                page = bucket.list_keys(page.cursor)
                keys += page.keys
            return keys

        return sorted(key for key in self._call(pages) if key.startswith(prefix))


def _checked(key: str) -> str:
    """The bindings abort on a value that they cannot pass, where an exception would name the line."""
    if not isinstance(key, str):
        raise TypeError(f"a key must be a str, not {type(key).__name__}")
    key.encode()
    return key
