# SPDX-License-Identifier: GPL-2.0-only
"""A throwaway home and profile, in which Firefox reaches nothing but loopback."""

import json
import os
from pathlib import Path

from pibooster_stress.sites import ADDRESS

# Two walls that hold whichever service a later Firefox adds: no name is ever resolved, and all
# that is not for loopback goes to our own server, which refuses it.
_WALLS = {
    "network.dns.disabled": True,
    "network.dns.disableIPv6": True,
    "network.trr.mode": 5,
    "network.proxy.type": 1,
    "network.proxy.http": ADDRESS,
    "network.proxy.ssl": ADDRESS,
    "network.proxy.allow_bypass": False,
    "network.proxy.failover_direct": False,
    "network.http.http3.enable": False,
    "media.peerconnection.enabled": False,
}

# Behind the walls, the services are off, so that their retries are no part of the load.
_SERVICES = {
    "app.normandy.enabled": False,
    "app.update.auto": False,
    "app.update.disabledForTesting": True,
    "browser.region.network.url": "",
    "browser.region.update.enabled": False,
    "browser.safebrowsing.blockedURIs.enabled": False,
    "browser.safebrowsing.downloads.enabled": False,
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "browser.safebrowsing.update.enabled": False,
    "browser.search.update": False,
    "browser.topsites.contile.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.blocklist.enabled": False,
    "extensions.getAddons.cache.enabled": False,
    "extensions.systemAddon.update.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disablePrefetch": True,
    "network.http.speculative-parallel-limit": 0,
    "security.OCSP.enabled": 0,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "telemetry.fog.test.localhost_port": -1,
    "toolkit.telemetry.server": "",
    "toolkit.telemetry.shutdownPingSender.enabled": False,
    "toolkit.telemetry.unified": False,
}

# No first-run pages, and no watchdog that takes a slow machine for a hung one.
_UNATTENDED = {
    "browser.aboutwelcome.enabled": False,
    "browser.newtab.preload": False,
    "browser.newtabpage.enabled": False,
    "browser.shell.checkDefaultBrowser": False,
    "browser.startup.homepage_override.mstone": "ignore",
    "browser.startup.page": 0,
    "dom.ipc.tabs.shutdownTimeoutSecs": 0,
    "dom.max_chrome_script_run_time": 0,
    "dom.max_script_run_time": 0,
}

# Headless, every frame is drawn in software for nobody. On a slow machine that would crowd out the tabs.
_HEADLESS = {"layout.frame_rate": 5, "ui.prefersReducedMotion": 1}
_HEADLESS_WINDOW = {"MOZ_HEADLESS_WIDTH": "640", "MOZ_HEADLESS_HEIGHT": "400"}


def create(home: Path, proxy_port: int, timeout: float, *, desktop: bool = False) -> Path:
    """Make a profile in `home`, and return its folder."""
    preferences = {
        **_WALLS,
        **_SERVICES,
        **_UNATTENDED,
        **({} if desktop else _HEADLESS),
        "network.proxy.http_port": proxy_port,
        "network.proxy.ssl_port": proxy_port,
        "toolkit.asyncshutdown.crash_timeout": int(min(max(timeout, 60), 3600) * 1000),
    }
    profile = home / "profile"
    profile.mkdir()
    (profile / "user.js").write_text(
        "".join(f'user_pref("{name}", {json.dumps(value)});\n' for name, value in preferences.items())
    )
    return profile


def environment(home: Path, *, desktop: bool, sandbox: bool) -> dict[str, str]:
    """Return an environment that keeps Firefox's files in `home`, and the user's settings out."""
    kept = ["PATH", "LANG", "LC_ALL"]
    if desktop:
        kept += ["DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "XDG_RUNTIME_DIR"]
    variables = {name: os.environ[name] for name in kept if name in os.environ}
    if desktop:
        variables.setdefault("XAUTHORITY", os.path.expanduser("~/.Xauthority"))
    else:
        variables |= _HEADLESS_WINDOW
    if not sandbox:
        variables["MOZ_DISABLE_CONTENT_SANDBOX"] = "1"
    return variables | {
        "HOME": str(home),
        "TMPDIR": str(home),
        "DBUS_SESSION_BUS_ADDRESS": "disabled:",  # or a session bus is started, and outlives the browser
        "MOZ_CRASHREPORTER_DISABLE": "1",
        "MOZ_REMOTE_SETTINGS_DEVTOOLS": "1",  # makes a release build obey services.settings.server
        "NO_AT_BRIDGE": "1",
    }
