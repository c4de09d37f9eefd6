"""Issues tokens with PyJWT: one line of JSON in, one out.

{"key": "rsa"} gives that public key as a JWK and in PEM. With "alg", "header" and "claims" it gives a token.
"""

import importlib
import json
import sys
from typing import Any

# Imported by name, since the type checker does not see the system's packages.
jwt = importlib.import_module("jwt")
ec, ed25519, rsa, serialization = (
    importlib.import_module(f"cryptography.hazmat.primitives.{name}")
    for name in ("asymmetric.ec", "asymmetric.ed25519", "asymmetric.rsa", "serialization")
)

# The name that RFC 9864 gives it, which not every PyJWT knows.
if "Ed25519" not in jwt.api_jws.PyJWS().get_algorithms():
    jwt.register_algorithm("Ed25519", jwt.algorithms.OKPAlgorithm())

KEYS: dict[str, tuple[Any, str]] = {
    "rsa": (rsa.generate_private_key(65537, 2048), "RS256"),
    "weak": (rsa.generate_private_key(65537, 1024), "RS256"),
    "p256": (ec.generate_private_key(ec.SECP256R1()), "ES256"),
    "other": (ec.generate_private_key(ec.SECP256R1()), "ES256"),
    "p384": (ec.generate_private_key(ec.SECP384R1()), "ES384"),
    "p521": (ec.generate_private_key(ec.SECP521R1()), "ES512"),
    "ed25519": (ed25519.Ed25519PrivateKey.generate(), "EdDSA"),
}


def describe(name: str) -> dict[str, Any]:
    private, algorithm = KEYS[name]
    public = private.public_key()
    jwk = json.loads(jwt.algorithms.get_default_algorithms()[algorithm].to_jwk(public))
    pem = public.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    return {"jwk": jwk | {"kid": name}, "pem": pem.decode()}


def sign(order: dict[str, Any]) -> object:
    key = KEYS[order["key"]][0] if order["key"] in KEYS else order["key"]
    payload = json.dumps(order["claims"]).encode()
    return jwt.api_jws.encode(payload, key, order["alg"], order["header"])


for line in sys.stdin:
    asked = json.loads(line)
    print(json.dumps(sign(asked) if "alg" in asked else describe(asked["key"])), flush=True)
