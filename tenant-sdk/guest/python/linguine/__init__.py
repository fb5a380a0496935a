"""What a Python function gets from linguine: requests and responses, config, secrets, buckets and outbound HTTP.

It imports under an ordinary Python too, so that a function's own tests can use `Request` and `Response`.
"""

from ._bucket import Bucket, BucketError
from ._call import config, fetch, secret, wait_until
from ._messages import Request, Response

__all__ = ["Bucket", "BucketError", "Request", "Response", "config", "fetch", "secret", "wait_until"]
