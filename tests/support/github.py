"""A stand-in for GitHub's issues API, on 127.0.0.1."""

import json
import re
import threading
from datetime import datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

TOKEN = "ghp_secret"


class MockGitHub(HTTPServer):
    """Pages hold two items. A function in `before_write` may refuse one; a status in `after_write` answers one.

    Each change takes a day. With `moved_to`, the repository has been renamed, and is found at that origin by its id.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.issues, self.comments, self.writes = [], {}, 0
        self.before_write, self.after_write = [], []
        self.requests, self.moved_to, self._time = [], None, datetime(2027, 1, 1)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def tick(self):
        self._time += timedelta(days=1)
        return f"{self._time:%Y-%m-%dT%H:%M:%SZ}"

    def add(self, **fields):
        number = len(self.issues) + 1
        self.issues.append(
            {"number": number, "html_url": f"issue/{number}", "comments": 0, "state": "open", "body": None, **fields}
            | dict.fromkeys(("created_at", "updated_at"), self.tick())
        )
        return self.issues[-1]


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def answer(self, status, content, headers=None):
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def handle_any(self):
        url, server = urlsplit(self.path), self.server
        number = re.fullmatch(r"/(?:repos/team/chip|repositories/7)/issues(?:/(\d+).*)?", url.path)[1]
        server.requests.append(url.path)
        fields = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.answer(401, {"message": f"Bad credentials: {self.headers['Authorization']}"})
        if server.moved_to and url.path.startswith("/repos/"):
            location = server.moved_to + self.path.replace("/repos/team/chip", "/repositories/7")
            return self.answer(301 if self.command == "GET" else 307, {}, {"Location": location})
        if self.command == "GET" and number and url.path.endswith(number):
            return self.answer(200, server.issues[int(number) - 1])
        if self.command == "GET":
            items, query = server.comments.get(number, []) if number else server.issues, dict(parse_qsl(url.query))
            items = [item for item in items if item.get("updated_at", "") >= query.get("since", "")]
            page = int(query.get("page", 1))
            link = {"Link": f'<{server.url}{url.path}?{urlencode(query | {"page": page + 1})}>; rel="next"'}
            return self.answer(200, items[2 * page - 2 : 2 * page], link if len(items) > 2 * page else None)
        if server.before_write and (refusal := server.before_write.pop()(fields)):
            return self.answer(refusal[0], {}, refusal[1])
        if number and server.issues[int(number) - 1].get("locked"):
            return self.answer(403, {"message": "Unable to create comment because issue is locked."})
        server.writes += 1
        if number:
            server.issues[int(number) - 1]["updated_at"] = server.tick()
        if self.command == "PATCH":
            server.issues[int(number) - 1].update(fields)
        elif number:
            server.comments.setdefault(number, []).append(fields)
            server.issues[int(number) - 1]["comments"] += 1
        else:
            fields = server.add(**fields)
        return self.answer(server.after_write.pop() if server.after_write else 201, fields)

    do_GET = do_POST = do_PATCH = handle_any
