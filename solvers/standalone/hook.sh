#!/bin/sh
# `acme-solver hook` for a host that has only curl.
#   certbot:    --manual-auth-hook 'THIS auth' --manual-cleanup-hook 'THIS cleanup'
#   dehydrated: HOOK=THIS
set -euf
export LC_ALL=C

# SETTINGS
api_url=${ACME_SOLVER_API_URL:-$api_url}
credential_file=${ACME_SOLVER_CREDENTIAL_FILE:-$credential_file}
ca_file=${ACME_SOLVER_CA_FILE:-$ca_file}

fail() {
    printf 'Error: %s' "$*" | tr -c ' -~' ' ' >&2
    echo >&2
    exit 1
}

# send DOMAIN PATH BODY. It fails with 75 if another try may succeed.
send() {
    [ -r "$credential_file" ] || fail "Cannot read $credential_file, which must hold user:password."
    # The credential goes through a pipe, since anyone can read a command line.
    reply=$(printf 'user = "%s"\n' "$(tr -cd '!#-[]-~' <"$credential_file")" |
        curl --disable --config - --silent --show-error --globoff --noproxy '*' \
            --connect-timeout 10 --max-time 3700 ${ca_file:+--cacert "$ca_file"} \
            --header 'Content-Type: application/json' --data "$3" \
            --write-out ' %{http_code}' --url "${api_url%/}/$2" 2>&1) || {
        code=$?
        cause="Cannot reach $api_url: ${reply% *} Check that \`acme-solver serve\` is running there."
        case $code in 6 | 7 | 18 | 28 | 35 | 52 | 55 | 56) return 75 ;; *) fail "$cause" ;; esac
    }
    cause="$1: the server said ${reply##* } ${reply% *}"
    case $reply in
        *' 200') ;;
        '{"error":'*' 502') fail "$cause" ;;
        *' 429' | *' 502' | *' 503') return 75 ;;
        *) fail "$cause" ;;
    esac
}

# persist DOMAIN PATH BODY
persist() {
    left=$retry_seconds
    until send "$@"; do
        { [ "$left" -gt 0 ] && sleep 1; } || fail "$cause"
        left=$((left - 1))
    done
}

require_plain() {
    case $1 in
        *[!A-Za-z0-9._:-]*) fail "The domain, token or value has a character that none can have." ;;
    esac
}

# post ACTION DOMAIN TOKEN VALUE
post() {
    domain=${2#\*.}
    require_plain "$domain$3$4"
    case $4 in
        *.*) path=http01/$1 body="{\"domain\":\"$domain\",\"token\":\"$3\",\"keyAuth\":\"$4\"}" ;;
        *) path=$1 body="{\"fqdn\":\"_acme-challenge.$domain\",\"value\":\"$4\"}" ;;
    esac
    persist "$domain" "$path" "$body"
}

# each ACTION [DOMAIN TOKEN VALUE]...
each() {
    action=$1 status=0
    shift
    [ $(($# % 3)) = 0 ] || fail "Expected a domain, a token and a value for each challenge."
    while [ $# -gt 0 ]; do
        (post "$action" "$1" "$2" "$3") || status=1
        [ $status = 0 ] || [ "$action" = cleanup ] || break
        shift 3
    done
    return $status
}

certbot() {
    domain=${CERTBOT_IDENTIFIER:-${CERTBOT_DOMAIN:-}}
    if [ -z "$domain" ] || [ -z "${CERTBOT_VALIDATION:-}" ]; then
        fail "CERTBOT_DOMAIN and CERTBOT_VALIDATION are not set. Run this as a hook of certbot."
    fi
    each "$1" "$domain" "${CERTBOT_TOKEN:-}" "$CERTBOT_VALIDATION"
}

# certbot runs the hook for each name in turn. The last run waits for them all at once.
certbot_auth() {
    [ "${CERTBOT_REMAINING_CHALLENGES:-0}" = 0 ] || { certbot present; return; }
    certbot 'present?wait=true'
    listed=${CERTBOT_ALL_IDENTIFIERS:-${CERTBOT_ALL_DOMAINS:-}}
    case $listed in *,*) ;; *) return ;; esac
    IFS=,
    for domain in $listed; do
        domain=${domain#\*.}
        require_plain "$domain"
        # An IPv6 address can have no TXT value.
        case $domain in *:*) continue ;; esac
        persist "$domain" wait "{\"fqdn\":\"_acme-challenge.$domain\"}"
    done
}

verb=${1:-}
[ $# = 0 ] || shift
case $verb in
    auth) certbot_auth ;;
    cleanup) certbot cleanup ;;
    deploy_challenge)
        # Publish all before waiting for any, so that the waits overlap.
        [ $# -le 3 ] || each present "$@"
        each 'present?wait=true' "$@"
        ;;
    clean_challenge) each cleanup "$@" ;;
    '') fail "Name a verb: auth, cleanup, deploy_challenge or clean_challenge." ;;
    *) [ -z "${CERTBOT_VALIDATION:-}" ] || fail "certbot's verbs are auth and cleanup." ;;
esac
