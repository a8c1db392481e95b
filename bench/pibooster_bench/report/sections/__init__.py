# SPDX-License-Identifier: GPL-2.0-only
"""What the report says, a module for each section or family of sections. `outline` puts them in order."""
