# SPDX-License-Identifier: GPL-2.0-only
"""`python3 -m pibooster`."""

import sys

from pibooster.cli import main

sys.exit(main())
