"""A client for the issues of one GitHub repository, with rate limits and redirects."""

import re
import time
from collections.abc import Iterator
from typing import Any

import httpx

from difftest.results.errors import TargetUnavailable, UsageError

MAX_BODY = 65536
_BETWEEN_WRITES = 1.0  # seconds
_LONGEST_WAIT = 900.0
_ATTEMPTS = 5
_MOST_REDIRECTS = 5


class Rejected(TargetUnavailable):
    """GitHub refused a request about one issue. Requests about others may still succeed."""

    def __init__(self, message: str, is_locked: bool) -> None:
        super().__init__(message)
        self.is_locked = is_locked


class Repository:
    """Reads and writes a repository's issues. The token is sent only to `api`, and appears in no message."""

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
        self._name, self._token = name, token
        self._last_write = -_BETWEEN_WRITES
        self.address = str(self._client.base_url)

    def close(self) -> None:
        self._client.close()

    def issues(self, **filters: str) -> Iterator[dict[str, Any]]:
        """Yield issues and pull requests, open and closed, the oldest first. Search would be quicker, but it lags."""
        return self._pages("issues", state="all", sort="created", direction="asc", **filters)

    def body(self, number: int) -> str:
        return self._request("GET", f"issues/{number}").json()["body"] or ""

    def comments(self, number: int) -> Iterator[dict[str, Any]]:
        return self._pages(f"issues/{number}/comments")

    def create(self, title: str, body: str) -> dict[str, Any]:
        return self._write("POST", "issues", title=title, body=body)

    def comment(self, number: int, body: str) -> None:
        self._write("POST", f"issues/{number}/comments", body=body)

    def withdraw(self, number: int, body: str) -> None:
        """Close an issue as not planned, and replace its text."""
        self._write("PATCH", f"issues/{number}", body=body, state="closed", state_reason="not_planned")

    def _pages(self, path: str, **filters: str) -> Iterator[dict[str, Any]]:
        """Yield the items on all pages of a listing.

        Only the query is taken from the link to the next page, so that no response can send the token elsewhere.
        """
        query = httpx.QueryParams({**filters, "per_page": "100"})
        while True:
            response = self._request("GET", path, params=query)
            yield from response.json()
            if "next" not in response.links:
                return
            query = httpx.URL(response.links["next"]["url"]).params

    def _write(self, method: str, path: str, **fields: str) -> dict[str, Any]:
        """Send a request that changes something, at least a second after the previous one."""
        time.sleep(max(0, self._last_write + _BETWEEN_WRITES - time.monotonic()))
        response = self._request(method, path, json=fields)
        self._last_write = time.monotonic()
        return response.json()

    def _request(self, method: str, path: str, **content: Any) -> httpx.Response:
        """Send a request, and retry it where that is safe.

        A read is retried after a rate limit or a server error. A write is retried only after a rate limit, since after
        any other failure it may have taken effect.
        """
        for attempt in range(_ATTEMPTS):
            response = self._send(method, path, **content)
            wait = _asked_to_wait(response, attempt)
            if wait is None and method == "GET" and response.is_server_error:
                wait = 2.0**attempt
            if wait is None or wait > _LONGEST_WAIT or attempt == _ATTEMPTS - 1:
                break
            time.sleep(wait)
        if response.is_success:
            return response
        status = response.status_code
        cause = f"{status} {response.reason_phrase}: {response.text}"
        is_about_one_issue = path != "issues" and status in (403, 404, 410)
        if wait is None and (is_about_one_issue or (status == 422 and method != "GET")):
            raise Rejected(self._described(cause), is_locked=status == 403 and "locked" in response.text.lower())
        raise self._failure(cause)

    def _send(self, method: str, path: str, **content: Any) -> httpx.Response:
        """Send a request, and follow redirects within the API's origin, as for a renamed repository."""
        url, home = httpx.URL(path), self._client.base_url
        for _ in range(_MOST_REDIRECTS):
            try:
                response = self._client.request(method, url, **content)
                if response.status_code not in (301, 302, 307, 308) or "location" not in response.headers:
                    return response
                url = response.url.join(response.headers["location"])
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                raise self._failure(f"{type(error).__name__}: {error}") from None
            if (url.scheme, url.host, url.port) != (home.scheme, home.host, home.port):
                raise self._failure(f"it redirects to {url.scheme}://{url.netloc.decode()}, where the token may not go")
            if path == "issues" and url.path.endswith("/issues"):  # later requests go straight to the new name
                self._client.base_url = url.copy_with(path=url.path.removesuffix("issues"), query=None)
        raise self._failure(f"it redirects more than {_MOST_REDIRECTS} times")

    def _described(self, cause: str) -> str:
        """Return a short error message, without the token."""
        return f"GitHub, for {self._name}: " + " ".join(cause.replace(self._token, "***").split())[:300]

    def _failure(self, cause: str) -> TargetUnavailable:
        return TargetUnavailable(f"{self._described(cause)}. It is safe to run this again")


def _asked_to_wait(response: httpx.Response, attempt: int) -> float | None:
    """Return the seconds until a rate limit ends, or None if the response is no rate limit.

    For a secondary limit, each wait is twice the last.
    """
    headers = response.headers
    if response.status_code not in (403, 429):
        return None
    if headers.get("retry-after", "").isdigit():
        asked = float(headers["retry-after"])
        return max(asked, min(asked * 2**attempt, _LONGEST_WAIT))
    if headers.get("x-ratelimit-remaining") == "0" and headers.get("x-ratelimit-reset", "").isdigit():
        return max(1.0, float(headers["x-ratelimit-reset"]) - time.time() + 1)
    return 60.0 * 2**attempt if response.status_code == 429 or "rate limit" in response.text.lower() else None
