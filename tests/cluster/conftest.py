import os

# These tests reconfigure the network, so they run only in the namespaces that tests/cluster/run makes.
collect_ignore_glob = [] if "RAYTRAIN_CLUSTER_TOOLS" in os.environ else ["*"]
