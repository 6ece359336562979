# A collector and a Prometheus on one machine, both on its loopback address:
#
#   docker compose -f deploy/compose.yml up --build --detach
#   telemetry runs --prometheus http://127.0.0.1:9090
services:
  collector:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    image: cluster-telemetry
    command: [collect, --containers]
    environment:
      TELEMETRY_SPOOL: /host/tmp
    network_mode: host # The node's links, and its host name.
    pid: host # The node's file locks, which tell a stalled run from a killed one.
    # runtime: nvidia # For the GPUs.
    volumes:
      - /tmp:/host/tmp:ro
      - /sys:/sys:ro
      - /etc/passwd:/etc/passwd:ro # Or owners are shown as numbers.
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=30d
      - --web.listen-address=127.0.0.1:9090
    network_mode: host
    volumes:
      # The folder and not its files, so that a rewritten targets.json is seen.
      - ./prometheus:/etc/prometheus:ro
      - prometheus-data:/prometheus
    restart: unless-stopped

volumes:
  prometheus-data:
