# SPDX-License-Identifier: GPL-2.0-only
"""The new hypercalls refuse bad input, and survive races, failures and a lack of memory."""
