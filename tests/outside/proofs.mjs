// Checks what `tianwen audit prove --json` prints with Sigstore's verifier for transparency logs.
// Usage: node proofs.mjs NODE_MODULES < proof.json
import { createPublicKey } from "node:crypto";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";

const sigstore = (module) => createRequire(import.meta.url)(`${process.argv[2]}/@sigstore/verify/dist/tlog/${module}`);
const hex = (text) => Buffer.from(text, "hex");

const { checkpoint, inclusion } = JSON.parse(readFileSync(0));
const [, name, id, key] = checkpoint.key.match(/^([^+]+)\+([^+]+)\+(.+)$/);
const x = Buffer.from(key, "base64").subarray(1).toString("base64url");
const publicKey = createPublicKey({ format: "jwk", key: { kty: "OKP", crv: "Ed25519", x } });
const entry = {
  canonicalizedBody: hex(inclusion.envelope),
  inclusionProof: {
    logIndex: inclusion.sequence - 1,
    hashes: inclusion.proof.map(hex),
    checkpoint: { envelope: checkpoint.note },
  },
};

const opened = sigstore("checkpoint").verifyCheckpoint(entry, [{ baseURL: name, logID: hex(id), publicKey }]);
sigstore("merkle").verifyMerkleInclusion(entry, opened);
console.log(`verified in a tree of ${opened.logSize}`);
