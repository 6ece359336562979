"""Settings that keep Ray from addressing anything but the tests' own hosts."""

# Reporting is off. So is the search for the node's address, which aims at a public server.
VARIABLES = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
# Without this file in the home, Ray asks the clouds' metadata services, even with reporting off.
CLUSTER_FILE, CLUSTER_TEXT = "ray_bootstrap_config.yaml", "provider: {type: local}\n"
