#!/bin/sh
# Runs inside the guest. The first boot tests the driver and deploys; the second checks what is left.
set -eu
[ "$(hostname)" = guest ] || exit 1
trap 'journalctl --no-pager -n 30 -u autoscaler -u lxd' EXIT
cd /src

eventually() {
    end=$(($(date +%s) + 180))
    until "$@"; do
        [ "$(date +%s)" -lt "$end" ] || { echo "guest: timed out: $*"; exit 1; }
        sleep 2
    done
}

running() {
    [ "$(lxc list --format csv --columns s | tr '\n' ' ')" = "$1" ]
}

alarm() {
    curl -fsS -H "Authorization: Bearer $(cat /root/token)" -H 'Content-Type: application/json' \
        -d "$1" http://127.0.0.1:8788/v1/alarms
}

prepare_lxd() {
    image=$(mktemp -d)
    (
        cd "$image"
        mkdir rootfs && cd rootfs && mkdir bin sbin etc dev proc sys www
        cp /bin/busybox bin/ && ln -s busybox bin/sh && ln -s ../bin/busybox sbin/init
        echo hello > www/index.html
        cat > etc/inittab <<END
::sysinit:/bin/busybox ip address add 192.0.2.2/24 dev eth0
::sysinit:/bin/busybox ip link set eth0 up
::respawn:/bin/busybox httpd -f -h /www
END
        cd .. && printf 'architecture: x86_64\ncreation_date: 1700000000\n' > metadata.yaml
        tar -cf /root/busybox.tar metadata.yaml rootfs
    )
    lxd waitready --timeout 180
    # `lxd init --auto` would need iptables.
    lxc storage create default dir
    lxc profile device add default root disk path=/ pool=default
    lxc profile device add default eth0 nic nictype=p2p name=eth0
    lxc config set core.https_address 127.0.0.1:8443
    lxc image import /root/busybox.tar --alias busybox
}

deploy() {
    for setting in 'appendonly yes' 'appendfsync always' 'maxmemory-policy noeviction'; do
        redis-cli CONFIG SET $setting
    done
    redis-cli CONFIG REWRITE
    # The README's commands, but for the first, which ran before the boot.
    sed -n '/^ln -s .opt.autoscaler/,/^```/p' README.md | sed '$d' | sh -eux
    usermod --append --groups lxd autoscaler
    cat >> /etc/autoscaler/autoscaler.conf <<END

[driver:incus]
type = incus
url = unix:///var/lib/lxd/unix.socket
stop_timeout = 5
END
    cat > /root/web.yaml <<END
clusters:
  - name: web
    max_size: 3
    profile:
      driver: incus
      resources: {vcpus: 1, memory_mb: 64}
      options: {image: busybox}
END
    systemctl enable --now autoscaler
    autoscaler discover incus > /root/hosts.yaml
    autoscaler apply /root/hosts.yaml /root/web.yaml
    autoscaler tokens create monitor --role sender > /root/token
}

if [ ! -e /root/token ]; then
    prepare_lxd
    /opt/autoscaler/bin/pytest --noconftest -v --tb=short --timeout=600 tests/guest/lxd_checks.py
    deploy
    alarm '{"cluster": "web", "action": "scale_out", "count": 2, "id": "out"}'
    eventually running 'RUNNING RUNNING '
    node=$(lxc list --format csv --columns n | head -n 1)
    eventually lxc exec "$node" -- /bin/busybox wget -qO- http://192.0.2.2/
    autoscaler nodes web
    trap - EXIT
    exec systemctl reboot
else
    eventually running 'RUNNING RUNNING '
    eventually systemctl is-active autoscaler
    alarm '{"cluster": "web", "action": "scale_in", "id": "in"}'
    eventually running 'RUNNING '
    autoscaler history web
    autoscaler doctor
    trap - EXIT
    echo 'guest: passed'
    exec systemctl poweroff
fi
