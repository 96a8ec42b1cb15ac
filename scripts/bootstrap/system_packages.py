"""Install the Linux packages that no wheel provides: PortAudio and the tests' servers."""

import ctypes.util
import os
import shutil
import sys

from bootstrap.commands import get_last_error, run_command

# Each package manager's install arguments, and its package name for PortAudio.
PACKAGE_MANAGERS = {
    "apt-get": (["install", "-y", "-qq", "--no-install-recommends"], "libportaudio2"),
    "dnf": (["install", "-y"], "portaudio"),
    "pacman": (["-S", "--noconfirm", "--needed"], "portaudio"),
    "zypper": (["install", "-y"], "libportaudio2"),
}


def install_system_packages(debian_packages: "tuple[str, ...]") -> None:
    """Install PortAudio if it is missing, and with apt-get the missing `debian_packages` too."""
    manager = next(filter(shutil.which, PACKAGE_MANAGERS), None)
    if sys.platform != "linux" or manager is None:  # Elsewhere sounddevice bundles PortAudio.
        return
    install_arguments, portaudio = PACKAGE_MANAGERS[manager]
    packages = [] if ctypes.util.find_library("portaudio") else [portaudio]
    if manager == "apt-get":
        packages += [name for name in debian_packages if not is_installed_on_debian(name)]
    if not packages:
        return
    print(f"Installing system packages: {' '.join(packages)}", file=sys.stderr)
    command = [manager] if os.geteuid() == 0 else ["sudo", manager]
    if manager == "apt-get":
        run_command(*command, "update", "-qq")
    result = run_command(*command, *install_arguments, *packages)
    if result.returncode:
        # Not fatal: file input needs none of `packages`, and livecls reports a missing PortAudio.
        print(f"{manager} failed ({get_last_error(result)}). Continuing.", file=sys.stderr)


def is_installed_on_debian(package: str) -> bool:
    query = run_command("dpkg-query", "--show", "--showformat=${db:Status-Status}", package)
    return query.stdout == "installed"
