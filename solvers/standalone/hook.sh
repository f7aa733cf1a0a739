#!/bin/sh
# `acme-solver hook` for a host that has only curl.
#   certbot:    --manual-auth-hook 'THIS auth' --manual-cleanup-hook 'THIS cleanup'
#   dehydrated: HOOK=THIS
set -eu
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

# post ACTION DOMAIN TOKEN VALUE
post() {
    domain=${2#\*.}
    case $domain$3$4 in
        *[!A-Za-z0-9._:-]*) fail "The domain, token or value has a character that none can have." ;;
    esac
    case $4 in
        *.*) path=http01/$1 body="{\"domain\":\"$domain\",\"token\":\"$3\",\"keyAuth\":\"$4\"}" ;;
        *) path=$1 body="{\"fqdn\":\"_acme-challenge.$domain\",\"value\":\"$4\"}" ;;
    esac
    [ -r "$credential_file" ] || fail "Cannot read $credential_file, which must hold user:password."
    # The credential goes through a pipe, since anyone can read a command line.
    reply=$(printf 'user = "%s"\n' "$(tr -cd 'A-Za-z0-9._:-' <"$credential_file")" |
        curl --disable --config - --silent --show-error --globoff --noproxy '*' \
            --connect-timeout 10 --max-time 3700 ${ca_file:+--cacert "$ca_file"} \
            --header 'Content-Type: application/json' --data "$body" \
            --write-out ' %{http_code}' --url "${api_url%/}/$path") ||
        fail "Cannot reach $api_url. Check that \`acme-solver serve\` is running there."
    [ "${reply##* }" = 200 ] || fail "$domain: the server said ${reply##* } ${reply% *}"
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

verb=${1:-}
[ $# = 0 ] || shift
case $verb in
    auth) certbot 'present?wait=true' ;;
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
