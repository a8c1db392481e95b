# SPDX-License-Identifier: GPL-2.0-only
"""The engine: a plan of steps, and the runner that carries it out on a machine."""
