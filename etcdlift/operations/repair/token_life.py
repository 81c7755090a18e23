"""Reads from one of OpenShift's OAuth tokens when it expires."""

import json
import math
from datetime import datetime

_KINDS = ("OAuthAccessToken", "OAuthAuthorizeToken")


def token_expiry(value: bytes) -> float | None:
    """Returns the token's expiry, which is infinite for a permanent one. None if it is no token in JSON.

    A token whose dates cannot be read counts as permanent.
    """
    try:
        token = json.loads(value)
    except (ValueError, RecursionError):
        return None
    if not isinstance(token, dict) or token.get("kind") not in _KINDS:
        return None
    try:
        life = float(token["expiresIn"])
        created = datetime.fromisoformat(token["metadata"]["creationTimestamp"])
    except (KeyError, TypeError, ValueError, OverflowError):
        return math.inf
    return created.timestamp() + life if life > 0 and created.tzinfo else math.inf
