import os

# These tests reconfigure the network, so they run only in tests/cluster/run's namespaces.
collect_ignore_glob = [] if "RAYTRAIN_CLUSTER_TOOLS" in os.environ else ["*"]
