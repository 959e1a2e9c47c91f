"""Web and FTP servers on loopback, each on a thread of this process."""

import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def web_server(folder, listing=404, token=None):
    """Gives its URL. It answers a request for a folder with the status `listing`."""

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            if self.headers.get("Token") != token:
                return self.send_error(403)
            return super().send_head()

        def list_directory(self, path):
            return super().list_directory(path) if listing == 200 else self.send_error(listing)

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def ftp_server(folder, user, password):
    """Gives its URL, without the credentials."""
    from pyftpdlib.authorizers import DummyAuthorizer
    from pyftpdlib.handlers import FTPHandler
    from pyftpdlib.ioloop import IOLoop
    from pyftpdlib.servers import FTPServer

    class Handler(FTPHandler):
        authorizer, auth_failed_timeout = DummyAuthorizer(), 0

    Handler.authorizer.add_user(user, password, str(folder), perm="elradfmw")
    server, over = FTPServer(("127.0.0.1", 0), Handler, IOLoop()), threading.Event()

    def serve():
        while not over.is_set():
            server.ioloop.loop(0.01, blocking=False)
        server.close_all()

    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    try:
        yield f"ftp://127.0.0.1:{server.address[1]}"
    finally:
        over.set()
        thread.join()
