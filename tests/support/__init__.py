# SPDX-License-Identifier: GPL-2.0-only
"""Code, guest programs and patches that the tests of several subjects use."""
