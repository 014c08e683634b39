"""A real MCP server, and stand-ins for a search service and the web."""

import json
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

SERVER = str(Path(__file__).with_name("mcp_server.py"))


def kitchen(*arguments):
    return {"command": sys.executable, "args": ["-P", SERVER, *arguments]}


def servers_json(**servers):
    return json.dumps({"mcpServers": servers})


def written_call(name, /, **arguments):
    return f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"


@contextmanager
def website(pages):
    """`pages` gives each path its status, headers and body. The server lists what it was asked."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append((self.path, self.headers["Host"]))
            status, headers, body = pages.get(urlsplit(self.path).path, (404, {}, ""))
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.handle_error = lambda *_: None  # a client may hang up on a long page
    server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


def html(text):
    return 200, {"Content-Type": "text/html"}, f"<html><script>x()</script><p>{text}</p></html>"


def results(*urls):
    found = [
        {"url": url, "title": f"Title {n}", "content": "A snippet."} for n, url in enumerate(urls)
    ]
    return 200, {"Content-Type": "application/json"}, json.dumps({"results": found})
