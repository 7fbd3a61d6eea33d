"""The speed table, each peer beside us in the same run.

    python -m benchmarks.speed [NAME...]

Each benchmark runs in a process of its own. Run it on an idle machine: all of it takes over half
an hour on 2 cores.
"""

import os
import subprocess
import sys

ONE_THREAD = {
    "steps": ("aae_epoch", "block_sweep", "solvers"),
    "products": ("products",),
    "rivals": ("against_cmfrec", "against_cornac", "against_myfm"),
}
ALL_CORES = {
    "prepare": ("against_pandas", "compressed"),
    "scaling": ("small_jobs", "trials", "workers", "sums", "ten_million"),
}

if __name__ == "__main__":
    homes = {name: module for module, names in (ONE_THREAD | ALL_CORES).items() for name in names}
    if unknown := set(sys.argv[1:]) - set(homes):
        sys.exit(f"there is no benchmark {unknown.pop()}; choose from {', '.join(homes)}")
    for name in sys.argv[1:] or homes:
        threads = (
            dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
            if homes[name] in ONE_THREAD
            else {}
        )
        program = f"from benchmarks.{homes[name]} import {name}; {name}()"
        subprocess.run([sys.executable, "-c", program], env=os.environ | threads, check=True)
