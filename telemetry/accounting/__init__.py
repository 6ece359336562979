"""`telemetry report`: divides the hours that jobs held among computing and each cause of loss."""
