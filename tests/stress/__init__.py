"""Chaos, many open streams, failed allocations, and limits under a memory cap.

KVROUTE_STRESS=long selects the full sizes, and KVROUTE_STRESS_SEED another seed.
"""

import os

LONG = os.environ.get("KVROUTE_STRESS") == "long"
SEED = int(os.environ.get("KVROUTE_STRESS_SEED", "1"))

KIB = 1 << 10
MIB = 1 << 20
