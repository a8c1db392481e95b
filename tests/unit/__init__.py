# SPDX-License-Identifier: GPL-2.0-only
"""The Python packages, without QEMU. The folders mirror theirs."""
