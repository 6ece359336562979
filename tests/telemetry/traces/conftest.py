from tests.telemetry.importers.conftest import user  # noqa: F401
