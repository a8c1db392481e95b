# SPDX-License-Identifier: GPL-2.0-only
"""Debian packages for a real host. They install beside the distribution's Xen and kernel.

Debian's GRUB scripts make entries of every /boot/xen* and /boot/vmlinuz-*, and the newest pair becomes
the default. So our images live in /boot/pibooster, where only our own script looks.
"""
