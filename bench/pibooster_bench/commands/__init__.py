# SPDX-License-Identifier: GPL-2.0-only
"""The commands, each in the module of its name: `run`, `measure`, and those of `bench`."""
