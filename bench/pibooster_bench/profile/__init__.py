# SPDX-License-Identifier: GPL-2.0-only
"""What fork and exec cost across Xen and Linux, counted from outside the emulated machine."""
