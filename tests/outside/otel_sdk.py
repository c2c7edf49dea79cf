"""An agent that is instrumented with the OpenTelemetry SDK, and configured by its environment alone.

It exports one trace, one evaluation and one metric over the protocol that its argument names, prints the trace id,
and fails if the SDK complains.
"""

import importlib
import logging
import sys
from types import ModuleType

from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import StatusCode


class Complaints(logging.Handler):
    seen = False

    def emit(self, record: logging.LogRecord) -> None:
        self.seen = True
        print(record.getMessage(), file=sys.stderr)


def exporter(name: str) -> ModuleType:
    return importlib.import_module(f"opentelemetry.exporter.otlp.proto.{sys.argv[1]}.{name}_exporter")


def main() -> bool:
    complaints = Complaints(logging.WARNING)
    logging.getLogger().addHandler(complaints)
    traces, logs = TracerProvider(), LoggerProvider()
    traces.add_span_processor(BatchSpanProcessor(exporter("trace").OTLPSpanExporter()))
    logs.add_log_record_processor(BatchLogRecordProcessor(exporter("_log").OTLPLogExporter()))
    metrics = MeterProvider([PeriodicExportingMetricReader(exporter("metric").OTLPMetricExporter())])

    tracer = traces.get_tracer("agent")
    with tracer.start_as_current_span("invoke_agent") as root:
        usage = {"gen_ai.request.model": "gpt-4o", "gen_ai.usage.input_tokens": 120, "gen_ai.usage.output_tokens": 8}
        tracer.start_span("chat", attributes=usage).end()
        with tracer.start_as_current_span("execute_tool find", attributes={"gen_ai.tool.name": "find"}) as call:
            call.set_status(StatusCode.ERROR, "the index is locked")
        verdict = {"gen_ai.evaluation.name": "accuracy", "gen_ai.evaluation.score.value": 0.0}
        logs.get_logger("judge").emit(event_name="gen_ai.evaluation.result", attributes=verdict)
    metrics.get_meter("agent").create_counter("turns").add(1)

    for provider in (logs, traces, metrics):
        provider.shutdown()
    print(f"{root.get_span_context().trace_id:032x}")
    return complaints.seen


if __name__ == "__main__":
    sys.exit(main())
