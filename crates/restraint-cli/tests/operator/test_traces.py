"""The proxy's spans, decoded by OpenTelemetry's protobuf package, beside those of its SDK."""

import threading
import urllib.request
from wsgiref.simple_server import WSGIRequestHandler, make_server

from opentelemetry.instrumentation.urllib import URLLibInstrumentor
from opentelemetry.instrumentation.wsgi import OpenTelemetryMiddleware
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from stage import Stage, eventually, routed, send

# It ignores any HTTP proxy in the environment.
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Quiet(WSGIRequestHandler):
    def log_message(self, *_):
        pass


def attributes(holder):
    return {it.key: getattr(it.value, it.value.WhichOneof("value")) for it in holder.attributes}


def number(id_bytes):
    return int.from_bytes(id_bytes, "big")


class Traces(Stage):
    def exported(self, collector, count):
        """Waits for that many spans. Returns them by their start, with their resource's attributes."""

        def decoded():
            batches = [ExportTraceServiceRequest.FromString(body).resource_spans[0] for body in collector.posted]
            spans = [span for batch in batches for span in batch.scope_spans[0].spans]
            return len(spans) >= count and (spans, attributes(batches[0].resource))

        spans, resource = eventually(f"{count} spans", decoded)
        return sorted(spans, key=lambda span: span.start_time_unix_nano), resource

    def test_a_caller_the_proxy_an_application_and_its_retried_call_make_one_trace(self):
        recorded, provider = InMemorySpanExporter(), TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(recorded))
        URLLibInstrumentor().instrument(tracer_provider=provider)
        self.addCleanup(URLLibInstrumentor().uninstrument)

        def application(environ, respond):
            OPENER.open(f"http://{proxy.listeners[0]}/stock/7?key=hunter2").close()
            respond("200 OK", [("content-length", "0")])
            return []

        traced = OpenTelemetryMiddleware(application, tracer_provider=provider)
        server = self.enterContext(make_server("127.0.0.1", 0, traced, handler_class=Quiet))
        threading.Thread(target=server.handle_request, daemon=True).start()
        stock, collector, statuses = self.upstream(), self.upstream(), iter([503, 503, 200])
        stock.status = lambda path: next(statuses)
        settings = routed({"app": [[f"http://127.0.0.1:{server.server_port}"]], "stock": [[stock.url]]})
        proxy = self.proxy(f"{settings}[traces]\nendpoint = '{collector.url}'\nservice = 'orders-proxy'\nresource.pod = 'a'")
        OPENER.open(f"http://{proxy.listeners[0]}/app").close()

        spans, resource = self.exported(collector, 6)
        inbound, to_app, outbound, *attempts = spans
        caller, handler, call = sorted(recorded.get_finished_spans(), key=lambda span: span.start_time)
        self.assertEqual(resource, {"service.name": "orders-proxy", "pod": "a"})
        self.assertEqual({number(span.trace_id) for span in spans}, {caller.context.trace_id})
        self.assertEqual(number(inbound.parent_span_id), caller.context.span_id)
        self.assertEqual(to_app.parent_span_id, inbound.span_id)
        self.assertEqual(handler.parent.span_id, number(to_app.span_id))
        self.assertEqual(number(outbound.parent_span_id), call.context.span_id)

        self.assertEqual((outbound.name, outbound.kind), ("GET /stock", Span.SPAN_KIND_SERVER))
        self.assertEqual(outbound.status.code, Status.STATUS_CODE_UNSET)
        self.assertIn("attempts=3", attributes(outbound)["restraint.report"])
        self.assertEqual(len({span.span_id for span in attempts}), 3)
        for resends, (span, status) in enumerate(zip(attempts, [503, 503, 200], strict=True)):
            found = attributes(span)
            self.assertEqual((span.parent_span_id, span.kind), (outbound.span_id, Span.SPAN_KIND_CLIENT))
            self.assertEqual(span.status.code == Status.STATUS_CODE_ERROR, status == 503)
            self.assertEqual(found["http.response.status_code"], status)
            self.assertEqual(found.get("http.request.resend_count", 0), resends)
            self.assertEqual(found["url.full"], f"{stock.url}/stock/7")
            self.assertTrue(call.start_time < span.start_time_unix_nano < span.end_time_unix_nano)

    def test_a_request_outside_any_trace_starts_one_that_tells_of_its_timeout(self):
        hung, collector = self.upstream(), self.upstream()
        hung.delay = 600
        settings = routed({"stock": [[hung.url], "deadline = '1s'"]})
        proxy = self.proxy(f"{settings}[traces]\nendpoint = '{collector.url}'")
        self.assertEqual(send(proxy.listeners[0], "/stock", headers={"traceparent": "nonsense"})[0], 504)
        (request, attempt), _ = self.exported(collector, 2)
        self.assertEqual((request.parent_span_id, attempt.parent_span_id), (b"", request.span_id))
        self.assertEqual(attributes(request)["restraint.error"], "http_response_timeout")
        self.assertEqual((attributes(request)["error.type"], attributes(attempt)["error.type"]), ("504", "abandoned"))
