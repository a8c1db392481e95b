# SPDX-License-Identifier: GPL-2.0-only
"""How `pibooster doctor` measures, judges and advises."""
