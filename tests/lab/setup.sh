#!/bin/bash
# Installs the Debian or Ubuntu packages that are missing for `demo` or for `test`.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

# PACKAGE:PROGRAM. What counts is the program, so Docker's own containerd is left in place.
wanted=(
  iproute2:ip util-linux:unshare etcd-server:etcd bind9:named bind9-utils:rndc pebble:pebble
  containerd:containerd runc:runc containernetworking-plugins:/usr/lib/cni/bridge nftables:nft
  iptables:iptables conntrack:conntrack buildah:buildah debootstrap:debootstrap
  debian-archive-keyring:/usr/share/keyrings/debian-archive-keyring.gpg
  ca-certificates:/etc/ssl/certs/ca-certificates.crt
  busybox-static:/usr/share/doc/busybox-static
)
if [[ $1 == test ]]; then
  wanted+=(
    bind9-dnsutils:dig unbound:unbound lego:lego certbot:certbot dehydrated:dehydrated
    postgresql:/usr/lib/postgresql dnsperf:dnsperf jq:jq lua5.1:lua5.1
    prometheus:prometheus pdns-server:pdns_server sqlite3:sqlite3 nginx-light:nginx wrk:wrk
    haproxy:haproxy tinyproxy-bin:tinyproxy
    pdns-backend-sqlite3:/usr/share/pdns-backend-sqlite3 curl:curl openssl:openssl git:git procps:ps
  )
fi

missing=()
for entry in "${wanted[@]}"; do
  [[ ${entry#*:} == /* && -e ${entry#*:} ]] || command -v "${entry#*:}" >/dev/null ||
    missing+=("${entry%%:*}")
done
"${PYTHON:-python3}" -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
((${#missing[@]})) || exit 0

if ((EUID)); then
  echo "These packages are missing, and sudo is used to install them: ${missing[*]}"
  exec sudo --preserve-env=PYTHON,http_proxy,https_proxy,no_proxy bash "$0" "$@"
fi
echo "Installing with apt: ${missing[*]}"
echo "Their services are not started, now or at boot."

# A service starts at boot if it has one of these links.
services() { find /etc/systemd/system -path '*.wants/*' -type l 2>/dev/null | sort; }
before=$(services) || true
policy=/usr/sbin/policy-rc.d
restore() {
  rm -f $policy
  [[ ! -e $policy.acme-solver ]] || mv $policy.acme-solver $policy
  comm -13 <(echo "$before") <(services) | xargs -r rm
}
[[ ! -e $policy ]] || mv $policy $policy.acme-solver
trap restore EXIT
printf '#!/bin/sh\nexit 101\n' >$policy
chmod +x $policy

progress=("${PYTHON:-python3}" "$(dirname "$0")/progress.py")
# One unreachable third-party source fails the update, though the distribution's lists are fine.
"${progress[@]}" "Updating apt's lists" apt-get update -qq || true
DEBIAN_FRONTEND=noninteractive "${progress[@]}" "Installing them" \
  apt-get install -y -qq --no-install-recommends -o Dpkg::Use-Pty=0 "${missing[@]}"
