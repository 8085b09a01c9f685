"""`manywire serve --metrics-port`: the process's metrics, in the form that Prometheus scrapes."""

from ...core.protocol.errors import UsageError


def serve_metrics(host: str, port: int) -> None:
    """Set up OpenTelemetry's SDK, and answer scrapes from a thread until the process ends."""
    try:
        from opentelemetry import metrics
        from opentelemetry.exporter.prometheus import PrometheusMetricReader
        from opentelemetry.sdk.metrics import MeterProvider
        from prometheus_client import start_http_server
    except ImportError:
        raise UsageError('--metrics-port needs: pip install "manywire[prometheus]"') from None

    metrics.set_meter_provider(provider := MeterProvider([PrometheusMetricReader()]))
    if metrics.get_meter_provider() is not provider:
        raise UsageError(
            "The app has set up a MeterProvider, which gets the metrics. Drop --metrics-port, and "
            "give that provider a PrometheusMetricReader if you need one."
        )
    try:
        start_http_server(port, host)
    except OSError as error:
        raise UsageError(f"Cannot serve metrics on {host}:{port}: {error.strerror}.") from None
