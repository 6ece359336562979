"""The report's addresses that are not pages: `metrics` for Prometheus, and `report.csv`."""

from flask import Flask, Response, request

from dashboards.live_reports import LiveReports
from dashboards.pages.report import GROUPINGS, PERIODS
from telemetry.accounting.exports import to_csv
from telemetry.accounting.exposition import exposition
from telemetry.accounting.totals import DEFAULT_PERIOD_SECONDS

NEEDS_PROMETHEUS = "This needs a dashboard that was started with --prometheus URL."
NOT_LISTED = "The jobs are being listed. Try again in a moment."


def connect(server: Flask, reports: LiveReports | None) -> None:
    @server.route("/metrics")
    def metrics() -> Response:
        if reports is None:
            return _refusal(404, NEEDS_PROMETHEUS)
        known = reports.report(DEFAULT_PERIOD_SECONDS)
        if reports.failure:  # Old verdicts would pass for live ones, and `up` should say so.
            return _refusal(503, reports.failure)
        page = exposition(known.report) if known else b""
        return Response(page, content_type="text/plain; version=0.0.4; charset=utf-8")

    @server.route("/report.csv")
    def table() -> Response:
        days, by = request.args.get("days", "7"), request.args.get("by", "user")
        if reports is None:
            return _refusal(404, NEEDS_PROMETHEUS)
        if days not in PERIODS or by not in GROUPINGS:
            return _refusal(400, f"days is {' or '.join(PERIODS)}; by is {' or '.join(GROUPINGS)}.")
        if (known := reports.report(int(days) * 86_400)) is None:
            return _refusal(503, reports.failure or NOT_LISTED)
        name = {"Content-Disposition": f"attachment; filename=report-by-{by}-{days}d.csv"}
        return Response(to_csv(known.report, by), mimetype="text/csv", headers=name)


def _refusal(status: int, text: str) -> Response:
    return Response(f"{text}\n", status, mimetype="text/plain")
