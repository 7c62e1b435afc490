"""Builds a Debian guest in the given folder, and boots it under emulation, with no network.

It needs root, `debootstrap`, `mke2fs` and QEMU. The guest runs `job.sh` at each boot.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

SOURCE = Path(__file__).parents[2]
PACKAGES = (
    "systemd,systemd-sysv,udev,dbus,linux-image-cloud-amd64,"
    "python3-venv,redis-server,lxd,iproute2,procps,busybox-static,curl"
)
# The guest's Python is 3.11.2, on which redis-py needs async-timeout.
WHEELS = "pytest", "pytest-timeout", "async-timeout", "setuptools>=70.1"
PASSED = "guest: passed"
UNIT = """\
[Unit]
After=multi-user.target
FailureAction=poweroff
[Service]
Environment=HOME=/root
ExecStart=/bin/sh /src/tests/guest/job.sh
StandardOutput=tty
TTYPath=/dev/ttyS0
"""


def run(*words):
    subprocess.run(list(map(str, words)), check=True)


def build_root(root):
    """Installs Debian, unless an earlier run has."""
    done = root.with_suffix(".packages")
    if not (done.exists() and done.read_text() == PACKAGES):
        shutil.rmtree(root, ignore_errors=True)
        run("debootstrap", "--variant=minbase", f"--include={PACKAGES}", "bookworm", root)
        done.write_text(PACKAGES)


def add_project(root):
    """Adds the source, the wheels that it needs, and the unit that runs the job."""
    shutil.rmtree(root / "src", ignore_errors=True)
    unwanted = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build")
    shutil.copytree(SOURCE, root / "src", ignore=unwanted)
    shutil.rmtree(root / "opt/autoscaler", ignore_errors=True)
    run(sys.executable, "-m", "pip", "wheel", "-q", "-w", root / "wheels", root / "src", *WHEELS)
    # Under emulation, this would take many minutes.
    run("chroot", root, "/usr/bin/python3", "-m", "venv", "/opt/autoscaler")
    pip = "/opt/autoscaler/bin/pip --isolated install -q --no-index --find-links=/wheels"
    run("chroot", root, *pip.split(), "autoscaler", *WHEELS)
    units = root / "etc/systemd/system"
    (units / "job.service").write_text(UNIT)
    (units / "job.target").write_text("[Unit]\nRequires=multi-user.target job.service\n")
    (root / "etc/hostname").write_text("guest\n")
    (root / "etc/hosts").write_text("127.0.0.1 localhost guest\n")


def boot(root, disk):
    """Runs the guest until it powers off, and returns whether its job has passed."""
    run("mke2fs", "-q", "-F", "-t", "ext4", "-d", root, disk, "6G")
    (kernel,), (initrd,) = root.glob("boot/vmlinuz-*"), root.glob("boot/initrd.img-*")
    line = "root=/dev/vda rw console=ttyS0 quiet systemd.unit=job.target"
    line += " systemd.mask=serial-getty@ttyS0.service"
    qemu = (
        "timeout --foreground 1800 qemu-system-x86_64 -accel tcg -cpu max -smp 2 -m 3072 -nic none"
    )
    qemu += " -display none -monitor none -serial stdio"
    drive = f"file={disk},format=raw,if=virtio,cache=unsafe"
    words = [*qemu.split(), "-kernel", kernel, "-initrd", initrd, "-append", line, "-drive", drive]
    passed = False
    with subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as guest:
        for raw in guest.stdout:
            text = raw.decode(errors="replace").rstrip()
            print(text, flush=True)
            passed |= text == PASSED
    return passed


def main(folder):
    if os.geteuid() != 0:
        sys.exit("building the guest needs root")
    folder.mkdir(parents=True, exist_ok=True)
    build_root(folder / "root")
    add_project(folder / "root")
    sys.exit(0 if boot(folder / "root", folder / "disk.img") else "the guest's job failed")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
