# SPDX-License-Identifier: GPL-2.0-only
"""What several sections use: the comparisons, sentences and charts about them, and the paper's figures."""
