# From the repository's root: docker build -f deploy/Dockerfile -t cluster-telemetry .
FROM python:3.12-slim AS build
WORKDIR /source
COPY pyproject.toml README.md ./
COPY collectors collectors
COPY dashboards dashboards
COPY telemetry telemetry
RUN python -m venv /opt/telemetry && /opt/telemetry/bin/pip install --no-cache-dir .

FROM python:3.12-slim
COPY --from=build /opt/telemetry /opt/telemetry
# With these two, NVIDIA's container runtime adds NVML and reserves no GPU.
ENV NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=utility \
    PATH=/opt/telemetry/bin:$PATH
USER 65534:65534
EXPOSE 10950
ENTRYPOINT ["telemetry"]
CMD ["collect"]
