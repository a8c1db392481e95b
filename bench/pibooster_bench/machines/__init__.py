# SPDX-License-Identifier: GPL-2.0-only
"""Where suites run, the lab or a real host, and the loads and servers that run beside them."""
