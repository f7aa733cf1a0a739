#!/usr/bin/env python3
"""Gets one certificate through SolverChallenges. It needs kubectl and `pip install acme pyyaml`.

    issuer.py DIRECTORY_URL SOLVER.yaml NAME...

It registers a new account, which agrees to the CA's terms, uses the namespace of kubectl's
context, and writes tls.key and tls.crt. For a private CA, set REQUESTS_CA_BUNDLE.
"""

import json
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import josepy
import yaml
from acme import challenges, client, crypto_util, messages
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat


def kubectl(*arguments, stdin=None):
    command = ["kubectl", *arguments]
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, text=True, check=True)


class Network(client.ClientNetwork):
    def post(self, *arguments, **options):
        # A CA may refuse any nonce, and the library tries only twice.
        for _ in range(5):
            try:
                return super().post(*arguments, **options)
            except messages.Error as error:
                if error.code != "badNonce":
                    raise
        sys.exit("The CA keeps refusing its own nonces.")


def main(directory_url, solver_file, *names):
    solver = yaml.safe_load(Path(solver_file).read_bytes())
    kind = challenges.DNS01 if "dns01" in solver else challenges.HTTP01
    account_key = josepy.JWKEC(key=ec.generate_private_key(ec.SECP256R1()))
    network = Network(account_key, alg=josepy.ES256)
    ca = client.ClientV2(client.ClientV2.get_directory(directory_url, network), network)
    ca.new_account(messages.NewRegistration.from_data(terms_of_service_agreed=True))
    key = ec.generate_private_key(ec.SECP256R1())
    key_pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    order = ca.new_order(crypto_util.make_csr(key_pem, list(names)))

    with ExitStack() as cleanup:
        # 1. Create one SolverChallenge for each authorization.
        offers = {}
        for authorization in (each.body for each in order.authorizations):
            name = authorization.identifier.value
            offer = next((c for c in authorization.challenges if isinstance(c.chall, kind)), None)
            if offer is None:
                sys.exit(f"The CA offers no {kind.typ} for {name}. A wildcard needs dns01.")
            manifest = {
                "apiVersion": "acme-solver.io/v1alpha1",
                "kind": "SolverChallenge",
                "metadata": {"generateName": "example-"},
                "spec": {
                    "type": kind.typ.upper(),
                    "dnsName": name,
                    "token": offer.chall.encode("token"),
                    "key": offer.chall.validation(account_key),
                    "solver": solver,
                },
            }
            made = kubectl("create", "-f-", "-oname", stdin=json.dumps(manifest)).stdout.strip()
            offers[made] = offer
            # 4. Delete it after the CA's verdict, whatever that is.
            cleanup.callback(kubectl, "delete", made)
        # 2. Wait until all are Ready.
        kubectl("wait", "--for=condition=Ready", "--timeout=5m", *offers)
        # 3. Accept them at the CA.
        for offer in offers.values():
            ca.answer_challenge(offer, offer.chall.response(account_key))
        order = ca.poll_and_finalize(order)

    Path("tls.key").touch(mode=0o600)
    Path("tls.key").write_bytes(key_pem)
    Path("tls.crt").write_text(order.fullchain_pem)
    print(f"Wrote tls.key and tls.crt for {', '.join(names)}")


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    try:
        main(*sys.argv[1:])
    except subprocess.CalledProcessError as failure:
        sys.exit(failure.returncode)
