"""The options of dns-lexicon's providers that a config may set, and what each may hold.

This is an allow-list, from reading the providers of dns-lexicon 3.25. Whatever a later release adds
stays out of reach until it is read too, and a test fails until then. Left out are the options that
name a file, choose the machine's own identity or replace a public service's address.
"""

from enum import Enum, auto

NOT_OFFERED = {
    "auto": "it runs a command to guess the provider; name the provider",
    "ddns": "it ignores the server's refusals; use the built-in rfc2136",
    "localzone": "it edits a file on the controller",
}


class OptionKind(Enum):
    SECRET = auto()
    KEY_FILE = auto()
    """A secret that lexicon would take for a path. It is always passed as inline content."""
    URL = auto()
    """A self-hosted server. Only http and https: lexicon takes anything else for a socket file."""
    HOST = auto()
    WORD = auto()
    """Becomes part of a URL."""
    TEXT = auto()
    FLAG = auto()


_KINDS = {
    OptionKind.URL: "auth_server endpoint pdns_server plesk_server",
    OptionKind.HOST: "ib_host",
    OptionKind.WORD: (
        "api_protocol auth_account auth_client_id auth_client_ip auth_customer_id auth_entrypoint "
        "auth_id auth_region auth_subid auth_subscription_id auth_tenant_id cloud_id dns_zone_id "
        "folder_id pdns_server_id resource_group zone_id"
    ),
    OptionKind.TEXT: "auth_fingerprint auth_subuser auth_tenancy auth_user auth_username ib_view",
    OptionKind.FLAG: "auth_key_is_global auth_sandbox pdns-disable-notify",
}
_KEY_FILES = {("googleclouddns", "auth_service_account_info"), ("transip", "auth_api_key")}

# Without these, the provider's SDK would look for the machine's own credentials.
REQUIRED = {"oci": ("auth_key_content",), "route53": ("auth_access_key", "auth_access_secret")}
# lexicon applies its own defaults only on its command line.
DEFAULTS = {
    "infoblox": {"ib_view": "default"},
    "namecheap": {"auth_client_ip": "127.0.0.1"},
    "route53": {"private_zone": "false"},
}
VALUES_PER_NAME = {"duckdns": 1}

OFFERED = {
    "aliyun": "auth_key_id auth_secret",
    "arvancloud": "auth_token",
    "aurora": "auth_api_key auth_secret_key",
    "azure": "auth_client_id auth_client_secret auth_tenant_id auth_subscription_id resource_group",
    "cloudflare": "auth_username auth_token zone_id",
    "cloudns": "auth_id auth_subid auth_subuser auth_password",
    "cloudxns": "auth_username auth_token",
    "conoha": "auth_region auth_token auth_username auth_password auth_tenant_id",
    "constellix": "auth_username auth_token",
    "desec": "auth_token auth_username auth_password",
    "devnomads": "auth_token",
    "digitalocean": "auth_token",
    "dinahosting": "auth_username auth_password",
    "directadmin": "auth_password auth_username endpoint",
    "dnsimple": "auth_token auth_username auth_password",
    "dnsmadeeasy": "auth_username auth_token",
    "dnspark": "auth_username auth_token",
    "dnspod": "auth_username auth_token",
    "dnsservices": "auth_username auth_password",
    "dreamhost": "auth_token",
    "duckdns": "auth_token",
    "dynu": "auth_token",
    "easydns": "auth_username auth_token",
    "easyname": "auth_username auth_password",
    "euserv": "auth_username auth_password",
    "exoscale": "auth_key auth_secret",
    "flexibleengine": "auth_token zone_id",
    "gandi": "auth_token api_protocol",
    "gehirn": "auth_token auth_secret",
    "glesys": "auth_username auth_token",
    "godaddy": "auth_key auth_secret",
    "googleclouddns": "auth_service_account_info",
    "gransy": "auth_username auth_password",
    "gratisdns": "auth_username auth_password",
    "henet": "auth_username auth_password",
    "hetzner": "auth_token",
    "hostingde": "auth_token",
    "hover": "auth_username auth_password auth_totp_secret",
    "httpnet": "auth_token",
    "infoblox": "auth_user auth_psw ib_view ib_host",
    "infomaniak": "auth_token",
    "internetbs": "auth_key auth_password",
    "inwx": "auth_username auth_password",
    "ionos": "api_key",
    "joker": "auth_token",
    "linode": "auth_token",
    "linode4": "auth_token",
    "luadns": "auth_username auth_token",
    "memset": "auth_token",
    "misaka": "auth_token",
    "mythicbeasts": "auth_username auth_password auth_token",
    "namecheap": "auth_token auth_username auth_client_ip auth_sandbox",
    "namecom": "auth_username auth_token",
    "namesilo": "auth_token",
    "netcup": "auth_customer_id auth_api_key auth_api_password",
    "nfsn": "auth_username auth_token",
    "njalla": "auth_token",
    "nsone": "auth_token",
    "oci": "auth_user auth_tenancy auth_fingerprint auth_key_content auth_pass_phrase auth_region",
    "onapp": "auth_username auth_token auth_server",
    "online": "auth_token",
    "ovh": "auth_entrypoint auth_application_key auth_application_secret auth_consumer_key",
    "plesk": "auth_username auth_password plesk_server",
    "pointhq": "auth_username auth_token",
    "porkbun": "auth_key auth_secret",
    "powerdns": "auth_token pdns_server pdns_server_id pdns-disable-notify",
    "qcloud": "secret_id secret_key",
    "rackspace": "auth_account auth_username auth_api_key auth_token",
    "rage4": "auth_username auth_token",
    "rcodezero": "auth_token",
    "regfish": "auth_api_key",
    "route53": "auth_access_key auth_access_secret zone_id",
    "safedns": "auth_token",
    "sakuracloud": "auth_token auth_secret",
    "scaleway": "auth_secret_key",
    "softlayer": "auth_username auth_api_key",
    "timeweb": "auth_token",
    "transip": "auth_username auth_api_key auth_key_is_global",
    "ultradns": "auth_token auth_username auth_password",
    "valuedomain": "auth_token",
    "vercel": "auth_token",
    "vultr": "auth_token",
    "wedos": "auth_username auth_pass",
    "yandex": "auth_token",
    "yandexcloud": "auth_token dns_zone_id cloud_id folder_id",
    "zeit": "auth_token",
    "zilore": "auth_key",
    "zonomi": "auth_token auth_entrypoint",
}


def options_of(provider: str) -> dict[str, OptionKind]:
    return {option: _kind(provider, option) for option in OFFERED[provider].split()}


def _kind(provider: str, option: str) -> OptionKind:
    if (provider, option) in _KEY_FILES:
        return OptionKind.KEY_FILE
    return next(
        (kind for kind, names in _KINDS.items() if option in names.split()), OptionKind.SECRET
    )
