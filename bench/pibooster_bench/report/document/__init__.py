# SPDX-License-Identifier: GPL-2.0-only
"""What a report is made of, apart from what it says and from how it is written out."""
