"""The issues of one repository on GitHub."""

import re
import time
from collections.abc import Iterator
from typing import Any

import httpx

from difftest.results.errors import TargetUnavailable, UsageError

MAX_BODY = 65536
_BETWEEN_WRITES, _LONGEST_WAIT, _ATTEMPTS = 1.0, 900.0, 4


class Repository:
    """The token goes to `api` alone, and into no message."""

    def __init__(self, api: str, name: str, token: str) -> None:
        url = httpx.URL(api)
        if not re.fullmatch(r"\w[\w-]*/(?!\.+$)[\w.-]+", name, re.ASCII):
            raise UsageError(f"--repo takes OWNER/NAME, not {name!r}")
        if url.scheme != "https" and (url.scheme, url.host) not in (("http", "127.0.0.1"), ("http", "localhost")):
            raise UsageError("--api takes an https address, so that the token is not sent in the clear")
        if not re.fullmatch(r"[!-~]*", token):
            raise UsageError("the token holds a space, or a character that no token has")
        headers = {"Accept": "application/vnd.github+json", "Authorization": f"Bearer {token}"}
        self._client = httpx.Client(base_url=f"{api.rstrip('/')}/repos/{name}/", headers=headers, timeout=60)
        self._name, self._token, self._written = name, token, -_BETWEEN_WRITES

    def close(self) -> None:
        self._client.close()

    def issues(self, **filters: str) -> Iterator[dict[str, Any]]:
        """Open and closed, the oldest first. Search would be quicker, but it lags."""
        listed = self._pages("issues", state="all", sort="created", direction="asc", **filters)
        return (issue for issue in listed if "pull_request" not in issue)

    def comments(self, number: int) -> Iterator[dict[str, Any]]:
        return self._pages(f"issues/{number}/comments")

    def create(self, title: str, body: str) -> dict[str, Any]:
        return self._write("POST", "issues", title=title, body=body)

    def comment(self, number: int, body: str) -> None:
        self._write("POST", f"issues/{number}/comments", body=body)

    def withdraw(self, number: int, body: str) -> None:
        self._write("PATCH", f"issues/{number}", body=body, state="closed", state_reason="not_planned")

    def _pages(self, path: str, **filters: str) -> Iterator[dict[str, Any]]:
        """Of the link to the next page only the query is taken, so no answer can send the token elsewhere."""
        query = httpx.QueryParams({**filters, "per_page": "100"})
        while True:
            response = self._request("GET", path, params=query)
            yield from response.json()
            if "next" not in response.links:
                return
            query = httpx.URL(response.links["next"]["url"]).params

    def _write(self, method: str, path: str, **fields: str) -> dict[str, Any]:
        time.sleep(max(0, self._written + _BETWEEN_WRITES - time.monotonic()))
        response = self._request(method, path, json=fields)
        self._written = time.monotonic()
        return response.json()

    def _request(self, method: str, path: str, **content: Any) -> httpx.Response:
        """A write is sent again only after a rate limit. After any other failure it may have taken effect."""
        for attempt in range(_ATTEMPTS):
            try:
                response = self._client.request(method, path, **content)
            except httpx.HTTPError as error:
                raise self._failure(f"{type(error).__name__}: {error}") from None
            wait = _asked_to_wait(response)
            if wait is None and method == "GET" and response.is_server_error:
                wait = 2.0**attempt
            if wait is None or wait > _LONGEST_WAIT or attempt == _ATTEMPTS - 1:
                break
            time.sleep(wait)
        if not response.is_success:
            raise self._failure(f"{response.status_code} {response.reason_phrase}: {response.text}")
        return response

    def _failure(self, cause: str) -> TargetUnavailable:
        cause = " ".join(cause.replace(self._token, "***").split())[:300]
        return TargetUnavailable(f"GitHub, for {self._name}: {cause}. It is safe to run this again")


def _asked_to_wait(response: httpx.Response) -> float | None:
    headers = response.headers
    if response.status_code not in (403, 429):
        return None
    if headers.get("retry-after", "").isdigit():
        return float(headers["retry-after"])
    if headers.get("x-ratelimit-remaining") == "0" and headers.get("x-ratelimit-reset", "").isdigit():
        return max(1.0, float(headers["x-ratelimit-reset"]) - time.time() + 1)
    return 60.0 if "rate limit" in response.text.lower() else None
