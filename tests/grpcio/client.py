"""Makes one call with grpcio's own five-attempt retry policy, and prints how it ended as JSON.

Usage: client.py HOST:PORT TIMEOUT_SECONDS
"""

import json
import sys

import grpc

SERVICE_CONFIG = {
    "methodConfig": [
        {
            "name": [{"service": "test.Echo"}],
            "retryPolicy": {
                "maxAttempts": 5,
                "initialBackoff": "0.01s",
                "maxBackoff": "0.01s",
                "backoffMultiplier": 1,
                "retryableStatusCodes": ["UNAVAILABLE"],
            },
        }
    ]
}


def main(target, timeout):
    options = [("grpc.service_config", json.dumps(SERVICE_CONFIG)), ("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(target, options) as channel:
        grpc.channel_ready_future(channel).result(timeout=60)
        call = channel.unary_unary("/test.Echo/Get").future(b"", timeout=float(timeout))
        ending = {
            "code": call.code().name,
            "text": call.details() if call.exception() else call.result().decode(),
            "report": dict(call.trailing_metadata()).get("restraint-report"),
        }
    print(json.dumps(ending))


if __name__ == "__main__":
    main(*sys.argv[1:])
