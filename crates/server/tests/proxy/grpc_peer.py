"""A gRPC server (`serve SOCKET [KEY CERT]`) and its client (`call ADDRESS`). Messages are raw bytes."""

import os
import queue
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

PATIENCE = 60


def serve(socket, key=None, cert=None):
    began, cancelled = threading.Semaphore(0), threading.Semaphore(0)

    def echo(message, context):
        context.set_trailing_metadata([("seen", dict(context.invocation_metadata())["given"])])
        return message

    def fail(message, context):
        context.abort(grpc.StatusCode.NOT_FOUND, "no such thing")

    def hang(message, context):
        ended = threading.Event()
        context.add_callback(ended.set)
        began.release()
        ended.wait()
        cancelled.release()
        return b""

    def count(message, context):
        return (str(number).encode() * 1000 for number in range(int(message)))

    def die(message, context):
        yield b"first"
        cancelled.acquire()
        os._exit(0)

    unary = {
        "echo": echo,
        "fail": fail,
        "hang": hang,
        "began": lambda *_: bytes([began.acquire()]),
        "cancelled": lambda *_: bytes([cancelled.acquire()]),
        "release": lambda *_: cancelled.release() or b"",
        "time_left": lambda _, context: str(context.time_remaining()).encode(),
    }
    methods = {name: grpc.unary_unary_rpc_method_handler(it) for name, it in unary.items()}
    methods["count"] = grpc.unary_stream_rpc_method_handler(count)
    methods["die"] = grpc.unary_stream_rpc_method_handler(die)
    methods["sum"] = grpc.stream_unary_rpc_method_handler(lambda parts, _: str(sum(map(len, parts))).encode())
    methods["chat"] = grpc.stream_stream_rpc_method_handler(lambda parts, _: (part.upper() for part in parts))
    server = grpc.server(ThreadPoolExecutor(8), [grpc.method_handlers_generic_handler("t", methods)])
    if key:
        pair = [open(path, "rb").read() for path in (key, cert)]
        server.add_secure_port(socket, grpc.ssl_server_credentials([pair]))
    else:
        server.add_insecure_port(socket)
    server.add_insecure_port(os.environ["READY"])
    server.start()
    server.wait_for_termination()


def failure(action):
    try:
        action()
    except grpc.RpcError as error:
        return error.code().name, error.details()
    raise AssertionError("the call succeeded")


def call(address):
    channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])

    def unary(name, message=b"", timeout=PATIENCE):
        return channel.unary_unary(f"/t/{name}")(message, timeout)

    for message in [b"", b"hello", os.urandom(3_000_000)]:
        reply, made = channel.unary_unary("/t/echo").with_call(message, PATIENCE, [("given", "x")])
        assert reply == message and dict(made.trailing_metadata()) == {"seen": "x"}
    assert failure(lambda: unary("fail")) == ("NOT_FOUND", "no such thing")

    counted = channel.unary_stream("/t/count")(b"300", PATIENCE)
    assert list(counted) == [str(number).encode() * 1000 for number in range(300)]
    assert channel.stream_unary("/t/sum")(iter([b"a" * 10_000] * 200), PATIENCE) == b"2000000"

    # Each message is sent only once the last has been answered.
    lines = queue.Queue()
    chat = channel.stream_stream("/t/chat")(iter(lines.get, None), PATIENCE)
    for line in [b"one", b"two" * 100_000, b"three"]:
        lines.put(line)
        assert next(chat) == line.upper()
    lines.put(None)
    assert list(chat) == [] and chat.code() == grpc.StatusCode.OK

    assert 100 < float(unary("time_left", timeout=200)) < 203
    hanging = channel.unary_unary("/t/hang").future(b"")
    unary("began")
    hanging.cancel()
    unary("cancelled")

    assert failure(lambda: channel.unary_unary("/limited/x")(b"", PATIENCE))[0] == "UNAVAILABLE"
    too_much = [b"a" * 100_000] * 60
    code, message = failure(lambda: channel.stream_unary("/t/sum")(iter(too_much), PATIENCE))
    assert code == "RESOURCE_EXHAUSTED" and "413" in message, (code, message)
    assert failure(lambda: list(channel.stream_stream("/t/chat")(iter(too_much), PATIENCE)))[0] == code
    dying = channel.unary_stream("/t/die")(b"", PATIENCE)
    assert next(dying) == b"first"
    channel.unary_unary("/t/release").future(b"").exception()
    assert failure(lambda: next(dying))[0] == "UNAVAILABLE"
    assert failure(lambda: unary("fail"))[0] == "UNAVAILABLE"


{"serve": serve, "call": call}[sys.argv[1]](*sys.argv[2:])
