"""A grpcio server whose one handler does nothing: the ceiling for a server written in Python."""

import sys
from concurrent.futures import ThreadPoolExecutor

import grpc

METHOD = "/empty.Service/Call"

if __name__ == "__main__":
    handlers = {"Call": grpc.unary_unary_rpc_method_handler(lambda request, context: b"")}
    server = grpc.server(ThreadPoolExecutor(4))
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler("empty.Service", handlers)]
    )
    server.add_insecure_port(sys.argv[1])
    server.start()
    server.wait_for_termination()
