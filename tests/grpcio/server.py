"""Serves test.Echo on loopback, prints the port, and stops when its input is closed."""

import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc

calls = itertools.count(1)


def time_left(_request, context):
    return str(context.time_remaining()).encode()


def flaky(_request, context):
    """Fails with a status alone, then after its headers, and then answers."""
    call = next(calls)
    if call == 2:
        context.send_initial_metadata([("call", "2")])
    if call < 3:
        context.abort(grpc.StatusCode.UNAVAILABLE, "down")
    return str(call).encode()


def push_back(_request, context):
    context.set_trailing_metadata([("grpc-retry-pushback-ms", "-1")])
    context.abort(grpc.StatusCode.UNAVAILABLE, "go away")


def chat(requests, context):
    context.send_initial_metadata([])
    for request in requests:
        yield request.upper()


def main():
    methods = {
        "TimeLeft": grpc.unary_unary_rpc_method_handler(time_left),
        "Flaky": grpc.unary_unary_rpc_method_handler(flaky),
        "PushBack": grpc.unary_unary_rpc_method_handler(push_back),
        "Chat": grpc.stream_stream_rpc_method_handler(chat),
    }
    handlers = [grpc.method_handlers_generic_handler("test.Echo", methods)]
    server = grpc.server(ThreadPoolExecutor(4), handlers)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(port, flush=True)
    sys.stdin.read()
    server.stop(0).wait()


if __name__ == "__main__":
    main()
