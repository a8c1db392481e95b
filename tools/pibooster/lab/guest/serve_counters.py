# SPDX-License-Identifier: GPL-2.0-only
"""Print this domain's counters for each line read, so that reading them starts no process."""

import json
import sys

from pibooster.host.counters import snapshot

for _ in sys.stdin:
    print(json.dumps(snapshot()), flush=True)
