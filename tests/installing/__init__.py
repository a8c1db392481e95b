# SPDX-License-Identifier: GPL-2.0-only
"""The packages install, boot, upgrade and go away again."""
